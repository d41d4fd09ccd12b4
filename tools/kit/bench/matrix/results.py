"""Every turn's raw figures, kept as JSON so that a run can be made in parts."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median

from kit.bench.matrix.grid import CONTENDERS, Cell
from kit.command import Failure


@dataclass(frozen=True)
class Turn:
    """What all of a cell's clients did together."""

    samples: int
    seconds: float
    cpu_seconds: float
    disk_bytes: int
    batch_us: list[int]
    figures: dict[str, float] = field(default_factory=dict)  # Those that only some states have.

    def having(self, **figures: float) -> "Turn":
        return replace(self, figures=self.figures | figures)

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


Rounds = dict[str, Turn]  # By a name that no other run's round has.


@dataclass
class Results:
    machine: str
    scale: float
    options: list[str]  # Of batchfs's mounts.
    series: dict[tuple[Cell, str], Rounds] = field(default_factory=dict)

    def rate(self, cell: Cell, name: str) -> float:
        return median(turn.rate for turn in self.series[cell, name].values())

    def measured(self, cell: Cell, names: Iterable[str]) -> list[str]:
        return [name for name in names if (cell, name) in self.series]

    def fastest(self, cell: Cell, names: Iterable[str]) -> str | None:
        measured = self.measured(cell, names)
        return max(measured, key=lambda name: self.rate(cell, name)) if measured else None

    def merge(self, newer: "Results") -> None:
        """Where both have a contender in a cell, the newer's rounds replace these."""
        for setting in "machine", "scale", "options":
            ours, theirs = getattr(self, setting), getattr(newer, setting)
            if ours != theirs:
                raise Failure(f"cannot merge results with {setting} {ours} and {theirs}")
        self.series.update(newer.series)

    def save(self, path: Path) -> None:
        turns = [{**asdict(cell), "contender": name, "round": label, **vars(turn)}
                 for (cell, name), rounds in self.series.items() for label, turn in rounds.items()]
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps({"machine": self.machine, "scale": self.scale,
                                       "options": self.options, "turns": turns}))
        partial.replace(path)


def load(path: Path) -> Results:
    try:
        saved = json.loads(path.read_text())
        results = Results(saved["machine"], saved["scale"], saved["options"])
        for turn in saved["turns"]:
            cell = Cell(turn.pop("state"), turn.pop("size"), turn.pop("clients"))
            name, label = turn.pop("contender"), turn.pop("round")
            if name not in CONTENDERS:
                raise ValueError(f"no contender {name!r}")
            results.series.setdefault((cell, name), {})[label] = Turn(**turn)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure(f"{path}: not results of tools/bench: {error!r}") from error
    return results
