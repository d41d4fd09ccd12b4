"""Publishing shards in a store against downloading them, and adding one shard to 1,000.

The store generates its shards, on the same processors as its clients. Samples have 10 KiB, and
every index has checksums. Publishing is the whole command, on a machine with no index and no cache.
The download is one GET for each shard, and keeps nothing. It runs on 32 connections, as the other
baselines do, and on 64, which is how many shards batchfs reads at once.

A refresh is counted until the mount has listed all its files, and so is the first mount beside it.
The local shards are warm.
"""

import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from tarfile import BLOCKSIZE

from kit.bench.figure import AtMost, Figure
from kit.bench.store import ANY_NUMBER, CONNECTIONS
from kit.bench.synthetic import Layout, member_size, shard_name
from kit.bench.workbench import KIB, Dataset, Workbench, seconds_to_run
from kit.command import temporary_folder
from kit.generator import BUCKET, Generator, generating
from kit.reader import run_client
from kit.route import loopback_environment

SAMPLE_SIZE = 10 * KIB
DOWNLOADED_SHARDS = 2000
SHARDS = 1000
ONE_MORE = AtMost(0.02)

Cost = tuple[float, float, float]  # Seconds, KiB written, and KiB that a mount then fetches.


def measure(bench: Workbench) -> list[Figure]:
    figures = []
    for delay_ms in bench.delays_ms:
        for per_shard in 25, 100:
            figures += _against_download(bench, per_shard, delay_ms)
        figures += _one_more_in_store(bench, delay_ms)
    return [*figures, _one_more_locally(bench)]


def _layout(bench: Workbench, shards: int, per_shard: int) -> Layout:
    return Layout(bench.scaled(shards) * per_shard, SAMPLE_SIZE, per_shard)


def _publish(bench: Workbench, store: Generator) -> float:
    with temporary_folder(bench.scratch) as index:
        start = time.perf_counter()
        subprocess.run(store.publishing(index), env=loopback_environment(),
                       stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def _against_download(bench: Workbench, per_shard: int, delay_ms: int) -> list[Figure]:
    layout = _layout(bench, DOWNLOADED_SHARDS, per_shard)
    size = per_shard * member_size(layout.size) + 2 * BLOCKSIZE
    ranges = [b"%b/0-%d" % (shard_name(shard), size - 1) for shard in range(layout.file_count)]

    def download(store: Generator, connections: int) -> float:
        return run_client(bench.programs.helper("fetcher"), "ranges", f"{store.endpoint}/{BUCKET}",
                          ranges, (size, connections, ANY_NUMBER), loopback_environment()).seconds

    def turn(work: Callable[[Generator], float]) -> float:
        with (temporary_folder(bench.scratch) as folder,
              generating(bench.programs, folder, layout, delay_ms) as store):
            return work(store)

    counts = CONNECTIONS, 2 * CONNECTIONS
    publishing, *downloads = bench.interleave(
        partial(turn, partial(_publish, bench)),
        *(partial(turn, partial(download, connections=count)) for count in counts), warm_up=False)
    title = f"publishing {layout.file_count:,} shards of {size / 1e6:.2g} MB, {delay_ms} ms away"
    return [Figure(f"{title}, vs {count} downloads at once", "s", publishing, downloading,
                   AtMost(1.25) if delay_ms > 0 else None)
            for count, downloading in zip(counts, downloads)]


def _one_more_in_store(bench: Workbench, delay_ms: int) -> list[Figure]:
    layout = _layout(bench, SHARDS, 1000)
    [rounds] = bench.interleave(lambda: _round_in_store(bench, layout, delay_ms), warm_up=False)
    full, added = (list(zip(*costs)) for costs in zip(*rounds))
    title = f"adding one shard of 1,000 samples to {layout.file_count:,}, {delay_ms} ms away"
    measures = [("time", "s"), ("written", "KiB"), ("fetched by a refresh", "KiB")]
    return [Figure(f"{title}: {name}", unit, values, baseline, ONE_MORE)
            for (name, unit), values, baseline in zip(measures, added, full)]


def _round_in_store(bench: Workbench, layout: Layout, delay_ms: int) -> tuple[Cost, Cost]:
    with (temporary_folder(bench.scratch) as folder,
          generating(bench.programs, folder / "store", layout, delay_ms) as store):
        full_seconds = _publish(bench, store)
        published = store.traffic()
        with store.mount(folder) as mount:
            mount.control("list").read_bytes()
            listed = store.traffic()
            store.set_shard_count(layout.file_count + 1)
            seconds = _publish(bench, store)
            added = store.traffic()
            seconds_to_run([bench.programs.batchfs, "refresh", mount.root])
            mount.control("list").read_bytes()
            refreshed = store.traffic()
    return ((full_seconds, published.written_bytes / KIB, (listed - published).index_bytes / KIB),
            (seconds, (added - listed).written_bytes / KIB, (refreshed - added).index_bytes / KIB))


def _one_more_locally(bench: Workbench) -> Figure:
    shards = bench.shards(SAMPLE_SIZE, SHARDS * 200, 200)
    [rounds] = bench.interleave(lambda: _local_round(bench, shards))
    full, added = zip(*rounds)
    return Figure(f"adding one local shard of 200 samples to {shards.layout.file_count:,}: time",
                  "s", added, full, ONE_MORE)


def _local_round(bench: Workbench, shards: Dataset) -> tuple[float, float]:
    extra = shards.folder / shard_name(shards.layout.file_count).decode()
    with temporary_folder(bench.scratch) as index:
        command = [*bench.index_command(shards, index), "--publish"]
        try:
            full = seconds_to_run(command)
            shutil.copy(shards.files()[0], extra)
            return full, seconds_to_run(command)
        finally:
            extra.unlink(missing_ok=True)
            shutil.rmtree(shards.folder / ".batchfs", ignore_errors=True)
