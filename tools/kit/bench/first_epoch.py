"""A first epoch over shards in S3, against one GET for each sample.

Each epoch has a new mount and an empty cache, and is timed from its first batch to its last. The
baseline reads 5,000 loose objects on 32 kept-alive connections, with no pause between batches.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.store import OBJECTS, at_each_delay, gets
from kit.bench.workbench import KIB, SAMPLES, Workbench
from kit.route import Route

TARGETS = {0: AtLeast(5), 20: AtLeast(15)}


def measure(bench: Workbench) -> list[Figure]:
    shards, loose = bench.shards(10 * KIB), bench.loose(10 * KIB, OBJECTS)

    def epoch(route: Route) -> float:
        with route.mount(shards.folder, bench.scratch) as mount:
            return bench.rate("raw", mount.root, shards, SAMPLES)

    def compare(route: Route) -> list[Figure]:
        epochs, baseline = bench.interleave(
            lambda: epoch(route), lambda: gets(bench, route, loose).rate, warm_up=False)
        return [Figure(f"first epoch over shards vs GETs, {route.label}", RATE, epochs, baseline,
                       TARGETS.get(route.delay_ms))]

    return at_each_delay(bench, [shards, loose], compare)
