#!/usr/bin/env python3
"""Read every file of a batchfs mount once, in shuffled batches, as raw streams."""

import random
import struct
import sys
from pathlib import Path
from typing import BinaryIO

BATCH_SIZE = 128


def read_batch(ctl: BinaryIO, names: list[bytes]) -> list[bytes]:
    ctl.write(b"\0".join([b"#format=raw", *names]))
    ctl.flush()
    # The stream is "BFS1", a count, that many lengths, and then the files back to back.
    _, count = struct.unpack("<4sI", ctl.read(8))
    lengths = struct.unpack(f"<{count}q", ctl.read(8 * count))
    return [ctl.read(length) for length in lengths]


def main(mountpoint: str) -> None:
    control = Path(mountpoint, ".batchfs")
    names = (control / "list0").read_bytes().split(b"\0")[:-1]
    random.shuffle(names)
    with open(control / "ctl", "r+b") as ctl:
        for start in range(0, len(names), BATCH_SIZE):
            samples = read_batch(ctl, names[start:start + BATCH_SIZE])
            print(f"{len(samples)} files, {sum(map(len, samples))} bytes")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: read_batches.py MOUNTPOINT")
    main(sys.argv[1])
