"""A first epoch over shards in S3, against reading them by range through rclone mount and s3fs.

Every turn has a new mount, an empty cache and one client. On the other mounts, that client knows
each sample's offset, and has 64 threads that make one pread a sample. Their disk caches are on.
"""

import math

from kit.bench.figure import RATE, Figure
from kit.bench.other_mounts import StoreMounter, rclone_mount, s3fs
from kit.bench.store import at_each_delay
from kit.bench.workbench import KIB, SAMPLES, Workbench
from kit.reader import run_client
from kit.route import Route

THREADS = 64


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    layout = shards.layout

    def own_epoch(route: Route) -> float:
        with route.mount(shards.folder, bench.scratch) as mount:
            return bench.rate("raw", mount.root, shards, SAMPLES)

    def epoch(route: Route, rival: StoreMounter) -> float:
        places = layout.places(bench.shuffler.sample(range(layout.count), layout.count))
        with rival(route, shards, bench.scratch) as mount:
            return run_client(bench.programs.helper("loader"), "table", mount.root, places,
                              (layout.size, math.inf, "once", THREADS)).rate

    def compare(route: Route) -> list[Figure]:
        ours, *others = bench.interleave(lambda: own_epoch(route),
                                         lambda: epoch(route, rclone_mount),
                                         lambda: epoch(route, s3fs), warm_up=False)
        return [Figure(f"first epoch vs {name} by range, {route.label}", RATE, ours, rates)
                for name, rates in zip(["rclone mount", "s3fs"], others)]

    return at_each_delay(bench, [shards], compare)
