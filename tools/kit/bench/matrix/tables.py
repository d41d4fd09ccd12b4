"""The results as Markdown."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from kit.bench.figure import AtLeast, percentile
from kit.bench.matrix import measures
from kit.bench.matrix.goals import (EVERY_RIVAL, GOALS, Goal, Match, Outcome, beats_batchfs,
                                    hardest_match, standing, worst)
from kit.bench.matrix.grid import (BATCH_PATHS, CLIENTS, CONTENDERS, FED_STATES, MAIN_STATES, SIZES,
                                   STATES, Cell, cells_of, clients_label, size_label)
from kit.bench.matrix.measures import Measure
from kit.bench.matrix.results import Results, Rounds
from kit.table import markdown

ENOUGH_BATCHES = 100
RATE_STATES = [*MAIN_STATES, "sequential", "objects", "second", "spread"]
HEADLINE_ROWS = [("warm", "warm", BATCH_PATHS), ("cold", "cold", BATCH_PATHS),
                 ("remote", "remote", BATCH_PATHS),
                 ("larger than the cache, with a window", "large", ["window"]),
                 ("larger than the cache, exact shuffle", "large", ["exact"])]
# The figures that are not rates: each table's states and measures.
FIGURE_TABLES = {
    "traffic": (["large", "nodes", "subset"], [measures.FETCHED, measures.REQUESTS]),
    "opening": (["open"], [measures.MILLISECONDS, measures.MEMORY]),
    "accuracy": (["accuracy"], [measures.ACCURACY, measures.CLASSES]),
    "accelerators": (FED_STATES, [measures.ACCELERATORS, measures.FOR_EACH_CORE, measures.CPU]),
}


def figure(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def full(results: Results) -> str:
    counts = sorted({cell.clients for cell, _ in results.series if cell.state in RATE_STATES})
    if not counts:
        return ""
    header = ["state", "size", "contender"]
    for clients in counts:
        header += [f"{clients_label(clients)}: samples/s", "P99 ms", "CPU µs"]
    rows = []
    for state, size in _rows(RATE_STATES):
        cells = [Cell(state, size, clients) for clients in counts]
        for name, contender in CONTENDERS.items():
            if any((cell, name) in results.series for cell in cells):
                rows.append([state, size_label(size), contender.label,
                             *(text for cell in cells for text in _figures(results, cell, name))])
    return (f"{markdown(header, rows)}\n\n"
            "Rates and CPU time for a sample are medians of the rounds. A rate in bold is a "
            f"rival's that beats batchfs. A P99 from under {ENOUGH_BATCHES} batches is the slowest "
            "of them, and their number follows it.")


def _rows(states: Sequence[str]) -> list[tuple[str, int]]:
    return [(state, size) for state in states for size in STATES[state].sizes]


def _figures(results: Results, cell: Cell, name: str) -> list[str]:
    rounds = results.series.get((cell, name))
    if not rounds:
        return ["", "", ""]
    rate = figure(results.rate(cell, name))
    cpu = median(measures.CPU.of(cell, turn) for turn in rounds.values())
    return [f"**{rate}**" if beats_batchfs(results, cell, name) else rate, _p99(rounds),
            figure(cpu)]


def _p99(rounds: Rounds) -> str:
    batches = [each for turn in rounds.values() for each in turn.batch_us]
    if not batches:
        return ""
    few = f" ({len(batches)})" if len(batches) < ENOUGH_BATCHES else ""
    return figure(percentile(batches, 99) / 1000) + few


def other_figures(table: str, results: Results) -> str:
    states, shown = FIGURE_TABLES[table]
    rows = [[str(cell), CONTENDERS[name].label,
             *(_spread(results, cell, name, measure) for measure in shown)]
            for cell in cells_of(*states) for name in results.measured(cell, CONTENDERS)]
    header = ["cell", "contender", *(measure.label for measure in shown)]
    return markdown(header, rows) if rows else ""


def _spread(results: Results, cell: Cell, name: str, measure: Measure) -> str:
    values = [measure.of(cell, turn) for turn in results.series[cell, name].values()]
    return f"{figure(median(values))} ({figure(min(values))} to {figure(max(values))})"


def conditions(results: Results) -> str:
    counts = sorted({len(rounds) for rounds in results.series.values()})
    rounds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    scale = f" Scale: {results.scale:g}." if results.scale != 1 else ""
    options = f" Mount options: {','.join(results.options)}." if results.options else ""
    return f"Rounds: {rounds}.{scale}{options} Machine: {results.machine}."


def compact(results: Results) -> str:
    """batchfs's rate in each cell, and its ratio to the hardest rival."""
    rows = [[state, size_label(size), *(_brief(results, Cell(state, size, clients), BATCH_PATHS)
                                        for clients in CLIENTS)]
            for state, size in _rows(MAIN_STATES)]
    return (markdown(["state", "size", *map(clients_label, CLIENTS)], rows)
            + f"\n\n{conditions(results)}")


