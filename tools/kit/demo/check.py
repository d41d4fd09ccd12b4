"""Checks that a batch holds the same bytes as its files, read one by one."""

import os
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from typing import BinaryIO

from kit.command import Failure
from kit.mount import Mount
from kit.reader import nul_ended

BYTE_BUDGET = 256 << 20


def compare(mount: Mount, names: Sequence[bytes]) -> tuple[int, int]:
    """Return how many files and bytes were compared before the names or the budget ran out."""
    files = size = 0
    with ExitStack() as stack:
        # Opening relative to the root lets a name use all of PATH_MAX.
        root = os.open(mount.root, os.O_PATH)
        stack.callback(os.close, root)
        stream = stack.enter_context(mount.control("ctl").open("r+b"))
        for name, length in zip(names, _request(stream, names)):
            wanted = min(length, BYTE_BUDGET - size)
            with open(os.open(name, os.O_RDONLY, dir_fd=root), "rb") as file:
                same_length = os.fstat(file.fileno()).st_size == length
                if not same_length or file.read(wanted) != stream.read(wanted):
                    raise Failure(f"{os.fsdecode(name)!r}: the stream differs from the file")
            files += 1
            size += wanted
            if size == BYTE_BUDGET:
                break
    return files, size


def _request(stream: BinaryIO, names: Sequence[bytes]) -> tuple[int, ...]:
    stream.write(nul_ended([b"#format=raw", *names]))
    stream.flush()
    if stream.read(8) != struct.pack("<4sI", b"BFS1", len(names)):
        raise Failure("the stream has the wrong header")
    return struct.unpack(f"<{len(names)}q", stream.read(8 * len(names)))
