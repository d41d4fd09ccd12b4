"""The stream against the same samples as loose files, all in the page cache.

The mounts last through all rounds. An untimed round first reads every sample on every side.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, SAMPLES, Workbench

READS = 2 * SAMPLES


def measure(bench: Workbench) -> list[Figure]:
    return _compare(bench, 10, AtLeast(3)) + _compare(bench, 1, AtLeast(5))


def _compare(bench: Workbench, kib: int, target: AtLeast) -> list[Figure]:
    loose, shards = bench.loose(kib * KIB), bench.shards(kib * KIB)
    with bench.mount(shards) as mount, bench.mount(shards, "io=pread") as fallback:
        raw, files, tar, pread = bench.interleave(
            lambda: bench.rate("raw", mount.root, shards, READS),
            lambda: bench.rate("files", loose.folder, loose, READS),
            lambda: bench.rate("tar", mount.root, shards, READS),
            lambda: bench.rate("raw", fallback.root, shards, READS),
        )
    title = f"{kib} KiB stream vs loose files, warm"
    return [
        Figure(title, RATE, raw, files, target),
        Figure(f"{title}, tar format", RATE, tar, files),
        Figure(f"{title}, io=pread", RATE, pread, files),
    ]
