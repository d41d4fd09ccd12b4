"""The goals, and how the results stand against them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from kit.bench.matrix.grid import (BATCH_PATHS, CELLS, CONTENDERS, GROWTH, LIMITS, RIVALS, Cell,
                                   Role, having)
from kit.bench.matrix.results import Results
from kit.bench.workbench import KIB


@dataclass(frozen=True)
class Goal:
    """In each cell, the fastest of `ours` is to reach `bound` times each of `rivals`."""

    title: str
    bound: float
    cells: Sequence[Cell]
    ours: Sequence[str]
    rivals: Sequence[str]


EVERY_RIVAL = Goal("best batchfs path against every rival, in every cell", 1, CELLS, BATCH_PATHS,
                   RIVALS)
GOALS = [
    Goal("warm stream against the FUSE limit, 10 KiB and up", 0.85,
         [cell for cell in CELLS if cell.state == "warm" and cell.size >= 10 * KIB],
         ["stream"], LIMITS),
    Goal("cold stream against fio", 0.85, [cell for cell in CELLS if cell.state == "cold"],
         ["stream"], LIMITS),
    Goal("10 KiB stream against first per-file reads through the mount", 30,
         [cell for cell in CELLS if cell.state == "warm" and cell.size == 10 * KIB],
         ["stream"], ["first"]),
    EVERY_RIVAL,
    Goal("10 KiB and below, against loose files and the other FUSE file systems", 4,
         [cell for cell in CELLS if cell.size <= 10 * KIB], BATCH_PATHS, having(Role.FILE_SYSTEM)),
    Goal("batch rate with 10 million samples indexed against 100,000", 0.7, [GROWTH],
         ["large-index"], ["small-index"]),
]


@dataclass(frozen=True)
class Match:
    cell: Cell
    ours: str
    rival: str
    ratio: float
    same_rounds: bool  # If not, the ratio is of two runs' medians.


@dataclass(frozen=True)
class Standing:
    goal: Goal
    matches: list[Match]  # Each measured cell's hardest.
    complete: bool  # Every rival was measured in every cell.

    @property
    def lost(self) -> list[Match]:
        return [match for match in self.matches if match.ratio < self.goal.bound]

    @property
    def verdict(self) -> str:
        if not self.matches:
            return "not measured"
        if self.lost:
            return "missed"
        return "met" if self.complete else "met where measured"


def standing(results: Results, goal: Goal) -> Standing:
    matches = [match for cell in goal.cells if (match := hardest_match(results, goal, cell))]
    complete = len(matches) == len(goal.cells) and all(
        (cell, rival) in results.series for cell in goal.cells for rival in goal.rivals
        if cell.state in CONTENDERS[rival].states)
    return Standing(goal, matches, complete)


def hardest_match(results: Results, goal: Goal, cell: Cell) -> Match | None:
    # Chosen once for the cell: the better of each round would make noise count for us.
    ours = results.fastest(cell, goal.ours)
    rivals = results.measured(cell, goal.rivals)
    if ours is None or not rivals:
        return None
    matches = [_match(results, cell, ours, rival) for rival in rivals]
    return min(matches, key=lambda match: match.ratio)


def beats_batchfs(results: Results, cell: Cell, name: str) -> bool:
    match = hardest_match(results, replace(EVERY_RIVAL, rivals=[name]), cell)
    return name in RIVALS and match is not None and match.ratio < 1


def _match(results: Results, cell: Cell, ours: str, rival: str) -> Match:
    # Within a round, so that a slow spell of the machine slows both sides.
    theirs = results.series[cell, rival]
    ratios = [turn.rate / theirs[label].rate
              for label, turn in results.series[cell, ours].items() if label in theirs]
    ratio = median(ratios) if ratios else results.rate(cell, ours) / results.rate(cell, rival)
    return Match(cell, ours, rival, ratio, bool(ratios))
