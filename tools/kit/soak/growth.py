"""Whether a daemon's memory and descriptors stay flat."""

import statistics
from dataclasses import dataclass, field

from kit.table import number

HEADER = ["", "peak of the second quarter", "median of the last quarter", "allowed"]


@dataclass
class Series:
    """The first quarter of a run is left for the tiers and pools to fill."""

    label: str
    allowance: float
    values: list[float] = field(default_factory=list)

    @property
    def early(self) -> float:
        return max(self.values[len(self.values) // 4:len(self.values) // 2 + 1])

    @property
    def late(self) -> float:
        return statistics.median(self.values[3 * len(self.values) // 4:])

    @property
    def has_grown(self) -> bool:
        return self.late > self.early + self.allowance

    def row(self) -> list[str]:
        return [self.label, *map(number, (self.early, self.late, self.early + self.allowance))]


def series_for(name: str) -> tuple[Series, Series]:
    return Series(f"{name}: memory, MiB", 32), Series(f"{name}: descriptors", 16)
