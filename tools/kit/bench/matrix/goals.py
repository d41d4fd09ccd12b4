"""The goals, and how the results stand against them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from statistics import median

from kit.bench.figure import AtLeast, AtMost
from kit.bench.matrix import measures
from kit.bench.matrix.grid import BATCH_PATHS, LATENCY_CELL, MAIN_STATES, RIVALS, Cell, cells_of
from kit.bench.matrix.measures import Measure
from kit.bench.matrix.results import Results
from kit.bench.workbench import KIB, MIB

NEARLY_EVERY_ROUND = Fraction(4, 5)
POINTS = " points"  # A goal in this unit bounds the difference from its rival, not the ratio.


@dataclass(frozen=True)
class Goal:
    """In each cell, the fastest of `ours` is to meet `target` beside each of `rivals`.
    With no rivals, the target bounds the measure itself."""

    title: str
    target: AtLeast | AtMost
    cells: Sequence[Cell]
    ours: Sequence[str]
    rivals: Sequence[str] = ()
    measure: Measure = measures.RATE
    unit: str = "x"


_FIO = ["fio-direct", "fio-buffered"]
_LARGE = cells_of("large")
GOALS = [
    Goal("cold stream against fio", AtLeast(0.85), cells_of("cold"), ["stream"], _FIO),
    Goal("one cold client at 100 KiB against 32 threads on loose files", AtLeast(1),
         [Cell("cold", 100 * KIB, 1)], BATCH_PATHS, ["loose-32"]),
    Goal("remote first epoch against a bare download", AtLeast(0.8), cells_of("remote"),
         BATCH_PATHS, ["download"]),
    Goal("remote first epoch against WebDataset", AtLeast(1.2), cells_of("remote"), BATCH_PATHS,
         ["webdataset"]),
    Goal("remote first epoch at 1 MiB against one GET a sample", AtLeast(1),
         cells_of("remote", sizes=[MIB]), BATCH_PATHS, ["gets"]),
    Goal("remote loose objects against one GET a sample", AtLeast(1), cells_of("objects"),
         BATCH_PATHS, ["gets"]),
    Goal("P99 of a batch in a remote first epoch against WebDataset's", AtMost(1), [LATENCY_CELL],
         BATCH_PATHS, ["webdataset"], measures.P99),
    Goal("second epoch from the disk tier against local shards", AtLeast(0.85), cells_of("second"),
         ["disk-tier"], ["local-shards"]),
    Goal("warm stream against the FUSE limit, 10 KiB and up", AtLeast(0.75),
         cells_of("warm", sizes=[10 * KIB, 100 * KIB, MIB]), ["stream"], ["fuse", "fuse-polling"]),
    Goal("warm direct reads against the offset table", AtLeast(1), cells_of("warm"), ["direct"],
         ["table"]),
    Goal("1 KiB samples over 1,000 shards against 10", AtLeast(0.7), cells_of("spread"),
         ["many-shards"], ["few-shards"]),
    Goal("bytes fetched for a `dir=` of 2%, in every shard, against those read", AtMost(1.3),
         cells_of("subset"), ["one-class"], measure=measures.FETCHED_FOR_SAMPLES),
    Goal("bytes fetched for a `dir=` of 2%, in one shard, against those read", AtMost(1.3),
         cells_of("subset"), ["one-shard"], measure=measures.FETCHED_FOR_SAMPLES),
    Goal("window: bytes fetched by one node or by 8, against the dataset", AtMost(1.1),
         cells_of("large", "nodes"), ["window"], measure=measures.FETCHED),
    Goal("window: requests for each 200 KiB", AtMost(1), cells_of("large", "nodes"), ["window"],
         measure=measures.REQUESTS, unit=""),
    Goal("window: stream against a bare download", AtLeast(0.8), _LARGE, ["window"], ["download"]),
    Goal("window: WebDataset on epoch shards against the plain shards", AtLeast(1), _LARGE,
         ["window-webdataset"], ["webdataset"]),
    Goal("window: `EpochSampler` against WebDataset, 10 KiB", AtLeast(3),
         cells_of("large", sizes=[10 * KIB]), ["sampler"], ["webdataset"]),
    Goal("window: `EpochSampler` against WebDataset, 100 KiB and up", AtLeast(1.5),
         cells_of("large", sizes=[100 * KIB, MIB]), ["sampler"], ["webdataset"]),
    Goal("window: cold local shards against fio's sequential read", AtLeast(0.8),
         cells_of("sequential"), ["window"], _FIO),
    Goal("window: accuracy less that of the exact shuffle", AtLeast(-1), cells_of("accuracy"),
         ["train-window"], ["train-exact"], measures.ACCURACY, POINTS),
    Goal("window: time to open an epoch of 10 million samples against 1 million", AtMost(2),
         cells_of("open"), ["open-10m"], ["open-1m"], measures.MILLISECONDS),
    Goal("window: memory to open an epoch of 10 million samples against 1 million", AtMost(2),
         cells_of("open"), ["open-10m"], ["open-1m"], measures.MEMORY),
]
# What the summaries show.
EVERY_RIVAL = Goal("batchfs against every rival", AtLeast(1), cells_of(*MAIN_STATES), BATCH_PATHS,
                   RIVALS)


class Outcome(IntEnum):
    LOST = 0
    TIED = 1
    WON = 2


@dataclass(frozen=True)
class Match:
    goal: Goal
    cell: Cell
    ours: str
    rival: str | None
    values: Sequence[float]  # One for each round.
    same_rounds: bool  # If not, the rounds of two runs were paired in their order.

    @property
    def value(self) -> float:
        return median(self.values)

    @property
    def margin(self) -> float:
        """The lower, the worse."""
        return self.value if isinstance(self.goal.target, AtLeast) else -self.value

    @property
    def outcome(self) -> Outcome:
        needed = math.ceil(len(self.values) * NEARLY_EVERY_ROUND)
        met = sum(map(self.goal.target.met_by, self.values))
        if met >= needed:
            return Outcome.WON
        return Outcome.LOST if len(self.values) - met >= needed else Outcome.TIED


@dataclass(frozen=True)
class Standing:
    goal: Goal
    matches: list[Match]  # Each measured cell's hardest.
    complete: bool  # Every rival was measured in every cell.

    @property
    def verdict(self) -> str:
        if not self.matches:
            return "not measured"
        met = "met" if self.complete else "met where measured"
        return {Outcome.LOST: "missed", Outcome.TIED: "tied", Outcome.WON: met}[
            worst(self.matches).outcome]


def worst(matches: Sequence[Match]) -> Match:
    return min(matches, key=lambda match: (match.outcome, match.margin))


def standing(results: Results, goal: Goal) -> Standing:
    matches = [match for cell in goal.cells if (match := hardest_match(results, goal, cell))]
    complete = len(matches) == len(goal.cells) and all(
        (cell, rival) in results.series for cell in goal.cells for rival in goal.rivals)
    return Standing(goal, matches, complete)


def hardest_match(results: Results, goal: Goal, cell: Cell) -> Match | None:
    # Chosen once for the cell: the better of each round would make noise count for us.
    ours = results.fastest(cell, goal.ours)
    if ours is None:
        return None
    if not goal.rivals:
        values = [goal.measure.of(cell, turn) for turn in results.series[cell, ours].values()]
        return Match(goal, cell, ours, None, values, True)
    matches = [_match(results, goal, cell, ours, rival)
               for rival in results.measured(cell, goal.rivals)]
    return worst(matches) if matches else None


def beats_batchfs(results: Results, cell: Cell, name: str) -> bool:
    match = hardest_match(results, replace(EVERY_RIVAL, rivals=[name]), cell)
    return name in RIVALS and match is not None and match.outcome == Outcome.LOST


def _match(results: Results, goal: Goal, cell: Cell, ours: str, rival: str) -> Match:
    # Within a round, so that a slow spell of the machine slows both sides.
    own, theirs = ({label: goal.measure.of(cell, turn)
                    for label, turn in results.series[cell, name].items()}
                   for name in (ours, rival))
    pairs = [(value, theirs[label]) for label, value in own.items() if label in theirs]
    values = [value - other if goal.unit == POINTS else value / other
              for value, other in pairs or list(zip(own.values(), theirs.values()))]
    return Match(goal, cell, ours, rival, values, bool(pairs))
