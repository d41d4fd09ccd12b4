"""The matrix's part of the command line: which cells to measure, and where the results go."""

import argparse
import importlib
import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path

from kit.bench import machine
from kit.bench.matrix import pages, tables
from kit.bench.matrix.grid import CELLS, CLIENTS, CONTENDERS, GROWTH, SIZES, STATES, Cell
from kit.bench.matrix.results import Results, load
from kit.bench.matrix.rounds import Schedule, measure_row
from kit.bench.workbench import Workbench
from kit.command import Failure, progress
from kit.programs import REPOSITORY

DEFAULT_RESULTS = REPOSITORY / "build/bench/results.json"
TURN_SECONDS = 0.5
FILTERS = {"sizes": list(SIZES), "states": [*STATES, GROWTH.state],
           "clients": list(map(str, CLIENTS)), "contenders": list(CONTENDERS)}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the matrix")
    for name, choices in FILTERS.items():
        group.add_argument(f"--{name}", type=_some_of(choices), metavar="A,B",
                           help=f"only some of: {', '.join(choices)}")
    group.add_argument("--seconds", type=float,
                       help=f"a local turn's length (default: {TURN_SECONDS})")
    group.add_argument("--slow-rounds", type=int, metavar="N",
                       help="how many of the rounds the slow rivals join (default: 1)")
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
    measuring = [*FILTERS, "seconds", "slow_rounds", "options", "results"]
    given = any(getattr(arguments, name) is not None for name in measuring)
    if arguments.sections and (given or arguments.render):
        parser.error("the matrix's options do not go with sections")
    if arguments.render and given:
        parser.error("--render measures nothing, and takes no option but --docs")
    if arguments.docs and not arguments.render:
        parser.error("--docs needs --render")
    if any(value is not None and not 0 < value < math.inf
           for value in (arguments.seconds, arguments.slow_rounds)):
        parser.error("--seconds and --slow-rounds must be above 0")


def _chosen_cells(arguments: argparse.Namespace) -> list[Cell]:
    sizes, states, clients = (getattr(arguments, name) or FILTERS[name]
                              for name in ("sizes", "states", "clients"))
    cells = [cell for cell in CELLS if cell.state in states and str(cell.clients) in clients
             and cell.size in map(SIZES.get, sizes)]
    growth = GROWTH.state in states and (arguments.states or not (arguments.sizes
                                                                  or arguments.clients))
    return [*cells, GROWTH] if growth else cells


def measure(bench: Workbench, arguments: argparse.Namespace) -> None:
    schedule = Schedule([name for name in CONTENDERS if name in (arguments.contenders or [name])],
                        arguments.slow_rounds or 1, arguments.seconds or TURN_SECONDS)
    fresh = Results(machine.describe(bench.data), bench.scale, arguments.options or [])
    path = arguments.results or DEFAULT_RESULTS
    path.parent.mkdir(parents=True, exist_ok=True)
    kept = load(path) if arguments.results and path.exists() else fresh
    kept.merge(fresh)  # Results that cannot be merged are refused before any time is spent.

    def save() -> None:
        kept.merge(fresh)
        kept.save(path)

    try:
        for _, row in itertools.groupby(_chosen_cells(arguments),
                                        lambda cell: (cell.state, cell.size)):
            measure_row(bench, schedule, list(row), fresh, save)
    finally:
        # A late failure or Ctrl-C should not cost the turns that are done.
        if fresh.series:
            save()
            _show(fresh)
            progress(f"results: {path}")
    if not fresh.series:
        raise Failure("nothing was measured: no such contender can take part in those cells")
    if not any(getattr(arguments, name) for name in FILTERS):
        _draw(fresh, path.with_suffix(".svg"))


def render(arguments: argparse.Namespace) -> None:
    results, *later = map(load, arguments.render)
    for newer in later:
        results.merge(newer)
    if not results.series:
        raise Failure(f"{arguments.render[0]}: holds no turns")
    _show(results)
    if arguments.docs:
        pages.rewrite(arguments.docs, results)
    _draw(results, arguments.docs / pages.CHART if arguments.docs
          else arguments.render[0].with_suffix(".svg"))


def _show(results: Results) -> None:
    print(tables.full(results), tables.goals(results), sep="\n\n")


def _draw(results: Results, path: Path) -> None:
    try:
        chart = importlib.import_module("kit.bench.matrix.chart")  # Slow to load.
    except ModuleNotFoundError as error:
        raise Failure(f"no chart without {error.name}: run tools/install-deps bench") from error
    chart.draw(results, path)
    progress(f"chart: {path}")
