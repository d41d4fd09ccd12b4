"""Times reads with bench-reader; reader.c says what it does."""

import math
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Mode = Literal["files", "raw", "tar"]


@dataclass(frozen=True)
class Reading:
    samples: int
    size: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.samples / self.seconds

    @property
    def byte_rate(self) -> float:
        return self.size / self.seconds


def nul_ended(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)


def timed_read(reader: Path, mode: Mode, root: Path, names: Iterable[bytes], *,
               sample_size: int = 0, seconds: float = math.inf) -> Reading:
    """Read `names` in order. With `sample_size`, they are checked as synthetic samples."""
    with tempfile.NamedTemporaryFile(prefix="batchfs-list-") as listing:
        listing.write(nul_ended(names))
        listing.flush()
        output = subprocess.check_output(
            [reader, mode, root, listing.name, str(sample_size), str(seconds)])
    samples, size, elapsed = output.split()
    return Reading(int(samples), int(size), float(elapsed))
