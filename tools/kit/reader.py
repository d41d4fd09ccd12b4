"""Times reads with bench-reader; reader.c says what it does."""

import math
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Mode = Literal["files", "raw", "tar", "shards"]

BATCH_SAMPLES = 128


@dataclass(frozen=True)
class Reading:
    samples: int
    size: int
    seconds: float
    batch_seconds: list[float]

    @property
    def rate(self) -> float:
        return self.samples / self.seconds

    @property
    def byte_rate(self) -> float:
        return self.size / self.seconds


def nul_ended(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)


@contextmanager
def listed(names: Iterable[bytes]) -> Iterator[str]:
    """The path of a list for a client. The file has no name, so no signal can leave it behind."""
    with tempfile.TemporaryFile() as listing:
        listing.write(nul_ended(names))
        listing.flush()
        yield f"/proc/{os.getpid()}/fd/{listing.fileno()}"


def timed_read(reader: Path, mode: Mode, root: Path, names: Iterable[bytes], *,
               sample_size: int = 0, seconds: float = math.inf, readers: int = 1) -> Reading:
    """Read `names` in order. With `sample_size`, they are checked as synthetic samples."""
    return run_client(reader, mode, root, names, (sample_size, seconds, readers))


def run_client(client: Path, mode: str, place: str | Path, names: Iterable[bytes],
               settings: Iterable[float | str],
               environment: Mapping[str, str] | None = None) -> Reading:
    """Any of the clients that are built on samples.h."""
    with listed(names) as listing:
        output = subprocess.check_output([client, mode, place, listing, *map(str, settings)],
                                         env=environment)
    return parse_report(output)


def parse_report(output: bytes) -> Reading:
    samples, size, elapsed, *latencies = output.split()
    return Reading(int(samples), int(size), float(elapsed), list(map(float, latencies)))
