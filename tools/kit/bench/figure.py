"""A measured figure, its target, and the table that shows them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from kit.table import markdown, number

RATE = "samples/s"


@dataclass(frozen=True)
class AtLeast:
    bound: float

    def met_by(self, value: float) -> bool:
        return value >= self.bound

    def __str__(self) -> str:
        return f">= {number(self.bound)}"


@dataclass(frozen=True)
class AtMost:
    bound: float

    def met_by(self, value: float) -> bool:
        return value <= self.bound

    def __str__(self) -> str:
        return f"<= {number(self.bound)}"


@dataclass(frozen=True)
class Figure:
    """One value for each round. The target bounds the median ratio to the baseline, if any."""

    title: str
    unit: str
    values: Sequence[float]
    baseline: Sequence[float] = ()
    target: AtLeast | AtMost | None = None

    @property
    def ratios(self) -> list[float]:
        # Within a round, so that a slow spell of the machine slows both sides.
        return [value / base for value, base in zip(self.values, self.baseline)]


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    ranked = sorted(values)
    return ranked[math.ceil(len(ranked) * percent / 100) - 1]


def render(figures: Sequence[Figure]) -> str:
    header = ["figure", "unit", "batchfs", "baseline", "ratio", "target", "result"]
    return markdown(header, [_row(figure) for figure in figures])


def _row(figure: Figure) -> list[str]:
    measures = [_summary(series) for series in (figure.values, figure.baseline, figure.ratios)]
    return [figure.title, figure.unit, *measures, *_verdict(figure)]


def _verdict(figure: Figure) -> tuple[str, str]:
    if figure.target is None:
        return "", ""
    met = figure.target.met_by(median(figure.ratios or figure.values))
    return f"{figure.target}{'x' if figure.baseline else ''}", "met" if met else "missed"


def _summary(series: Sequence[float]) -> str:
    if len(series) <= 1:
        return "".join(map(number, series))
    return f"{number(median(series))} ({number(min(series))}-{number(max(series))})"
