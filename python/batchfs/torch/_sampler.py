from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import warnings
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, ConcatDataset, Sampler, Subset

from batchfs import Client, Request
from batchfs.torch._dataset import BatchedDataset
from batchfs.torch._identity import data_difference, digest_of, versions_of

# Format 1 has no "versions" and no "items".
_STATE_FORMAT = 2


class PrefetchSampler(Sampler):
    """A DataLoader's `batch_sampler`. It gives `sampler`'s indices in batches, has the mount fetch
    the next `ahead` batches meanwhile, and can resume in mid-epoch. With no `batch_size`, `sampler`
    gives batches itself. `dataset` may be a Subset or ConcatDataset of batchfs's datasets."""

    def __init__(self, dataset: Any, sampler: Iterable[Any], batch_size: int | None = None,
                 drop_last: bool = False, *, ahead: int = 8) -> None:
        if ahead < 0:
            raise ValueError(f"ahead is a number of batches, not {ahead}")
        self.dataset = dataset
        self.sampler = sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.ahead = ahead
        self.epoch: int | None = None
        self._batches: Any = (
            sampler if batch_size is None else BatchSampler(sampler, batch_size, drop_last))
        self._origin: dict[str, Any] | None = None  # what this epoch's order came from
        self._versions: list[str] | None = None  # at the epoch's start
        self._items: str | None = None
        self._skipped = 0
        self._given = 0
        self._is_resuming = False
        self._is_exhausted = False  # the last batch has been given
        self._has_ended = False  # and one more was asked for
        self._has_unused_iterator = False
        self._gives_one_empty_iterator = False

    def __len__(self) -> int:
        """Of a whole epoch, resumed or not."""
        return len(self._batches)

    def set_epoch(self, epoch: int) -> None:
        """Passes it on. A state that was loaded holds only for its own epoch."""
        if self.epoch is not None and epoch != self.epoch:
            self._forget()
        self.epoch = epoch
        if set_epoch := self._find("set_epoch"):
            set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """`consumed` is how many batches the training loop has taken from its current iterator. It
        is needed with workers, since a DataLoader then draws batches before the loop sees them."""
        done = self._given if consumed is None else self._skipped + consumed
        if not self._skipped <= done <= self._given:
            raise ValueError(
                f"{consumed} batches cannot be consumed: {self._given - self._skipped} were given")
        is_over = self._is_exhausted and done == self._given
        if self._versions is None:
            self._versions = versions_of(self.dataset)
        if self._items is None:
            self._items = digest_of(self.dataset)
        state = {"format": _STATE_FORMAT, "epoch": self.epoch, "versions": list(self._versions),
                 "items": self._items}
        if self._origin is None or is_over:
            is_at_last_batch = is_over and (consumed is not None or not self._has_ended)
            return {**state, "is_over": is_over, "is_at_last_batch": is_at_last_batch,
                    "generator": self._generator_state()}
        return {**state, "done": done, **self._origin}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next iteration goes on from there, and reads nothing that it skips."""
        if "format" not in state or "kind" in state:
            raise ValueError("not the state of a PrefetchSampler")
        if state["format"] > _STATE_FORMAT:
            raise ValueError(f"sampler state format {state['format']} is newer than this batchfs, "
                             f"which reads up to {_STATE_FORMAT}")
        versions, items = versions_of(self.dataset), digest_of(self.dataset)
        _check_data(state, versions, items)
        # A StatefulDataLoader loads its state between two calls of __iter__, and so after the loop
        # has set the epoch. If its last iterator had ended, it then asks for yet another.
        is_for_a_loader = state.get("is_over", False) and self._has_unused_iterator
        has_moved_on = (is_for_a_loader and state["epoch"] is not None
                        and (self.epoch or 0) > state["epoch"])
        if state["epoch"] is not None and not has_moved_on:
            self.set_epoch(state["epoch"])
        self._forget()
        self._versions, self._items = versions, items
        self._restore_generator(state["generator"])
        if "order" in state:
            self._origin = {key: state[key] for key in ("generator", "default_generator", "order")}
            self._skipped = self._given = state["done"]
            self._is_resuming = True
        elif state["is_over"] and not has_moved_on and (
                self.epoch is not None or state.get("is_at_last_batch")):
            # A loop that starts again at the saved epoch must find nothing left of it.
            self._is_resuming = self._is_exhausted = True
            self._gives_one_empty_iterator = is_for_a_loader

    def __iter__(self) -> Iterator[list[int]]:
        if self._gives_one_empty_iterator:
            self._gives_one_empty_iterator = self._is_resuming = self._has_unused_iterator = False
            return iter(())
        # A DataLoader with workers makes two iterators, and uses only the second.
        if not self._is_resuming:
            self._forget()
        self._has_unused_iterator = True
        return self._give_batches()

    def _give_batches(self) -> Iterator[list[int]]:
        self._has_unused_iterator = False
        batches = self._resume() if self._is_resuming else self._start()
        coming: collections.deque[list[int]] = collections.deque()
        while True:
            fresh = list(itertools.islice(batches, max(self.ahead, 1) + 1 - len(coming)))
            if self.ahead > 0:
                prefetch(self.dataset, itertools.chain.from_iterable(fresh))
            coming.extend(fresh)
            self._is_exhausted = len(coming) <= 1
            if not coming:
                self._has_ended = True
                return
            self._given += 1
            yield coming.popleft()

    def _forget(self) -> None:
        self._origin = self._versions = self._items = None
        self._skipped = self._given = 0
        self._is_resuming = self._is_exhausted = self._has_ended = False
        self._gives_one_empty_iterator = False

    def _start(self) -> Iterator[list[int]]:
        self._forget()
        self._versions = versions_of(self.dataset)
        origin = {"generator": self._generator_state(), "default_generator": torch.get_rng_state()}
        order, batches = self._draw()
        self._origin = {**origin, "order": order}
        return batches

    def _resume(self) -> Iterator[list[int]]:
        """Draws the epoch's order again, and leaves torch's default generator as it was."""
        self._is_resuming = False
        if self._origin is None:
            return iter(())
        # The mount may have been refreshed since the state was loaded.
        _check_data(self.state_dict(), versions_of(self.dataset), digest_of(self.dataset))
        self._restore_generator(self._origin["generator"])
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._origin["default_generator"].cpu())
            order, batches = self._draw()
            collections.deque(itertools.islice(batches, self._skipped), maxlen=0)
        if order != self._origin["order"]:
            raise ValueError("cannot resume: the sampler's order is not that of the saved epoch; "
                             "give it the same dataset, batch size, seed and rank")
        return batches

    def _draw(self) -> tuple[int, Iterator[list[int]]]:
        """Starts an epoch, and gives a hash of its first batch with it."""
        batches = ([int(index) for index in batch] for batch in self._batches)
        first = list(itertools.islice(batches, 1))
        return zlib.crc32(repr(first).encode()), itertools.chain(first, batches)

    def _find(self, name: str) -> Any:
        """An attribute of the sampler, or of one that it wraps."""
        sampler: Any = self.sampler
        while sampler is not None and not hasattr(sampler, name):
            sampler = getattr(sampler, "sampler", None)
        return getattr(sampler, name, None)

    def _generator_state(self) -> Any:
        generator = self._find("generator")
        return generator.get_state() if isinstance(generator, torch.Generator) else None

    def _restore_generator(self, state: Any) -> None:
        generator = self._find("generator")
        if state is not None and isinstance(generator, torch.Generator):
            generator.set_state(state.cpu())


def prefetch(dataset: Any, indices: Iterable[int]) -> None:
    paths: dict[Client, list[Request]] = collections.defaultdict(list)
    for index in indices:
        owner, index = _locate(dataset, index)
        paths[owner.client] += owner.paths_of(index)
    for client, wanted in paths.items():
        # It is only advice. Whatever is wrong, the read will say.
        with contextlib.suppress(OSError):
            client.prefetch(wanted)


def _check_data(state: dict[str, Any], versions: list[str], items: str) -> None:
    found = None if state["format"] == 1 else data_difference(state, versions, items)
    if found and "order" in state:
        raise ValueError(f"cannot resume: {found[0]}; {found[1]}")
    if found:
        # Between epochs no sample can be skipped or repeated.
        warnings.warn(f"{found[0]}; the next epoch is of the new data", RuntimeWarning,
                      stacklevel=3)


def _locate(dataset: Any, index: int) -> tuple[BatchedDataset, int]:
    if isinstance(dataset, Subset):
        return _locate(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        index %= len(dataset)
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _locate(dataset.datasets[part],
                       index - (dataset.cumulative_sizes[part - 1] if part else 0))
    if isinstance(dataset, BatchedDataset):
        return dataset, index
    raise TypeError(f"cannot tell which files a {type(dataset).__name__} reads: pass the batchfs "
                    "dataset that it wraps, with your changes in its `transform`; or, if this is "
                    "only for prefetching, give the sampler ahead=0")
