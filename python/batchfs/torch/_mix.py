from __future__ import annotations

import bisect
import itertools
import math
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from batchfs._manifest import Request
from batchfs.torch._dataset import BatchedDataset, _serving
from batchfs.torch._identity import batched_parts, digest_of
from batchfs.torch._sampler import _locate


class Mix(BatchedDataset):
    """Several datasets of one mount, from which an EpochSampler draws `count` items in each epoch,
    by `weights`. One that runs out starts again in a new order. The default `count` is the number
    of items in all of them. As in a ConcatDataset, indices run through each in turn."""

    def __init__(self, datasets: Iterable[Any], weights: Iterable[float],
                 count: int | None = None) -> None:
        self.datasets = list(datasets)
        self.weights = [float(weight) for weight in weights]
        if not self.datasets or len(self.weights) != len(self.datasets):
            raise ValueError(f"a Mix needs a weight for each dataset, and has {len(self.weights)} "
                             f"for {len(self.datasets)}")
        if not all(0 < weight < math.inf for weight in self.weights):
            raise ValueError(f"weights are numbers above 0, not {self.weights}")
        for position, dataset in enumerate(self.datasets):
            if len(dataset) == 0:
                raise ValueError(f"datasets[{position}] is empty")
            if any(isinstance(part, Mix) for part in batched_parts(dataset)):
                raise ValueError("a Mix cannot hold another; multiply their weights instead")
            _locate(dataset, 0)
        self.starts = list(itertools.accumulate(map(len, self.datasets), initial=0))
        self.count = len(self) if count is None else operator.index(count)
        if self.count < 1:
            raise ValueError(f"count is a number of samples, not {count}")
        clients = {(part.client.mountpoint, part.version)
                   for dataset in self.datasets for part in batched_parts(dataset)}
        if len(clients) > 1:
            raise ValueError("the datasets of a Mix must be of one mount and one version; "
                             "`-o mount=NAME=SOURCE` joins several sources in one mount")
        ((mountpoint, version),) = clients
        super().__init__(mountpoint, version=version)
        self.has_sampler = False

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if not self.has_sampler:
            warnings.warn("only an EpochSampler draws from a Mix by its weights, and this Mix has "
                          "none", RuntimeWarning, stacklevel=2)
        return super().__getitems__(indices)

    def source_of(self, index: int) -> tuple[int, int]:
        """Which of the datasets has the item, and its index there."""
        index = range(len(self))[index]
        source = bisect.bisect_right(self.starts, index) - 1
        return source, index - self.starts[source]

    def paths_of(self, index: int) -> Sequence[Request]:
        dataset, index = self._owner(index)
        return dataset.paths_of(index)

    def build(self, index: int) -> Any:
        """The item's own dataset makes it, out of the files that this one has read."""
        source, own_index = self.source_of(index)
        _serving.dataset, _ = self._owner(index)
        try:
            return self.datasets[source][own_index]
        finally:
            _serving.dataset = self

    def _owner(self, index: int) -> tuple[BatchedDataset, int]:
        source, index = self.source_of(index)
        return _locate(self.datasets[source], index)

    def _describe_items(self) -> Iterable[bytes | memoryview]:
        return [digest_of(dataset).encode() for dataset in self.datasets]
