"""A first epoch over loose objects in S3, against one GET for each.

Both read the same 5,000 objects. batchfs has a new mount and an empty cache each time, and is given
one batch at a time. The baseline keeps 32 connections busy, with no pause between batches. batchfs
opens more by default, so it is also measured with as many.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.store import CONNECTIONS, OBJECTS, at_each_delay, gets
from kit.bench.workbench import KIB, Workbench
from kit.route import Route


def measure(bench: Workbench) -> list[Figure]:
    loose = bench.loose(10 * KIB, OBJECTS)
    as_many = f"connections={CONNECTIONS}"

    def epoch(route: Route, *options: str) -> float:
        with route.mount(loose.folder, bench.scratch, *options) as mount:
            return bench.rate("raw", mount.root, loose, OBJECTS)

    def compare(route: Route) -> list[Figure]:
        default, baseline, limited = bench.interleave(
            lambda: epoch(route), lambda: gets(bench, route, loose).rate,
            lambda: epoch(route, as_many), warm_up=False)
        title = f"first epoch over loose objects vs GETs, {route.label}"
        return [Figure(title, RATE, default, baseline, AtLeast(1)),
                Figure(f"{title}, {as_many}", RATE, limited, baseline)]

    return at_each_delay(bench, [loose], compare)
