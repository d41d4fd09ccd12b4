from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from batchfs._shared import SharedBytes

_LAYOUT = struct.Struct("qqqdd")


class Report(NamedTuple):
    """Where a dataset's time went, summed over all its workers."""

    requests: int
    samples: int
    size: int
    """In bytes."""
    waiting: float
    """Seconds spent waiting for storage."""
    decoding: float
    """Seconds spent decoding and transforming."""

    def __str__(self) -> str:
        share = self.waiting / ((self.waiting + self.decoding) or 1)
        return (f"{self.samples:,} samples ({self.size / 2**20:,.1f} MiB) in {self.requests:,} "
                f"requests: {self.waiting:.2f} s waiting for storage ({share:.0%}), "
                f"{self.decoding:.2f} s decoding")


class Tally:
    """A report that every worker adds to."""

    def __init__(self) -> None:
        self._memory = SharedBytes.of([bytes(_LAYOUT.size)])

    def add(self, report: Report) -> None:
        with self._locked() as view:
            _LAYOUT.pack_into(view, 0, *[a + b for a, b in zip(_LAYOUT.unpack(view), report)])

    def read(self, reset: bool) -> Report:
        with self._locked() as view:
            report = Report(*_LAYOUT.unpack(view))
            if reset:
                view[:] = bytes(_LAYOUT.size)
            return report

    @contextlib.contextmanager
    def _locked(self) -> Iterator[memoryview]:
        """Unlike a semaphore, a file lock is given up by a worker that is killed."""
        with _threads.lock:
            fcntl.lockf(self._memory.fd, fcntl.LOCK_EX)
            try:
                yield self._memory.view
            finally:
                fcntl.lockf(self._memory.fd, fcntl.LOCK_UN)


class _Threads:
    """A file lock does not keep a process's own threads apart."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = threading.Lock()


_threads = _Threads()
