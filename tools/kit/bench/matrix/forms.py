"""The forms in which a cell's samples are stored. Each is generated when first asked for."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kit.bench.disk import drop
from kit.bench.matrix.grid import IMAGE_SIZE, STATES, Cell
from kit.bench.synthetic import SHARD_SAMPLES, Layout, shard_name
from kit.bench.workbench import KIB, MIB, Dataset, Workbench
from kit.command import generate_once, temporary_folder

SHARDS = 16
# Multiples of eight clients' batches.
COUNTS = {KIB: 204_800, 10 * KIB: 102_400, 100 * KIB: 10_240, MIB: 1_024, IMAGE_SIZE: 32_768}
IMAGE_SHARDS = 32
OBJECTS = 2_048  # Loose objects come slowly, and no slower for being few.
LARGE_COPIES = 3
SUBSETS = 50
DATASET_OVER_CACHE = 15
LEAST_CACHE = 16 * MIB  # However far the dataset is scaled down.


@dataclass(frozen=True)
class Published(Dataset):
    """Has a published index, and so can be mounted from a web server."""


def count_of(bench: Workbench, count: int, shards: int = SHARDS) -> int:
    """Scaled, with as many in every shard."""
    return max(1, bench.scaled(count) // shards) * shards


def local_shards(bench: Workbench, cell: Cell) -> Dataset:
    shards = IMAGE_SHARDS if cell.size == IMAGE_SIZE else SHARDS
    count = count_of(bench, COUNTS[cell.size], shards)
    return bench.dataset(Layout(count, cell.size, count // shards))


def shards(bench: Workbench, cell: Cell) -> Dataset:
    dataset = local_shards(bench, cell)
    if cell.state in ("large", "nodes"):
        dataset = repeated(dataset, LARGE_COPIES)
    return published(bench, dataset) if STATES[cell.state].remote else dataset


def loose(bench: Workbench, cell: Cell) -> Dataset:
    count = COUNTS[cell.size]
    if cell.state in ("remote", "objects"):
        count = min(count, OBJECTS)
    return bench.dataset(Layout(count_of(bench, count), cell.size, 0))


def for_batches(bench: Workbench, cell: Cell) -> Dataset:
    return published(bench, loose(bench, cell)) if cell.state == "objects" else shards(bench, cell)


def spread(shards: int, bench: Workbench, cell: Cell) -> Dataset:
    count = count_of(bench, 100_000, 1_000)
    return bench.dataset(Layout(count, cell.size, count // shards))


def classes_in_every_shard(bench: Workbench, cell: Cell) -> Dataset:
    count = count_of(bench, COUNTS[cell.size], SHARDS * SUBSETS)
    dataset = bench.dataset(Layout(count, cell.size, count // SHARDS, SUBSETS))
    return published(bench, dataset, "archives=merge")


def small_shards(bench: Workbench, cell: Cell) -> Dataset:
    count = bench.scaled(COUNTS[cell.size] // SUBSETS)
    return published(bench, repeated(bench.dataset(Layout(count, cell.size, count)), SUBSETS))


def millions(millions: int, bench: Workbench, cell: Cell) -> Dataset:
    count = bench.scaled(SHARD_SAMPLES)
    return repeated(bench.dataset(Layout(count, cell.size, count)),
                    millions * 1_000_000 // SHARD_SAMPLES)


def repeated(dataset: Dataset, times: int) -> Dataset:
    """Each shard under several names, which takes no room. The samples' numbers repeat too, so the
    layout's paths do not hold, and a reader must take them from the mount."""
    def link(folder: Path) -> None:
        files = dataset.files()
        for position, shard in zip(range(len(files) * times), itertools.cycle(files)):
            os.link(shard, folder / shard_name(position).decode())

    folder = dataset.folder.with_name(f"{dataset.folder.name}-{times}-times")
    return Dataset(replace(dataset.layout, count=dataset.layout.count * times),
                   generate_once(folder, link))


def published(bench: Workbench, dataset: Dataset, *options: str) -> Published:
    def publish(folder: Path) -> None:
        shutil.copytree(dataset.folder, folder, copy_function=os.link, dirs_exist_ok=True)
        with temporary_folder(bench.scratch) as index:
            subprocess.run([bench.programs.batchfs, "index", folder, "--publish", "-o",
                            ",".join([f"index={index}", *options])],
                           stdout=subprocess.DEVNULL, check=True)

    folder = dataset.folder.with_name(f"{dataset.folder.name}-published")
    return Published(dataset.layout, generate_once(folder, publish))


def cache_size(dataset: Dataset) -> int:
    """Of a node whose dataset is larger than its cache."""
    return max(dataset.size // DATASET_OVER_CACHE, LEAST_CACHE)


def make_cold(dataset: Dataset, ids: Sequence[int]) -> None:
    """Drop the samples' pages. Their names stay in memory."""
    if dataset.layout.per_shard:
        for shard in dataset.files():
            drop(shard)
    else:
        folder = os.fsencode(dataset.folder)
        for path in dataset.layout.paths(ids):
            drop(folder + b"/" + path)
