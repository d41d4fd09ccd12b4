from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import batchfs
from batchfs._manifest import Path
from batchfs._shared import SharedStrings
from batchfs.torch._dataset import BatchedDataset, NamedBytes
from batchfs.torch._keys import indices_by, listed_names


class Files(BatchedDataset):
    """The files `paths`, each relative to `root` or absolute, with a target each if `targets` is
    given. An item is (sample, target), or the sample alone. A sample is the file's bytes, or what
    `decoder` makes of it as a binary file, and then what `transform` makes of that."""

    def __init__(self, root: Path, paths: Iterable[Path], targets: Iterable[Any] | None = None,
                 transform: Callable[[Any], Any] | None = None,
                 target_transform: Callable[[Any], Any] | None = None, *,
                 decoder: Callable[[BinaryIO], Any] | None = None,
                 version: batchfs.Version | None = None) -> None:
        names = listed_names(paths, "paths")
        self.targets = None if targets is None else _by_position(targets)
        if self.targets is not None and len(self.targets) != len(names):
            raise ValueError(f"there are {len(names):,} paths, but {len(self.targets):,} targets")
        super().__init__(root, version=version)
        self.root = root
        self.transform = transform
        self.target_transform = target_transform
        self.decoder = decoder
        self._given_root = os.path.join(os.path.abspath(os.path.expanduser(os.fsdecode(root))), "")
        inside = [self._inside(name) for name in names]
        self._check(inside, names)
        self._is_below_root = all(path.startswith(self.directory + "/") for path in inside)
        self._paths = SharedStrings(map(os.fsencode, inside))

    def __len__(self) -> int:
        return len(self._paths)

    def paths_of(self, index: int) -> Sequence[str]:
        return [os.fsdecode(self._paths[index])]

    def build(self, index: int) -> Any:
        path = os.fsdecode(self._paths[index])
        content = self.read(path)
        sample = self.decoder(NamedBytes(content, path)) if self.decoder else bytes(content)
        if self.transform is not None:
            sample = self.transform(sample)
        if self.targets is None:
            return sample
        target = self.targets[index]
        return sample, target if self.target_transform is None else self.target_transform(target)

    def epoch_settings(self) -> dict[str, str]:
        return self._settings_of_directory() if self._is_below_root else super().epoch_settings()

    def items_by_path(self) -> Sequence[int]:
        return indices_by(os.fsdecode(self._paths[index]) for index in range(len(self)))

    def _describe_items(self) -> Iterable[bytes | memoryview]:
        if type(self).paths_of is Files.paths_of:
            return self._paths.pieces()
        return super()._describe_items()

    def _inside(self, name: str) -> str:
        """From the mount's root. A path that is not in the mount stays absolute."""
        path = self._from_mount(os.path.join(self.directory, name.removeprefix(self._given_root)))
        # What `..` means depends on the links before it.
        return path if ".." in path.split("/") else os.path.normpath(path)

    def _check(self, paths: list[str], names: list[str]) -> None:
        """A wrong row fails now, and not hours into the job. Only those that the list lacks, such
        as links, cost the mount a look at the source."""
        unlisted = set(paths).difference(self.client.paths(self.directory))
        for position, path in enumerate(paths):
            if path not in unlisted:
                continue
            try:
                if os.path.isabs(path):
                    raise ValueError(f"paths[{position}], {path!r}, is not inside "
                                     f"{self.client.mountpoint}")
                self.client._size_of(path)
            except batchfs.SampleError as error:
                cause = f"paths[{position}], {names[position]!r}: {error.strerror}"
                raise type(error)(error.errno, cause, path) from None


def _by_position(targets: Any) -> Any:
    """A column of pandas would look an item up by its label, which filtering has left behind."""
    if isinstance(targets, (str, bytes, Mapping)):
        raise TypeError(f"targets is a list with one for each path, not a {type(targets).__name__}")
    if hasattr(targets, "iloc"):
        return targets.to_numpy(copy=True)
    return targets if hasattr(targets, "__getitem__") else list(targets)
