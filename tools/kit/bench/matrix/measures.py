"""The figures that can be read from a turn."""

from collections.abc import Callable
from dataclasses import dataclass

from kit.bench.figure import percentile
from kit.bench.matrix.grid import Cell
from kit.bench.matrix.results import Turn
from kit.bench.synthetic import member_size
from kit.bench.workbench import KIB


@dataclass(frozen=True)
class Measure:
    label: str
    of: Callable[[Cell, Turn], float]


def _recorded(label: str, name: str) -> Measure:
    return Measure(label, lambda _, turn: turn.figures[name])


def _shard_bytes(cell: Cell, turn: Turn) -> int:
    return turn.samples * member_size(cell.size)


RATE = Measure("samples/s", lambda _, turn: turn.rate)
P99 = Measure("P99 ms", lambda _, turn: percentile(turn.batch_us, 99) / 1000)
FETCHED = Measure("bytes fetched for each byte of shard",
                  lambda cell, turn: turn.figures["fetched"] / _shard_bytes(cell, turn))
FETCHED_FOR_SAMPLES = Measure(
    "bytes fetched for each byte read",
    lambda cell, turn: turn.figures["fetched"] / (turn.samples * cell.size))
REQUESTS = Measure(
    "requests for each 200 KiB",
    lambda cell, turn: turn.figures["requests"] * 200 * KIB / _shard_bytes(cell, turn))
MILLISECONDS = Measure("ms", lambda _, turn: turn.seconds * 1000)
MEMORY = _recorded("KiB of memory", "memory_kib")
ACCURACY = _recorded("accuracy, %", "accuracy")
CLASSES = _recorded("classes in a batch", "classes")
ACCELERATORS = _recorded("accelerators fed", "accelerators")
FOR_EACH_CORE = _recorded("for each core", "for_each_core")
CPU = Measure("CPU µs", lambda _, turn: turn.cpu_seconds / turn.samples * 1e6)
