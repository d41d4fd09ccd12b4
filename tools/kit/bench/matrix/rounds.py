"""Measures the cells of one state and size, with the contenders taking turns in each round."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from kit.bench.disk import evict, warm
from kit.bench.matrix.driver import Setup, Take
from kit.bench.matrix.drivers import DRIVERS
from kit.bench.matrix.grid import CONTENDERS, STATES, Cell
from kit.bench.matrix.results import Results
from kit.bench.matrix.server import distant_server
from kit.bench.matrix.turns import TURNS
from kit.bench.workbench import Dataset, Workbench
from kit.command import progress, temporary_folder
from kit.programs import Missing
from kit.table import number


@dataclass(frozen=True)
class Schedule:
    contenders: Sequence[str]
    seconds: float

    def names_in(self, cells: Sequence[Cell]) -> list[str]:
        return [name for name in self.contenders if set(cells) & set(CONTENDERS[name].cells)]


def measure_row(bench: Workbench, schedule: Schedule, cells: Sequence[Cell],
                results: Results, after_cell: Callable[[], None]) -> None:
    state = cells[0].state
    datasets = {name: DRIVERS[name].form(bench, cells[0]) for name in schedule.names_in(cells)}
    with ExitStack() as stack:
        # A new link to a shard changes its stamp, so no index is kept for a later row.
        bench = replace(bench, scratch=stack.enter_context(temporary_folder(bench.scratch)))
        server = (stack.enter_context(distant_server(bench.scratch / "nginx", bench.data))
                  if STATES[state].remote else None)
        if state in ("warm", "spread", "second", "remote", "large"):
            _read_in_order(set(datasets.values()))
        takers: dict[str, Take] = {}
        for name, dataset in datasets.items():
            with _left_out_if_missing(name, takers):
                setup = Setup(bench, state, dataset, server, results.options)
                takers[name] = stack.enter_context(
                    TURNS[state](DRIVERS[name], setup, schedule.seconds))
        for cell in cells:
            for position in range(bench.rounds):
                _run_round(cell, position, takers, results)
            after_cell()


def _read_in_order(datasets: set[Dataset]) -> None:
    """Random reads leave smaller folios than reads in order do, so all shards start alike."""
    for dataset in datasets:
        if dataset.layout.per_shard:
            evict(dataset.folder)
            warm(dataset.folder)


def _run_round(cell: Cell, position: int, takers: dict[str, Take], results: Results) -> None:
    label, start = uuid.uuid4().hex[:12], time.monotonic()
    names = [name for name in takers if cell in CONTENDERS[name].cells]
    rates = {}
    # Odd rounds run backwards, so no contender always leads.
    for name in names[::-1] if position % 2 else names:
        with _left_out_if_missing(name, takers):
            turn = takers[name](cell.clients, position)
            results.series.setdefault((cell, name), {})[label] = turn
            shown = turn.figures.get("accelerators", turn.figures.get("accuracy", turn.rate))
            rates[name] = f"{name} {number(shown)}"
    if rates:
        progress(f"{cell}: " + "; ".join(rates[name] for name in names if name in rates)
                 + f" ({time.monotonic() - start:.1f} s)")


@contextmanager
def _left_out_if_missing(name: str, takers: dict[str, Take]) -> Iterator[None]:
    try:
        yield
    except Missing as missing:
        progress(f"{name}: left out, as {missing}")
        takers.pop(name, None)
