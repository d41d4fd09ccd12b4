"""Datasets that ask a mount for a whole batch at once, and a sampler that prefetches for them."""

from typing import TYPE_CHECKING

from batchfs.torch._dataset import BatchedDataset
from batchfs.torch._groups import SampleGroups
from batchfs.torch._report import Report
from batchfs.torch._sampler import PrefetchSampler

if TYPE_CHECKING:
    from batchfs.torch._folder import ImageFolder

__all__ = ["BatchedDataset", "ImageFolder", "PrefetchSampler", "Report", "SampleGroups"]


def __getattr__(name: str) -> object:
    """Only ImageFolder needs torchvision."""
    if name != "ImageFolder":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from batchfs.torch import _folder
    return _folder.ImageFolder
