"""Measures the cells of one state and size, with the contenders taking turns in each round."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kit.bench.disk import evict, warm
from kit.bench.matrix import forms
from kit.bench.matrix.drivers import DRIVERS, Setup
from kit.bench.matrix.grid import CONTENDERS, Cell
from kit.bench.matrix.results import Results
from kit.bench.matrix.turns import TURNS, Take
from kit.bench.store import serving
from kit.bench.workbench import Dataset, Workbench
from kit.command import progress
from kit.programs import Missing
from kit.route import Route, proxied
from kit.table import number

DELAY_MS = 20


@dataclass(frozen=True)
class Schedule:
    contenders: Sequence[str]
    slow_rounds: int
    seconds: float


def measure_row(bench: Workbench, schedule: Schedule, cells: Sequence[Cell],
                results: Results, after_round: Callable[[], None]) -> None:
    state, size = cells[0].state, cells[0].size
    datasets = {name: DRIVERS[name].form(bench, size) for name in schedule.contenders
                if state in CONTENDERS[name].states}
    if not datasets:
        return
    with ExitStack() as stack:
        route = _prepare(stack, bench, state, set(datasets.values()))
        takers: dict[str, Take] = {}
        for name, dataset in datasets.items():
            with _left_out_if_missing(name, takers):
                setup = Setup(bench, dataset, route, results.options)
                takers[name] = stack.enter_context(
                    TURNS[state](DRIVERS[name], setup, schedule.seconds))
        for cell in cells:
            for position in range(bench.rounds):
                # Odd rounds run backwards, so no contender always leads.
                names = [name for name in takers
                         if position < schedule.slow_rounds or not CONTENDERS[name].slow]
                _run_round(cell, names[::-1] if position % 2 else names, takers, results)
                after_round()


def _prepare(stack: ExitStack, bench: Workbench, state: str,
             datasets: set[Dataset]) -> Route | None:
    if state == "remote":
        plain = stack.enter_context(serving(bench, *datasets))
        return stack.enter_context(proxied(bench.programs, plain.s3, DELAY_MS))
    for dataset in datasets:
        if state == "warm" and not forms.is_loose(dataset):
            # Random reads leave smaller folios than reads in order do, so all start alike.
            evict(dataset.folder)
            warm(dataset.folder)
    return None


def _run_round(cell: Cell, names: Sequence[str], takers: dict[str, Take],
               results: Results) -> None:
    label = uuid.uuid4().hex[:12]
    rates = {}
    for name in names:
        with _left_out_if_missing(name, takers):
            turn = takers[name](cell.clients)
            results.series.setdefault((cell, name), {})[label] = turn
            rates[name] = f"{name} {number(turn.rate)}"
    if rates:
        progress(f"{cell}: " + "; ".join(rates[name] for name in CONTENDERS if name in rates))


@contextmanager
def _left_out_if_missing(name: str, takers: dict[str, Take]) -> Iterator[None]:
    try:
        yield
    except Missing as missing:
        progress(f"{name}: left out, as {missing}")
        takers.pop(name, None)
