"""Batch latency with 1% of requests stalled for 1 s, against hedge=off.

Both tiers are off, so every sample is a request for a range of a shard. Each side has one mount and
one proxy, with the same seed, and reads two batches first. A round is 100 batches with hedging and
only 5 without, since seven in ten of those stall. So few can only understate the baseline's tail.
The percentiles are over the batches of all rounds together.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kit.bench.figure import AtMost, Figure, percentile
from kit.bench.store import serving
from kit.bench.workbench import KIB, Dataset, Workbench
from kit.reader import BATCH_SAMPLES
from kit.route import ProxiedRoute, proxied
from kit.servers import S3

STALL_SHARE = 0.01
FIRST_BATCHES = 2
HEDGED_BATCHES = 100
UNHEDGED_BATCHES = 5


@dataclass(frozen=True)
class Turn:
    batch_seconds: list[float]
    requests_per_sample: float


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    figures = []
    with serving(bench, shards) as plain:
        for delay_ms in bench.delays_ms:
            figures += _compare(bench, plain.s3, shards, delay_ms)
    return figures


def _compare(bench: Workbench, s3: S3, shards: Dataset, delay_ms: int) -> list[Figure]:
    with (proxied(bench.programs, s3, delay_ms, STALL_SHARE) as route,
          proxied(bench.programs, s3, delay_ms, STALL_SHARE) as other,
          _side(bench, route, shards, HEDGED_BATCHES) as hedged,
          _side(bench, other, shards, UNHEDGED_BATCHES, "hedge=off") as unhedged):
        on, off = bench.interleave(hedged, unhedged, warm_up=False)

    def latency(percent: int, target: AtMost | None) -> Figure:
        ours, theirs = ([1000 * seconds for turn in side for seconds in turn.batch_seconds]
                        for side in (on, off))
        return Figure(f"P{percent} of {len(ours)} batches vs hedge=off, {route.label}", "ms",
                      [percentile(ours, percent)], [percentile(theirs, percent)], target)

    ours, theirs = ([turn.requests_per_sample for turn in side] for side in (on, off))
    return [latency(99, AtMost(1 / 3.7)), latency(50, None),
            Figure(f"requests vs hedge=off, {route.label}", "a sample", ours, theirs)]


@contextmanager
def _side(bench: Workbench, route: ProxiedRoute, shards: Dataset, batches: int,
          *options: str) -> Iterator[Callable[[], Turn]]:
    def take_turn() -> Turn:
        before = route.counts()
        reading = bench.read("raw", mount.root, shards, batches * BATCH_SAMPLES)
        return Turn(reading.batch_seconds, (route.counts() - before).requests / reading.samples)

    with route.mount(shards.folder, bench.scratch, "cache_size=0", "ram_size=0", *options) as mount:
        bench.read("raw", mount.root, shards, FIRST_BATCHES * BATCH_SAMPLES)
        yield take_turn
