"""Adding one shard to 1,000, against indexing them all.

Each round indexes the shards into an empty folder, adds a copy of one, and indexes again. For the
cold figures the shards and the index are evicted before both runs.
"""

import shutil
from pathlib import Path

from kit.bench.disk import disk_bytes, evict
from kit.bench.figure import AtMost, Figure
from kit.bench.workbench import KIB, Dataset, Workbench, seconds_to_run
from kit.command import temporary_folder

SHARDS = 1000
PER_SHARD = 200
TARGET = AtMost(0.05)

Cost = tuple[float, float]  # Seconds, and MiB from the disk.


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB, SHARDS * PER_SHARD, PER_SHARD)
    title = f"adding one shard to {shards.layout.file_count:,} vs a full index"
    figures = []
    for cold in True, False:
        [rounds] = bench.interleave(lambda: _round(bench, shards, cold), warm_up=not cold)
        (full_seconds, full_mib), (seconds, mib) = (zip(*costs) for costs in zip(*rounds))
        figures.append(Figure(f"{title}, {'cold' if cold else 'warm'}", "s", seconds, full_seconds,
                              TARGET))
        if cold and min(full_mib) > 0:
            figures.append(Figure(f"{title}: read from the disk", "MiB", mib, full_mib, TARGET))
    return figures


def _round(bench: Workbench, shards: Dataset, cold: bool) -> tuple[Cost, Cost]:
    extra = shards.folder / "extra.tar"
    extra.unlink(missing_ok=True)
    with temporary_folder(bench.scratch) as index:
        full = _index(bench, shards, index, cold)
        try:
            shutil.copy(shards.files()[0], extra)
            return full, _index(bench, shards, index, cold)
        finally:
            extra.unlink(missing_ok=True)


def _index(bench: Workbench, shards: Dataset, index: Path, cold: bool) -> Cost:
    if cold:
        evict(shards.folder)
        evict(index)
    before = disk_bytes()
    seconds = seconds_to_run(bench.index_command(shards, index))
    return seconds, (disk_bytes() - before) / KIB / KIB
