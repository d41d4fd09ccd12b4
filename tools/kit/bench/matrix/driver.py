"""What a contender is given, and what it gives back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from kit.bench.matrix.forms import Published
from kit.bench.matrix.grid import Cell
from kit.bench.matrix.results import Turn
from kit.bench.matrix.server import Server
from kit.bench.workbench import Dataset, Workbench
from kit.command import temporary_folder
from kit.mount import Mount, mounted
from kit.route import loopback_environment


@dataclass(frozen=True)
class Setup:
    bench: Workbench
    state: str
    dataset: Dataset
    server: Server | None  # Has every dataset under its folder's name.
    options: Sequence[str]  # For batchfs's mounts.
    launcher: Sequence[str] = ()  # Goes in front of the command line of each client and daemon.

    @property
    def url(self) -> str:
        assert self.server
        return f"{self.server.url}/{self.dataset.folder.name}"

    @contextmanager
    def mount(self, *options: str) -> Iterator[Mount]:
        """A remote dataset is mounted as on a new machine, with no index and an empty cache."""
        batchfs, scratch = self.bench.programs.batchfs, self.bench.scratch
        if not isinstance(self.dataset, Published):
            with mounted(batchfs, self.dataset.folder, scratch / "index", *options, *self.options,
                         launcher=self.launcher) as mount:
                yield mount
            return
        with temporary_folder(scratch) as own, mounted(
            batchfs, f"{self.url}/", own / "index", f"cache={own / 'cache'}", *options,
            *self.options, environment=loopback_environment(), launcher=self.launcher
        ) as mount:
            yield mount


@dataclass(frozen=True)
class Workload:
    ids: Sequence[int]
    clients: int
    seconds: float
    again: bool = False
    seed: int = 0  # For contenders that choose their own order.
    memory: int = 0  # This much is touched and freed just before the clock starts.
    fed_seconds: float = 0  # If not 0, each client feeds an emulated accelerator for this long.

    @property
    def passes(self) -> str:
        return "again" if self.again else "once"


Read = Callable[[Workload], Turn]
Take = Callable[[int, int], Turn]  # One turn, given the number of clients and that of the round.


@dataclass(frozen=True)
class Driver:
    form: Callable[[Workbench, Cell], Dataset]
    open: Callable[[Setup], AbstractContextManager[Read]]
    most_samples: int | None = None
    own_order: bool = False  # It takes no list of samples.
    steady: bool = False  # Its rate does not grow as a first epoch goes on.

    def draw(self, setup: Setup, most: int | None = None) -> Sequence[int]:
        """Shuffled samples for a turn."""
        everything = range(setup.dataset.layout.count)
        count = min(len(everything), most or self.most_samples or len(everything))
        if self.own_order:
            return everything[:count]
        return setup.bench.shuffler.sample(everything, count)
