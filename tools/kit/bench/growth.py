"""Index time, mount time and memory as one million samples become ten million.

Samples have 16 bytes, yet the shards take 11 GB. The larger set may not stay in memory where the
smaller does, so both are evicted before each timed index.
"""

import resource
import subprocess

from kit.bench.disk import evict
from kit.bench.figure import AtMost, Figure
from kit.bench.watch import anonymous_mib, peak
from kit.bench.workbench import Dataset, Workbench
from kit.command import Failure, temporary_folder

SAMPLE_SIZE = 16
READS = 1_000_000
MEMORY_MIB = AtMost(128)
CLOCK_STEP = 1e-6  # A tiny run can be charged no time, and a ratio needs some.


def measure(bench: Workbench) -> list[Figure]:
    small, large = bench.shards(SAMPLE_SIZE, 1_000_000), bench.shards(SAMPLE_SIZE, 10_000_000)
    turns = bench.interleave(lambda: _index(bench, large), lambda: _index(bench, small),
                             warm_up=False)
    (index_large, user_large), (index_small, user_small) = (zip(*turn) for turn in turns)
    # The untimed round builds the indexes, so each timed mount is a second one.
    mount_large, mount_small = bench.interleave(lambda: _mount_ms(bench, large),
                                                lambda: _mount_ms(bench, small))
    size = f"{large.layout.count:,} samples"
    sizes = f"{size} vs {small.layout.count:,}"
    return [
        Figure(f"indexing {sizes}, cold", "s", index_large, index_small, AtMost(12)),
        Figure(f"indexing {sizes}: user CPU time", "s", user_large, user_small),
        Figure(f"second mount of {sizes}", "ms", mount_large, mount_small),
        Figure(f"indexer's peak RssAnon, {size}", "MiB", [_indexer_mib(bench, large)],
               target=MEMORY_MIB),
        Figure(f"daemon's peak RssAnon serving batches, {size}", "MiB",
               [_daemon_mib(bench, large)], target=MEMORY_MIB),
    ]


def _index(bench: Workbench, dataset: Dataset) -> tuple[float, float]:
    evict(dataset.folder)
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    seconds = bench.index_seconds(dataset)
    user = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    return seconds, max(user, CLOCK_STEP)


def _mount_ms(bench: Workbench, dataset: Dataset) -> float:
    with bench.mount(dataset) as mount:
        return mount.startup_seconds * 1000


def _indexer_mib(bench: Workbench, dataset: Dataset) -> float:
    with temporary_folder(bench.scratch) as fresh:
        command = bench.index_command(dataset, fresh)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as indexer:
            memory = peak(anonymous_mib, indexer.pid, indexer.wait)
    if indexer.returncode != 0:
        raise Failure(f"{dataset.folder}: could not be indexed")
    return memory


def _daemon_mib(bench: Workbench, dataset: Dataset) -> float:
    with bench.mount(dataset) as mount:
        return peak(anonymous_mib, mount.pid, lambda: bench.rate("raw", mount.root, dataset, READS))
