"""Whether a daemon's memory and descriptors stay flat."""

import statistics
from dataclasses import dataclass, field

from kit.table import number

HEADER = ["", "peak of the second quarter", "median of the last quarter", "allowed"]
# In a shorter run the cache's windows, of 64 MiB each, are still filling after the second quarter.
SETTLED_SECONDS = 300
# The pools of connections empty when a server restarts, and refill by the load of the moment.
POOL_SWING = 128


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


def series_for(name: str, seconds: float) -> list[Series]:
    """In the order of Node.usage."""
    return [Series(f"{name}: memory, MiB", 32 if seconds >= SETTLED_SECONDS else 96),
            Series(f"{name}: descriptors", POOL_SWING), Series(f"{name}: open files", 4)]
