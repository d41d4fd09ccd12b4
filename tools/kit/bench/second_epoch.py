"""A second epoch over shards in S3, against the same shards mounted locally.

Every turn has a new mount, reads one epoch, and at once times the next. By default the RAM tier
serves it, and with ram_size=0 the disk tier. That tier's file is then as warm as the local shards.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.store import at_each_delay, two_epochs
from kit.bench.workbench import KIB, SAMPLES, Workbench
from kit.route import Route


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)

    def local_epoch() -> float:
        with bench.mount(shards) as mount:
            bench.rate("raw", mount.root, shards, SAMPLES)
            return bench.rate("raw", mount.root, shards, SAMPLES)

    def compare(route: Route) -> list[Figure]:
        ram, local, disk = bench.interleave(
            lambda: two_epochs(bench, route, shards)[1], local_epoch,
            lambda: two_epochs(bench, route, shards, "ram_size=0")[1], warm_up=False)
        title = f"second epoch vs local shards, {route.label}"
        return [Figure(title, RATE, ram, local, AtLeast(0.8)),
                Figure(f"{title}, ram_size=0", RATE, disk, local, AtLeast(0.8))]

    return at_each_delay(bench, [shards], compare)
