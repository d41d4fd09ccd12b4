"""The forms in which one size's samples are stored. Each is generated when first asked for."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kit.bench.disk import drop
from kit.bench.other_mounts import squashed
from kit.bench.synthetic import Layout
from kit.bench.workbench import KIB, MIB, Dataset, Workbench

SHARDS = 16
# Multiples of eight clients' batches.
COUNTS = {KIB: 204_800, 10 * KIB: 102_400, 100 * KIB: 10_240, MIB: 1_024}
OBJECTS = 4_096  # Loose objects come slowly, and no slower for being few.
SQUASHFS_INODE_TABLE = struct.Struct("<64xQ")


@dataclass(frozen=True)
class Image(Dataset):
    """A SquashFS image of loose files."""

    @property
    def path(self) -> Path:
        return self.folder / "image"


def count_of(bench: Workbench, count: int) -> int:
    """Scaled, with as many in every shard."""
    return max(1, bench.scaled(count) // SHARDS) * SHARDS


def shards(bench: Workbench, size: int) -> Dataset:
    count = count_of(bench, COUNTS[size])
    return bench.dataset(Layout(count, size, count // SHARDS))


def one_tar(bench: Workbench, size: int) -> Dataset:
    count = count_of(bench, COUNTS[size])
    return bench.dataset(Layout(count, size, count))


def loose(bench: Workbench, size: int) -> Dataset:
    return bench.dataset(Layout(count_of(bench, COUNTS[size]), size, 0))


def objects(bench: Workbench, size: int) -> Dataset:
    return bench.dataset(Layout(count_of(bench, min(COUNTS[size], OBJECTS)), size, 0))


def image(bench: Workbench, size: int) -> Dataset:
    files = loose(bench, size)
    return Image(files.layout, squashed(files).parent)


def is_loose(dataset: Dataset) -> bool:
    return not dataset.layout.per_shard and not isinstance(dataset, Image)


def bare_paths(layout: Layout, ids: Sequence[int]) -> list[bytes]:
    """The samples' paths with no shard's name in front."""
    return replace(layout, per_shard=0).paths(ids)


def make_cold(dataset: Dataset, ids: Sequence[int]) -> None:
    """Drop the samples' pages. Every form's names stay in memory, an image's as well."""
    if isinstance(dataset, Image):
        with dataset.path.open("rb") as file:
            (data_end,) = SQUASHFS_INODE_TABLE.unpack(file.read(SQUASHFS_INODE_TABLE.size))
            file.seek(data_end)
            file.read()
        drop(dataset.path, data_end)
    elif is_loose(dataset):
        for path in dataset.layout.paths(ids):
            drop(os.path.join(os.fsencode(dataset.folder), path))
    else:
        for shard in dataset.files():
            drop(shard)
