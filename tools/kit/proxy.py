"""Runs bench-proxy, which proxy.c describes, in front of a server on loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from kit.programs import Programs
from kit.service import HOST

STALL_MS = 1000
STALL_SEED = 1


@dataclass(frozen=True)
class Counts:
    requests: int
    stalls: int
    size: int  # Of the replies, with their headers.

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.requests - other.requests, self.stalls - other.stalls,
                      self.size - other.size)


@dataclass(frozen=True)
class Proxy:
    url: str
    questions: IO[bytes]
    answers: IO[bytes]

    def counts(self) -> Counts:
        self.questions.write(b"\n")
        self.questions.flush()
        return Counts(*map(int, self.answers.readline().split()))


@contextmanager
def delay_proxy(programs: Programs, port: int, delay_ms: int,
                stall_share: float = 0) -> Iterator[Proxy]:
    numbers = (port, delay_ms, stall_share, STALL_MS, STALL_SEED)
    with subprocess.Popen([programs.helper("proxy"), *map(str, numbers)], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, start_new_session=True) as proxy:
        assert proxy.stdin and proxy.stdout
        yield Proxy(f"http://{HOST}:{int(proxy.stdout.readline())}", proxy.stdin, proxy.stdout)
