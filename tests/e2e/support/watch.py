"""Tells which files a program reads, by asking inotify."""

import contextlib
import ctypes
import os
import struct

from support.data import MIB

IN_ACCESS = 0x1
IN_OVERFLOW = 0x4000
IN_ISDIR = 0x40000000
EVENT = struct.Struct("iIII")


@contextlib.contextmanager
def files_read_in(folder):
    """A set that holds, once the block ends, the names in `folder` that anyone read meanwhile."""
    libc = ctypes.CDLL(None)
    names = set()
    with open(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "rb", buffering=0) as queue:
        assert libc.inotify_add_watch(queue.fileno(), os.fsencode(folder), IN_ACCESS) >= 0
        yield names
        while events := queue.read(MIB):
            names.update(_names_in(events))


def _names_in(events):
    start = 0
    while start < len(events):
        _, mask, _, size = EVENT.unpack_from(events, start)
        assert not mask & IN_OVERFLOW
        start += EVENT.size + size
        if not mask & IN_ISDIR:
            yield os.fsdecode(events[start - size:start].rstrip(b"\0"))
