"""The matrix's part of the command line: which cells to measure, and where the results go."""

import argparse
import importlib
import itertools
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from kit.bench import machine
from kit.bench.matrix import pages, tables
from kit.bench.matrix.grid import CELLS, CLIENTS, CONTENDERS, SIZES, STATES, Cell
from kit.bench.matrix.results import Results, load
from kit.bench.matrix.rounds import Schedule, measure_row
from kit.bench.workbench import Workbench
from kit.command import Failure, progress
from kit.programs import REPOSITORY

DEFAULT_RESULTS = REPOSITORY / "build/bench/results.json"
TURN_SECONDS = 0.25
FILTERS = {"sizes": list(SIZES), "states": list(STATES),
           "clients": list(map(str, CLIENTS)), "contenders": list(CONTENDERS)}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the matrix")
    for name, choices in FILTERS.items():
        group.add_argument(f"--{name}", type=_some_of(choices), metavar="A,B",
                           help=f"only some of: {', '.join(choices)}")
    group.add_argument("--seconds", type=float,
                       help=f"a local turn's length (default: {TURN_SECONDS})")
    group.add_argument("-o", dest="options", action="append", metavar="OPTION",
                       help="an option for batchfs's mounts; may repeat")
    group.add_argument("--results", type=Path, metavar="FILE",
                       help="add the raw results to this JSON file "
                            f"(default: replace {DEFAULT_RESULTS.relative_to(REPOSITORY)})")
    group.add_argument("--render", type=Path, action="append", metavar="FILE",
                       help="measure nothing: show these results, and draw their chart beside "
                            "them; may repeat, and a later file's figures win")
    group.add_argument("--docs", type=Path, nargs="?", const=REPOSITORY, metavar="CHECKOUT",
                       help="with --render, put the tables and the chart in the README and docs/")


def _some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for word in text.split(","):
            if word not in choices:
                raise argparse.ArgumentTypeError(f"no {word!r}; choose from {', '.join(choices)}")
        return text.split(",")

    return parse


def check_options(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    measuring = [*FILTERS, "seconds", "options", "results"]
    given = any(getattr(arguments, name) is not None for name in measuring)
    if arguments.sections and (given or arguments.render):
        parser.error("the matrix's options do not go with sections")
    if arguments.render and given:
        parser.error("--render measures nothing, and takes no option but --docs")
    if arguments.docs and not arguments.render:
        parser.error("--docs needs --render")
    if arguments.seconds is not None and not 0 < arguments.seconds < math.inf:
        parser.error("--seconds must be above 0")


def _chosen_cells(arguments: argparse.Namespace) -> list[Cell]:
    """A state that has one cell is measured whenever it is named."""
    def is_chosen(cell: Cell) -> bool:
        if arguments.states and cell.state not in arguments.states:
            return False
        return bool(arguments.states and cell.is_whole_state) or (
            (not arguments.sizes or cell.size in map(SIZES.get, arguments.sizes))
            and (not arguments.clients or str(cell.clients) in arguments.clients))

    return list(filter(is_chosen, CELLS))


def measure(bench: Workbench, arguments: argparse.Namespace) -> None:
    schedule = Schedule([name for name in CONTENDERS if name in (arguments.contenders or [name])],
                        arguments.seconds or TURN_SECONDS)
    fresh = Results(machine.describe(bench.data), bench.scale, arguments.options or [])
    whole = not any(getattr(arguments, name) for name in FILTERS)
    path = arguments.results or DEFAULT_RESULTS
    path.parent.mkdir(parents=True, exist_ok=True)
    kept = load(path) if arguments.results and path.exists() else fresh
    kept.merge(fresh)  # Results that cannot be merged are refused before any time is spent.

    def save() -> None:
        kept.merge(fresh)
        kept.save(path)

    took: dict[str, float] = {}
    try:
        for (state, _), row in itertools.groupby(_chosen_cells(arguments),
                                                 lambda cell: (cell.state, cell.size)):
            cells, start = list(row), time.monotonic()
            if schedule.names_in(cells):
                measure_row(bench, schedule, cells, fresh, save)
                took[state] = took.get(state, 0) + time.monotonic() - start
    finally:
        # A late failure or Ctrl-C should not cost the turns that are done.
        if fresh.series:
            save()
            _show(fresh, whole)
            progress("seconds, with generating the data: " + ", ".join(
                f"{state} {seconds:.0f}" for state, seconds in took.items()))
            progress(f"results: {path}")
    if not fresh.series:
        raise Failure("nothing was measured: no such contender can take part in those cells")
    if whole:
        _draw(fresh, path.with_suffix(".svg"))


def render(arguments: argparse.Namespace) -> None:
    results, *later = map(load, arguments.render)
    for newer in later:
        results.merge(newer)
    if not results.series:
        raise Failure(f"{arguments.render[0]}: holds no turns")
    _show(results, True)
    if arguments.docs:
        pages.rewrite(arguments.docs, results)
    _draw(results, arguments.docs / pages.CHART if arguments.docs
          else arguments.render[0].with_suffix(".svg"))


def _show(results: Results, every_goal: bool) -> None:
    parts = [tables.full(results),
             *(tables.other_figures(name, results) for name in tables.FIGURE_TABLES),
             tables.goal_cells(results), tables.goals(results) if every_goal else "",
             tables.conditions(results)]
    print(*filter(None, parts), sep="\n\n")


def _draw(results: Results, path: Path) -> None:
    try:
        chart = importlib.import_module("kit.bench.matrix.chart")  # Slow to load.
    except ModuleNotFoundError as error:
        raise Failure(f"no chart without {error.name}: run tools/install-deps bench") from error
    chart.draw(results, path)
    progress(f"chart: {path}")
