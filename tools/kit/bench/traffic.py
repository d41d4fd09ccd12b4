"""The bytes that a first shuffled epoch takes from S3.

The proxy counts them, headers and index included, from before the mount until after the unmount. A
cache that holds the dataset is judged on a whole epoch. One that holds a quarter is judged on the
epoch's first 3,000 samples, before it has anything to hit.
"""

from kit.bench.figure import AtMost, Figure
from kit.bench.store import serving
from kit.bench.workbench import KIB, MIB, SAMPLES, Dataset, Workbench
from kit.route import ProxiedRoute, proxied

EARLY_READS = 3_000


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    figures = []
    with serving(bench, shards) as plain:
        for delay_ms in bench.delays_ms:
            with proxied(bench.programs, plain.s3, delay_ms) as route:
                figures += _compare(bench, route, shards)
    return figures


def _compare(bench: Workbench, route: ProxiedRoute, shards: Dataset) -> list[Figure]:
    def fetched_mib(reads: int, *options: str) -> float:
        before = route.counts()
        with route.mount(shards.folder, bench.scratch, *options) as mount:
            bench.read("raw", mount.root, shards, reads)
        return (route.counts() - before).size / MIB

    whole, early = bench.interleave(
        lambda: fetched_mib(SAMPLES),
        lambda: fetched_mib(EARLY_READS, "ram_size=0", f"cache_size={shards.cache_size(0.25)}"),
        warm_up=False)
    asked = bench.scaled(EARLY_READS) * shards.layout.size
    return [
        Figure(f"fetched in a first epoch vs the shards' size, {route.label}", "MiB", whole,
               [shards.size / MIB] * bench.rounds, AtMost(1.2)),
        Figure(f"fetched with a cache of a quarter vs the bytes asked for, {route.label}", "MiB",
               early, [asked / MIB] * bench.rounds, AtMost(2)),
    ]
