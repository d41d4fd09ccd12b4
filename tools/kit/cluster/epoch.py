"""One epoch on a cluster: every node reads the whole dataset at once, each in its own shuffle."""

import io
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from kit.bench.whole_check import wrong_samples
from kit.cluster.nodes import Cluster
from kit.command import progress
from kit.mount import Mount
from kit.reader import BATCH_SAMPLES

Fault = Callable[[], None]


@dataclass
class Outcome:
    batch_seconds: list[float] = field(default_factory=list)
    size: int = 0  # Of the samples that were read.
    failed_batches: int = 0
    wrong_samples: int = 0
    seconds: float = 0
    store_size: int = 0
    store_size_after_faults: int = 0

    @property
    def hit_percent(self) -> float:
        """The bytes that the store did not have to serve."""
        return 100 * max(0, 1 - self.store_size / max(1, self.size))


def run_epoch(cluster: Cluster, shuffler: random.Random, faults: Sequence[Fault] = ()) -> Outcome:
    """The faults divide the epoch evenly, by the progress of whichever node leads. A failed batch
    ends it."""
    return _Epoch(cluster, faults).run(shuffler)


class _Epoch:
    def __init__(self, cluster: Cluster, faults: Sequence[Fault]) -> None:
        self.cluster = cluster
        self.layout = cluster.store.dataset.layout
        self.faults = [(self.layout.count * (position + 1) // (len(faults) + 1), fault)
                       for position, fault in enumerate(faults)]
        self.outcome = Outcome()
        self.lock = threading.Lock()
        self.stopped = False
        self.served_at_last_fault = self._served()

    def run(self, shuffler: random.Random) -> Outcome:
        nodes, count = list(self.cluster.alive), self.layout.count
        orders = [shuffler.sample(range(count), count) for _ in nodes]
        served, start = self._served(), time.perf_counter()
        with ThreadPoolExecutor(len(nodes)) as pool:
            try:
                list(pool.map(self._read, nodes, orders))
            finally:
                self.stopped = True
        self.outcome.seconds = time.perf_counter() - start
        self.outcome.store_size = self._served() - served
        self.outcome.store_size_after_faults = self._served() - self.served_at_last_fault
        return self.outcome

    def _served(self) -> int:
        return self.cluster.store.route.counts().size

    def _read(self, node: Mount, order: list[int]) -> None:
        with io.FileIO(node.control("ctl"), "r+") as ctl:
            for done in range(0, len(order), BATCH_SAMPLES):
                self._strike(done)
                if self.stopped or node not in self.cluster.alive:
                    break
                self._read_batch(node, ctl, order[done:done + BATCH_SAMPLES])
            with suppress(OSError):  # Closing a file of a killed node fails.
                ctl.close()

    def _strike(self, done: int) -> None:
        with self.lock:
            while self.faults and self.faults[0][0] < done + BATCH_SAMPLES:
                self.faults.pop(0)[1]()
                self.served_at_last_fault = self._served()

    def _read_batch(self, node: Mount, ctl: io.FileIO, ids: list[int]) -> None:
        start = time.perf_counter()
        try:
            wrong = wrong_samples(ctl, self.layout, ids)
        except OSError as error:
            with self.lock:
                if node in self.cluster.alive:  # A killed node takes its own reader with it.
                    progress(f"{node.root}: a batch failed: {error.strerror}")
                    with suppress(OSError):
                        progress(node.control("errors").read_text().rstrip())
                    self.outcome.failed_batches += 1
                    self.stopped = True  # Each further failure could take a whole timeout.
            return
        seconds = time.perf_counter() - start
        with self.lock:
            self.outcome.batch_seconds.append(seconds)
            self.outcome.size += len(ids) * self.layout.size
            self.outcome.wrong_samples += wrong
