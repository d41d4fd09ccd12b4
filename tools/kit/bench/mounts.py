"""Two epochs over shards in S3, against per-file reads on rclone mount and s3fs.

Every turn has a new mount and an empty cache. batchfs has one client. The others have 32, on loose
objects: 1,000 for rclone, and 300 for the slower s3fs. Their disk caches are on, and the kernel may
keep what it has seen. Their tree is walked before the clock starts, so that they pay for no
listing. The target is against whichever has the better median.
"""

from statistics import median

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.other_mounts import StoreMounter, rclone_mount, s3fs
from kit.bench.store import CONNECTIONS, at_each_delay, two_epochs
from kit.bench.workbench import KIB, Dataset, Workbench
from kit.route import Route

RCLONE_OBJECTS = 1_000
S3FS_OBJECTS = 300


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    loose, fewer = bench.loose(10 * KIB, RCLONE_OBJECTS), bench.loose(10 * KIB, S3FS_OBJECTS)

    def compare(route: Route) -> list[Figure]:
        turns = bench.interleave(
            lambda: two_epochs(bench, route, shards),
            lambda: _two_epochs(bench, route, loose, RCLONE_OBJECTS, rclone_mount),
            lambda: _two_epochs(bench, route, fewer, S3FS_OBJECTS, s3fs), warm_up=False)
        figures = []
        for position, epoch in enumerate(["first", "second"]):
            ours, *others = ([rates[position] for rates in turn] for turn in turns)
            better = max(others, key=median)
            figures += [Figure(f"{epoch} epoch vs {name}, {route.label}", RATE, ours, rates,
                               AtLeast(10) if rates is better else None)
                        for name, rates in zip(["rclone mount", "s3fs"], others)]
        return figures

    return at_each_delay(bench, [shards, loose, fewer], compare)


def _two_epochs(bench: Workbench, route: Route, loose: Dataset, reads: int,
                rival: StoreMounter) -> tuple[float, float]:
    with rival(route, loose, bench.scratch) as mount:
        first = bench.rate("files", mount.root, loose, reads, CONNECTIONS)
        return first, bench.rate("files", mount.root, loose, reads, CONNECTIONS)
