"""The results as Markdown."""

import math
from statistics import median

from kit.bench.figure import percentile
from kit.bench.matrix.goals import EVERY_RIVAL, GOALS, Match, beats_batchfs, hardest_match, standing
from kit.bench.matrix.grid import (CELLS, CLIENTS, CONTENDERS, GROWTH, SIZES, STATES, Cell,
                                   clients_label, size_label)
from kit.bench.matrix.results import Results, Rounds
from kit.table import markdown

ENOUGH_BATCHES = 100
ROWS = list(dict.fromkeys((cell.state, cell.size) for cell in [*CELLS, GROWTH]))


def figure(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def full(results: Results) -> str:
    counts = sorted({cell.clients for cell, _ in results.series})
    header = ["state", "size", "contender"]
    for clients in counts:
        header += [f"{clients_label(clients)}: samples/s", "P99 ms", "CPU µs"]
    rows = []
    for state, size in ROWS:
        cells = [Cell(state, size, clients) for clients in counts]
        for name, contender in CONTENDERS.items():
            if any((cell, name) in results.series for cell in cells):
                rows.append([state, size_label(size), contender.label,
                             *(text for cell in cells for text in _figures(results, cell, name))])
    return (f"{markdown(header, rows)}\n\n"
            "Rates and CPU time for a sample are medians of the rounds. A rate in bold is a "
            f"rival's that beats batchfs. A P99 from under {ENOUGH_BATCHES} batches is the slowest "
            f"of them, and their number follows it. {conditions(results)}")


def _figures(results: Results, cell: Cell, name: str) -> list[str]:
    rounds = results.series.get((cell, name))
    if not rounds:
        return ["", "", ""]
    rate = figure(results.rate(cell, name))
    cpu = median(turn.cpu_seconds / turn.samples for turn in rounds.values())
    return [f"**{rate}**" if beats_batchfs(results, cell, name) else rate, _p99(rounds),
            figure(cpu * 1e6)]


def _p99(rounds: Rounds) -> str:
    batches = [each for turn in rounds.values() for each in turn.batch_us]
    if not batches:
        return ""
    few = f" ({len(batches)})" if len(batches) < ENOUGH_BATCHES else ""
    return figure(percentile(batches, 99) / 1000) + few


def conditions(results: Results) -> str:
    counts = sorted({len(rounds) for rounds in results.series.values()})
    rounds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
    scale = f" Scale: {results.scale:g}." if results.scale != 1 else ""
    options = f" Mount options: {','.join(results.options)}." if results.options else ""
    return f"Rounds: {rounds}.{scale}{options} Machine: {results.machine}."


def compact(results: Results) -> str:
    """batchfs's rate in each cell, and its ratio to the best rival."""
    rows = [[state, size_label(size), *(_brief(results, Cell(state, size, clients))
                                        for clients in CLIENTS)]
            for state, size in ROWS if state != GROWTH.state]
    return (markdown(["state", "size", *map(clients_label, CLIENTS)], rows)
            + f"\n\n{conditions(results)}")


def headline(results: Results) -> str:
    """The same for a small and a large size, with the most clients."""
    sizes, clients = [SIZES["10K"], SIZES["1M"]], max(CLIENTS)
    rows = [[state, *(_brief(results, Cell(state, size, clients)) for size in sizes)]
            for state in STATES]
    header = ["state", *(f"{size_label(size)}, {clients_label(clients)}" for size in sizes)]
    return f"{markdown(header, rows)}\n\n{conditions(results)}"


def _brief(results: Results, cell: Cell) -> str:
    match = hardest_match(results, EVERY_RIVAL, cell)
    if match is None:
        return ""
    against = f"{_ratio(match.ratio)} {CONTENDERS[match.rival].label}"
    rate = figure(results.rate(cell, match.ours))
    return f"{rate} (**{against}**)" if match.ratio < 1 else f"{rate} ({against})"


def goals(results: Results) -> str:
    standings = [standing(results, goal) for goal in GOALS]
    rows, losses = [], []
    for position, each in enumerate(standings, 1):
        figures = ["", "", ""]
        if each.matches:
            figures = [_ratio(median(match.ratio for match in each.matches)),
                       _described(min(each.matches, key=lambda match: match.ratio)),
                       f"{len(each.lost)} of {len(each.matches)}"]
        rows.append([f"{position}. {each.goal.title}", f"{each.goal.bound:g}x", *figures,
                     each.verdict])
        if each.lost:
            losses.append(f"- Goal {position} is missed in: "
                          f"{'; '.join(map(_described, each.lost))}.")
    header = ["goal", "at least", "median cell", "worst cell", "cells lost", "result"]
    apart = sum(not match.same_rounds for each in standings for match in each.matches)
    note = f"{apart} of these ratios compare separate runs, and so not within a round."
    parts = [markdown(header, rows), "\n".join(losses), note if apart else ""]
    return "\n\n".join(filter(None, parts))


def _described(match: Match) -> str:
    return f"{match.cell}, {_ratio(match.ratio)} ({CONTENDERS[match.rival].label})"


def _ratio(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its goal."""
    places = 2 if ratio < 10 else 1 if ratio < 100 else 0
    return f"{math.floor(ratio * 10**places + 1e-9) / 10**places:.{places}f}x"
