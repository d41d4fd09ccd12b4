"""A client like bench-loader that reads whole shards in order, with the webdataset package.

usage: webdataset_client.py LIST SIZE SECONDS once|again

LIST holds the shards' URLs. It runs under an interpreter that has the package, and so stands alone.
"""

import importlib
import itertools
import os
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BATCH_SAMPLES = 128


def samples_of(dataset: Any, again: bool) -> Iterator[dict[str, Any]]:
    yield from dataset
    while again:
        yield from dataset


def read(dataset: Any, size: int, seconds: float, again: bool) -> tuple[int, list[float]]:
    """The number of samples, and each batch's seconds."""
    ends = struct.Struct(f"<q{size - 16}xq")
    samples = samples_of(dataset, again)
    print(flush=True)
    start = last = float(input())
    count, latencies = 0, []
    while last - start < seconds and (batch := list(itertools.islice(samples, BATCH_SAMPLES))):
        for sample in batch:
            number = int(sample["__key__"].rpartition("/")[2])
            if len(sample["bin"]) != size or ends.unpack(sample["bin"]) != (number, ~number):
                sys.exit(f"{sample['__key__']}: wrong bytes")
        count += len(batch)
        latencies.append(time.monotonic() - last)
        last += latencies[-1]
    return count, latencies


def main() -> None:
    listing, size, seconds, passes = sys.argv[1:]
    sys.modules["torch"] = None  # type: ignore[assignment]  # Unneeded, and takes seconds to load.
    urls = os.fsdecode(Path(listing).read_bytes()).split("\0")[:-1]
    dataset = importlib.import_module("webdataset").WebDataset(urls, shardshuffle=False)
    count, latencies = read(dataset, int(size), float(seconds), passes == "again")
    print(count, count * int(size), sum(latencies), *latencies, end="\n\n", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
