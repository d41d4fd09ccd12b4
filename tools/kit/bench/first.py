"""The stream against first per-file reads through the same mount.

Each round mounts afresh, with the shards in the page cache. The stream goes first: it pays for the
daemon's first touch of every page, and leaves no entry or page of the tree in the kernel's caches.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, SAMPLES, Workbench


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)

    def one_mount() -> tuple[float, float]:
        with bench.mount(shards) as mount:
            stream = bench.rate("raw", mount.root, shards, SAMPLES)
            return stream, bench.rate("files", mount.root, shards, SAMPLES // 10)

    [rounds] = bench.interleave(one_mount)
    stream, files = zip(*rounds)
    return [Figure("10 KiB stream vs first per-file reads through the mount", RATE, stream, files,
                   AtLeast(15))]
