"""Batches as single tensors in pinned memory.

Each batch has a tensor of its own from PyTorch's allocator for pinned memory. That hands a block
out again only when no tensor uses it and every asynchronous copy from it has ended, which a ring of
our own could not know."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

import torch

from batchfs import Batch, Client, Request
from batchfs._buffers import Buffers
from batchfs.torch._sampler import _locate

_SECONDS_TO_WAIT_AT_END = 0.5


class PinnedBatch(NamedTuple):
    data: Any
    """A uint8 tensor of the items' files, back to back."""
    offsets: Any
    """File i is data[offsets[i]:offsets[i + 1]]."""
    items: Any
    """For each file, the index of the dataset's item that it belongs to."""

    def files(self) -> list[Any]:
        """Views of `data`, one for each file."""
        return list(self.data.split(self.offsets.diff().tolist())) if len(self.items) else []

    def to(self, device: Any) -> PinnedBatch:
        """Starts one asynchronous transfer of `data`. The offsets and items stay on the CPU."""
        return self._replace(data=self.data.to(device, non_blocking=True))


class PinnedLoader:
    """Yields a PinnedBatch of the undecoded files for each list of indices that `batch_sampler`
    gives, while threads read the next `ahead`. `dataset` is a BatchedDataset, or a Subset or
    ConcatDataset of them. By default the memory is pinned if there is a GPU."""

    def __init__(self, dataset: Any, batch_sampler: Iterable[Iterable[int]], *, ahead: int = 2,
                 pin_memory: bool | None = None) -> None:
        if ahead < 0:
            raise ValueError(f"ahead is a number of batches, not {ahead}")
        self.dataset = dataset
        self.batch_sampler = batch_sampler
        self.ahead = ahead
        self.pin_memory = torch.cuda.is_available() if pin_memory is None else pin_memory
        # Besides those ahead, one is awaited, and the loop still has the one before.
        self._buffers = Buffers(ahead + 3)

    def __len__(self) -> int:
        if not isinstance(self.batch_sampler, Sized):
            raise TypeError("the batch sampler has no length")
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[PinnedBatch]:
        # A new thread would pin through GPU 0, and so give every rank a context there.
        choose_device = None
        if self.pin_memory and torch.cuda.is_available():
            choose_device = functools.partial(torch.cuda.set_device, torch.cuda.current_device())
        threads = concurrent.futures.ThreadPoolExecutor(self.ahead or 1, "batchfs", choose_device)
        flying: collections.deque[concurrent.futures.Future[PinnedBatch]] = collections.deque()
        try:
            for indices in self.batch_sampler:
                flying.append(threads.submit(self._read, [int(index) for index in indices]))
                if len(flying) > self.ahead:
                    yield flying[0].result()
                    flying.popleft()
            while flying:
                yield flying[0].result()
                flying.popleft()
        finally:
            # A stalled store must not hold up a loop that is left early.
            running = [future for future in flying if not future.cancel()]
            stalled = concurrent.futures.wait(running, _SECONDS_TO_WAIT_AT_END).not_done
            threads.shutdown(wait=not stalled)

    def _read(self, indices: list[int]) -> PinnedBatch:
        runs: list[tuple[Client, list[Request]]] = []
        items: list[int] = []
        for index in indices:
            dataset, own_index = _locate(self.dataset, index)
            paths = dataset.paths_of(own_index)
            if not paths:
                raise ValueError(f"item {index} has no file in the mount")
            if not runs or not _read_alike(runs[-1][0], dataset.client):
                runs.append((dataset.client, []))
            runs[-1][1].extend(paths)
            items += [index] * len(paths)

        batches = [Batch(client, paths, "fail", 0) for client, paths in runs]
        data = self._allocate(sum(batch.size for batch in batches))
        offsets = [0]
        for batch in batches:
            samples = batch.result(out=data[offsets[-1]:])
            offsets[-1:] = itertools.accumulate(map(len, samples), initial=offsets[-1])
        return PinnedBatch(data, torch.tensor(offsets), torch.tensor(items, dtype=torch.int64))

    def _allocate(self, size: int) -> Any:
        if self.pin_memory or size == 0:
            return torch.empty(size, dtype=torch.uint8, pin_memory=self.pin_memory)
        return torch.frombuffer(self._buffers.take(size), dtype=torch.uint8)


def _read_alike(one: Client, other: Client) -> bool:
    return one is other or (one.mountpoint, one.version) == (other.mountpoint, other.version)
