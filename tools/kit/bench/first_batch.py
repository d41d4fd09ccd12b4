"""Time to the first batch from S3, against copying the dataset first.

The dataset is 200,000 samples in 20 shards, 2.15 GB, with a published index. batchfs starts with no
index and no cache, and is timed from its mount command to the last byte of a shuffled batch. The
baseline is only the copy, by rclone, 16 shards at a time, with no checksums and no sync. A copy
grows with the dataset's bytes, and a mount with its index.
"""

import io
import subprocess
import time

from kit.bench.figure import AtMost, Figure
from kit.bench.store import at_each_delay
from kit.bench.whole_check import wrong_samples
from kit.bench.workbench import KIB, Dataset, Workbench
from kit.command import Failure, temporary_folder
from kit.rclone import rclone, remote_of
from kit.reader import BATCH_SAMPLES
from kit.route import Route

SAMPLES = 200_000


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB, SAMPLES)

    def compare(route: Route) -> list[Figure]:
        mounts, copies = bench.interleave(lambda: _first_batch(bench, route, shards),
                                          lambda: _copy(bench, route, shards), warm_up=False)
        return [Figure(f"first batch vs copying {shards.size / 1e9:.3g} GB, {route.label}", "s",
                       mounts, copies, AtMost(0.1))]

    return at_each_delay(bench, [shards], compare)


def _first_batch(bench: Workbench, route: Route, shards: Dataset) -> float:
    count = shards.layout.count
    ids = bench.shuffler.sample(range(count), min(BATCH_SAMPLES, count))
    start = time.perf_counter()
    with route.mount(shards.folder, bench.scratch) as mount:
        with io.FileIO(mount.control("ctl"), "r+") as ctl:
            if wrong_samples(ctl, shards.layout, ids):
                raise Failure(f"{shards.layout.label}: wrong bytes")
            return time.perf_counter() - start


def _copy(bench: Workbench, route: Route, shards: Dataset) -> float:
    with temporary_folder(bench.scratch) as copy:
        start = time.perf_counter()
        subprocess.run([*rclone(route), "copy", remote_of(shards.folder), copy, "--ignore-checksum",
                        "--no-check-dest", "--max-depth=1", "--buffer-size=0"],
                       env=route.environment, check=True)
        seconds = time.perf_counter() - start
        if Dataset(shards.layout, copy).size != shards.size:
            raise Failure(f"{shards.layout.label}: the copy is not whole")
    return seconds
