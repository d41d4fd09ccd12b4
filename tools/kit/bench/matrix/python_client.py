"""What samples.h is to the clients in C. Those in Python run under an interpreter of their own."""

import importlib
import itertools
import os
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kit.reader import BATCH_SAMPLES

Item = TypeVar("Item")


def import_webdataset() -> Any:
    sys.modules["torch"] = None  # type: ignore[assignment]  # Unneeded, and takes seconds to load.
    return importlib.import_module("webdataset")


def names_in(listing: str) -> list[str]:
    return os.fsdecode(Path(listing).read_bytes()).split("\0")[:-1]


def batches_of(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, BATCH_SAMPLES)), [])


def checked_count(size: int, batch: Sequence[Mapping[str, Any]]) -> int:
    ends = struct.Struct(f"<q{size - 16}xq")
    for sample in batch:
        number = int(sample["__key__"].rpartition("/")[2])
        if len(sample["bin"]) != size or ends.unpack(sample["bin"]) != (number, ~number):
            raise ValueError(f"{sample['__key__']}: wrong bytes")
    return len(batch)


def run(counts: Iterable[int], size: int, seconds: float,
        finish: Callable[[], None] = lambda: None) -> None:
    """Time the batches, whose counts these are. `finish` comes between the clock and the report."""
    number = os.environ.get("BENCH_ACCELERATOR")
    accelerator = socket.socket(fileno=int(number)) if number else None
    print(flush=True)
    start = last = float(input())
    samples, latencies = 0, []
    for count in counts:
        samples += count
        latencies.append(time.monotonic() - last)
        last += latencies[-1]
        if last - start >= seconds or (
                accelerator and not (accelerator.send(b"\0") and accelerator.recv(1))):
            break
    if accelerator:
        accelerator.shutdown(socket.SHUT_WR)
    finish()
    print(samples, samples * size, last - start, *latencies, end="\n\n", flush=True)
    sys.stdin.read()
