"""What every section works with: datasets, mounts, timed reads and interleaved rounds."""

import random
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kit.bench.synthetic import SHARD_SAMPLES, Layout
from kit.command import generate_once, temporary_folder
from kit.mount import Mount, mounted
from kit.programs import Programs
from kit.reader import Mode, Reading, timed_read

KIB = 1024
MIB = 1024 * KIB
SAMPLES = 100_000

Result = TypeVar("Result")


@dataclass(frozen=True)
class Dataset:
    layout: Layout
    folder: Path

    def files(self) -> list[Path]:
        """All but those of a published index."""
        index = self.folder / ".batchfs"
        return sorted(path for path in self.folder.rglob("*")
                      if path.is_file() and not path.is_relative_to(index))

    @cached_property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files())

    def cache_size(self, share: float) -> int:
        return round(self.size * share)


@dataclass(frozen=True)
class Workbench:
    programs: Programs
    data: Path  # May outlive the run.
    scratch: Path  # Never does, so that each binary builds its own indexes.
    scale: float
    rounds: int
    delays_ms: Sequence[int]
    shuffler: random.Random = field(default_factory=lambda: random.Random(0))

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def shards(self, size: int, count: int = SAMPLES, per_shard: int = SHARD_SAMPLES) -> Dataset:
        return self.dataset(Layout(self.scaled(count), size, per_shard))

    def dataset(self, layout: Layout) -> Dataset:
        return Dataset(layout, generate_once(self.data / layout.label, layout.generate))

    def loose(self, size: int, count: int = SAMPLES) -> Dataset:
        return self.shards(size, count, per_shard=0)

    def mount(self, dataset: Dataset, *options: str) -> AbstractContextManager[Mount]:
        index = self.scratch / dataset.layout.label
        return mounted(self.programs.batchfs, dataset.folder, index, *options)

    def index_command(self, dataset: Dataset, index: Path) -> list[str | Path]:
        return [self.programs.batchfs, "index", dataset.folder, "-o", f"index={index}"]

    def index_seconds(self, dataset: Dataset) -> float:
        with temporary_folder(self.scratch) as fresh:
            return seconds_to_run(self.index_command(dataset, fresh))

    def shuffled(self, dataset: Dataset, reads: int) -> list[bytes]:
        """The paths for `reads` reads, before scaling. None repeats until all have been read."""
        population = range(dataset.layout.count)
        wanted = self.scaled(reads)
        ids: list[int] = []
        while len(ids) < wanted:
            ids += self.shuffler.sample(population, min(wanted - len(ids), len(population)))
        return dataset.layout.paths(ids)

    def rate(self, mode: Mode, root: Path, dataset: Dataset, reads: int,
             readers: int = 1) -> float:
        """Samples a second in a new shuffle of the dataset, as it shows under `root`."""
        return self.read(mode, root, dataset, reads, readers).rate

    def read(self, mode: Mode, root: Path, dataset: Dataset, reads: int,
             readers: int = 1) -> Reading:
        return timed_read(self.programs.reader, mode, root, self.shuffled(dataset, reads),
                          sample_size=dataset.layout.size, readers=readers)

    def interleave(self, *turns: Callable[[], Result], warm_up: bool = True) -> list[list[Result]]:
        """Each turn's results, one a round. Odd rounds run backwards, so no turn always leads."""
        if warm_up:
            for turn in turns:
                turn()
        results: list[list[Result]] = [[] for _ in turns]
        order = list(zip(turns, results))
        for _ in range(self.rounds):
            for turn, series in order:
                series.append(turn())
            order.reverse()
        return results


def seconds_to_run(*commands: Sequence[str | Path]) -> float:
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start
