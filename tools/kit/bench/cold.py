"""The stream against the same samples as loose files, read from the disk.

Before each turn, the data pages of that side's files are dropped with POSIX_FADV_DONTNEED. Mapped
pages would stay, so nothing is mounted then. The turn reads a tenth of the samples, so that few
have come in with a neighbour.

Not dropped: directory entries and inodes (which helps the loose files most), the index, and any
cache below the kernel, such as a hypervisor's or a drive's.
"""

from collections.abc import Callable

from kit.bench.disk import disk_bytes, evict
from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, SAMPLES, Dataset, Workbench
from kit.command import progress

SAMPLE_KIB = 10
READS = SAMPLES // 10


def measure(bench: Workbench) -> list[Figure]:
    loose, shards = bench.loose(SAMPLE_KIB * KIB), bench.shards(SAMPLE_KIB * KIB)

    def stream(*options: str) -> float:
        with bench.mount(shards, *options) as mount:
            return bench.rate("raw", mount.root, shards, READS)

    stream()  # Builds the index, which would warm the shards in a timed turn.
    turns = bench.interleave(
        lambda: _cold(bench, shards, stream),
        lambda: _cold(bench, loose, lambda: bench.rate("files", loose.folder, loose, READS)),
        lambda: _cold(bench, shards, lambda: stream("io=pread")),
        warm_up=False,
    )
    (raw, raw_kib), (files, files_kib), (pread, _) = (zip(*turn) for turn in turns)
    title = f"{SAMPLE_KIB} KiB stream vs loose files, cold"
    disk = Figure(f"{title}: read from the disk", "KiB/sample", raw_kib, files_kib)
    if min(*raw_kib, *files_kib) < SAMPLE_KIB / 2:
        progress("cold: no rates, as the data stayed in memory; give --dir a folder on a disk")
        return [disk]
    return [
        Figure(title, RATE, raw, files, AtLeast(3)),
        Figure(f"{title}, io=pread", RATE, pread, files),
        disk,
    ]


def _cold(bench: Workbench, dataset: Dataset, read: Callable[[], float]) -> tuple[float, float]:
    """The rate of `read` after eviction, and the KiB that it took from the disk for a sample."""
    evict(dataset.folder)
    before = disk_bytes()
    rate = read()
    return rate, (disk_bytes() - before) / KIB / bench.scaled(READS)
