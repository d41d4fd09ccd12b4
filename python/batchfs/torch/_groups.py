from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from batchfs._manifest import Path
from batchfs._shared import SharedStrings
from batchfs.torch._dataset import BatchedDataset


class SampleGroups(BatchedDataset):
    """The samples below `root`, where a sample is the files whose paths agree up to the first dot
    of the base name. An item is {"__key__": "train/x", "jpg": b"...", "cls": b"..."}, or what
    `transform` makes of that. With `fields`, only those files are read, and only samples that have
    them all count."""

    def __init__(self, root: Path, transform: Callable[[dict[str, Any]], Any] | None = None, *,
                 fields: Iterable[str] | None = None) -> None:
        if isinstance(fields, str):
            raise TypeError(f"fields is a list of extensions, not the one string {fields!r}")
        super().__init__(root)
        self.root = root
        self.transform = transform
        groups = _group(self.client.paths(self.directory))
        if fields is not None:
            groups = _select(groups, ["." + field.removeprefix(".") for field in fields])
        # Each is a key and its files' endings, between NULs.
        self._groups = SharedStrings(os.fsencode("\0".join(group)) for group in groups)
        if not self._groups:
            having = "" if fields is None else f" with all of {fields}"
            raise FileNotFoundError(f"found no sample{having} in {os.fsdecode(root)}")

    def __len__(self) -> int:
        return len(self._groups)

    def paths_of(self, index: int) -> Sequence[str]:
        key, *endings = os.fsdecode(self._groups[index]).split("\0")
        return [key + ending for ending in endings]

    def build(self, index: int) -> Any:
        key, *endings = os.fsdecode(self._groups[index]).split("\0")
        sample: dict[str, Any] = {"__key__": key}
        for ending in endings:
            sample[ending[1:]] = bytes(self.read(key + ending))
        return sample if self.transform is None else self.transform(sample)

    def _describe_items(self) -> Iterable[bytes | memoryview]:
        if type(self).paths_of is SampleGroups.paths_of:
            return self._groups.pieces()
        return super()._describe_items()


def _group(paths: Iterable[str]) -> Iterator[list[str]]:
    """Paths are in byte order, where others can come between a sample's files: x, x-1.jpg, x.cls,
    x.d/y, x.jpg. So a sample stays open until the paths have passed its key and a dot."""
    unfinished: list[list[str]] = []
    for path in paths:
        dot = path.find(".", path.rfind("/") + 1)
        key, ending = (path, "") if dot < 0 else (path[:dot], path[dot:])
        while unfinished and not unfinished[-1][0] <= path < unfinished[-1][0] + "/":
            yield unfinished.pop()
        if not unfinished or unfinished[-1][0] != key:
            unfinished.append([key])
        unfinished[-1].append(ending)
    yield from reversed(unfinished)


def _select(groups: Iterable[list[str]], endings: list[str]) -> Iterator[list[str]]:
    for key, *present in groups:
        if all(ending in present for ending in endings):
            yield [key, *endings]