def headline(results: Results) -> str:
    """The same from 10 KiB up, with each state's most clients."""
    sizes = [SIZES[name] for name in ("10K", "100K", "1M")]
    rows = []
    for title, state, ours in HEADLINE_ROWS:
        clients = max(STATES[state].clients)
        rows.append([title, str(clients),
                     *(_brief(results, Cell(state, size, clients), ours) for size in sizes)])
    header = ["state", "clients", *map(size_label, sizes)]
    return f"{markdown(header, rows)}\n\n{conditions(results)}"


def _brief(results: Results, cell: Cell, ours: Sequence[str]) -> str:
    match = hardest_match(results, replace(EVERY_RIVAL, ours=ours), cell)
    if match is None:
        return ""
    return (f"{figure(results.rate(cell, match.ours))}, {_outcome(match)}: "
            f"{_with_spread(match)} {_rival(match)}")


def goals(results: Results) -> str:
    """A row for every goal, measured or not."""
    standings = [standing(results, goal) for goal in GOALS]
    rows = []
    for position, each in enumerate(standings, 1):
        figures = ["", "", ""]
        if each.matches:
            outcomes = [match.outcome for match in each.matches]
            hardest = worst(each.matches)
            figures = [_rounded(each.goal, median(match.value for match in each.matches))
                       + each.goal.unit, f"{hardest.cell}: {_with_spread(hardest)}",
                       ", ".join(str(outcomes.count(outcome)) for outcome in reversed(Outcome))]
        rows.append([f"{position}. {each.goal.title}", _target(each.goal), *figures, each.verdict])
    header = ["goal", "target", "median cell", "worst cell", "cells won, tied, lost", "result"]
    apart = sum(not match.same_rounds for each in standings for match in each.matches)
    note = f"\n\n{apart} of these ratios compare separate runs, and so not within a round."
    return markdown(header, rows) + (note if apart else "")


def goal_cells(results: Results) -> str:
    """A row for every measured cell of every goal."""
    rows = [[str(position), str(match.cell), CONTENDERS[match.ours].label,
             _rival(match) or goal.measure.label, _with_spread(match), _target(goal),
             _outcome(match)]
            for position, goal in enumerate(GOALS, 1) for match in standing(results, goal).matches]
    header = ["goal", "cell", "contender", "against", "figure", "target", "result"]
    return markdown(header, rows) if rows else ""


def _target(goal: Goal) -> str:
    side = "least" if isinstance(goal.target, AtLeast) else "most"
    return f"at {side} {goal.target.bound:g}{goal.unit}"


def _rival(match: Match) -> str:
    return CONTENDERS[match.rival].label if match.rival else ""


def _outcome(match: Match) -> str:
    return "**lost**" if match.outcome == Outcome.LOST else match.outcome.name.lower()


def _with_spread(match: Match) -> str:
    middle, low, high = (_rounded(match.goal, value)
                         for value in (match.value, min(match.values), max(match.values)))
    return f"{middle}{match.goal.unit} ({low} to {high})"


def _rounded(goal: Goal, value: float) -> str:
    """Against batchfs, so that a miss never reads as its goal."""
    places = 2 if abs(value) < 10 else 1 if abs(value) < 100 else 0
    sign = 1 if isinstance(goal.target, AtLeast) else -1
    return f"{sign * math.floor(sign * value * 10**places + 1e-9) / 10**places:.{places}f}"
