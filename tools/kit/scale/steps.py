"""The steps of a run. Each starts as on a new machine, with no index and an empty cache."""

import io
import os
import random
import re
import resource
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from kit.bench.cgroup import memory_limit
from kit.bench.synthetic import Layout
from kit.bench.watch import anonymous_mib, peak
from kit.bench.whole_check import wrong_samples
from kit.command import Failure, temporary_folder
from kit.generator import Generator
from kit.mount import Mount
from kit.reader import BATCH_SAMPLES, timed_read
from kit.route import loopback_environment

SAMPLE_SIZE = 16  # With no filler, the server and Layout agree on every byte.
RANKS = 64
EPOCH = f"seed=1,size=1000,window=2G,world={RANKS},rank=0"
BATCHES = 50

Costs = dict[str, float]


@dataclass(frozen=True)
class Run:
    store: Generator
    layout: Layout
    folder: Path
    memory_mib: int

    def publish(self, *arguments: str) -> Costs:
        def work() -> Costs:
            with temporary_folder(self.folder) as index, subprocess.Popen(
                self.store.publishing(index, *arguments), env=loopback_environment(),
                stdout=subprocess.PIPE
            ) as indexer:
                try:
                    memory = peak(anonymous_mib, indexer.pid, indexer.wait)
                finally:
                    indexer.kill()
                files = re.search(rb"with (\d+) files", indexer.communicate()[0])
            if indexer.returncode != 0 or not files:
                raise Failure("batchfs index failed")
            return {"memory_mib": memory, "samples": int(files[1])}

        return self._costs_of(work)

    def join(self) -> Costs:
        return _expecting(self.layout.count, self.publish())

    def add_shard(self) -> Costs:
        self.store.set_shard_count(self.layout.file_count + 1)
        return _expecting(self.layout.count + self.layout.per_shard, self.publish())

    def first_sample(self) -> Costs:
        return self._mounted(lambda mount: self._read_batches(mount, 1, 1))

    def batches(self) -> Costs:
        return self._mounted(lambda mount: self._read_batches(mount, BATCHES, BATCH_SAMPLES))

    def epoch(self) -> Costs:
        def read(mount: Mount) -> int:
            shards = mount.control("epochs") / EPOCH
            return timed_read(self.store.programs.reader, "shards", shards,
                              sorted(os.listdir(bytes(shards))), sample_size=SAMPLE_SIZE).samples

        return _expecting(-(-self.layout.count // RANKS), self._mounted(read))

    def _read_batches(self, mount: Mount, count: int, size: int) -> int:
        shuffler = random.Random(0)
        with io.FileIO(mount.control("ctl"), "r+") as ctl:
            for _ in range(count):
                ids = [shuffler.randrange(self.layout.count) for _ in range(size)]
                if wrong_samples(ctl, self.layout, ids):
                    raise Failure("a batch has wrong bytes")
        return count * size

    def _mounted(self, read: Callable[[Mount], int]) -> Costs:
        def work() -> Costs:
            with ExitStack() as stack:
                own = stack.enter_context(temporary_folder(self.folder))
                launcher = (stack.enter_context(memory_limit(self.memory_mib << 20))
                            if self.memory_mib else [])
                mount = stack.enter_context(self.store.mount(own, launcher))
                counts = []
                memory = peak(anonymous_mib, mount.pid, lambda: counts.append(read(mount)))
            return {"memory_mib": memory, "samples": counts[0]}

        return self._costs_of(work)

    def _costs_of(self, work: Callable[[], Costs]) -> Costs:
        traffic, processor, start = self.store.traffic(), _processor_seconds(), time.perf_counter()
        costs = work()
        return {**costs, **asdict(self.store.traffic() - traffic),
                "seconds": time.perf_counter() - start,
                "processor_seconds": _processor_seconds() - processor}


def _expecting(samples: int, costs: Costs) -> Costs:
    if costs["samples"] != samples:
        raise Failure(f"{costs['samples']:,} samples, where {samples:,} were expected")
    return costs


def _processor_seconds() -> float:
    """Of the programs that have ended, which leaves the server out."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
