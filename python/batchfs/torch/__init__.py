"""Datasets that ask a mount for a whole batch at once, and samplers that shuffle and prefetch."""

import importlib
from typing import TYPE_CHECKING

from batchfs.torch._dataset import BatchedDataset
from batchfs.torch._epoch_sampler import EpochSampler
from batchfs.torch._files import Files
from batchfs.torch._groups import SampleGroups
from batchfs.torch._mix import Mix
from batchfs.torch._pinned import PinnedBatch, PinnedLoader
from batchfs.torch._report import Report
from batchfs.torch._sampler import PrefetchSampler

if TYPE_CHECKING:
    from batchfs.torch._folder import ImageFolder
    from batchfs.torch._tokens import TokenWindows

__all__ = [
    "BatchedDataset", "EpochSampler", "Files", "ImageFolder", "Mix", "PinnedBatch", "PinnedLoader",
    "PrefetchSampler", "Report", "SampleGroups", "TokenWindows",
]

# Only these need torchvision, or NumPy.
_IMPORTED_LATE = {"ImageFolder": "_folder", "TokenWindows": "_tokens"}


def __getattr__(name: str) -> object:
    if name not in _IMPORTED_LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_IMPORTED_LATE[name]}"), name)
