"""An epoch read as virtual shards, against the same samples in batches.

Each epoch has a new seed, and is timed from listing its directory to the end of its last shard of
1,000 samples. The baseline is batches of 128 in the same tar format, whose manifests are ready
before the clock starts. The source is warm, with 10 KiB samples.
"""

import itertools
import os
import time

from kit.bench.figure import RATE, Figure
from kit.bench.workbench import KIB, SAMPLES, Workbench
from kit.command import Failure
from kit.reader import timed_read

SHARD_SAMPLES = 1_000


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    seeds = itertools.count(1)

    def epoch() -> float:
        folder = mount.control("epochs") / f"seed={next(seeds)},size={SHARD_SAMPLES}"
        start = time.perf_counter()
        names = sorted(os.listdir(bytes(folder)))
        listing = time.perf_counter() - start
        reading = timed_read(bench.programs.reader, "shards", folder, names,
                             sample_size=shards.layout.size)
        if reading.samples != shards.layout.count:
            raise Failure(f"{folder}: {reading.samples} samples of {shards.layout.count}")
        return reading.samples / (listing + reading.seconds)

    with bench.mount(shards) as mount:
        epochs, batches = bench.interleave(
            epoch, lambda: bench.rate("tar", mount.root, shards, SAMPLES))
    return [Figure("10 KiB virtual shards vs batches, warm", RATE, epochs, batches)]
