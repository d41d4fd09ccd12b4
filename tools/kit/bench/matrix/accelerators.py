"""Emulated accelerators, after MLPerf Storage's for ResNet-50: each takes a batch and sleeps.

Each has a socket to its client, which sends a byte for every batch that it has ready, and is sent
one for every further batch that it may read.
"""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from kit.reader import BATCH_SAMPLES

SAMPLES_A_SECOND = 1_786
STEP_SECONDS = BATCH_SAMPLES / SAMPLES_A_SECOND
BATCHES_AHEAD = 2  # As a DataLoader's worker has by default.


@dataclass(frozen=True)
class Link:
    own_end: socket.socket
    client_end: socket.socket


@contextmanager
def link() -> Iterator[Link]:
    own_end, client_end = socket.socketpair()
    with own_end, client_end:
        own_end.sendall(bytes(BATCHES_AHEAD - 1))
        yield Link(own_end, client_end)


def train(links: Sequence[Link], seconds: float) -> float:
    """Step until the time or a client's samples run out, and return the share of it spent in steps.
    All step together, as in data-parallel training. The wait for the first batch is not counted."""
    ends = [each.own_end for each in links]
    steps, start, end = 0, 0.0, 0.0
    with suppress(ConnectionError):  # A client has failed, and its report will say so.
        while end - start < seconds and all(each.recv(1) for each in ends):
            start = start or time.monotonic()
            step_end = time.monotonic() + STEP_SECONDS
            for each in ends:
                each.sendall(b"\0")
            time.sleep(max(0, step_end - time.monotonic()))
            steps, end = steps + 1, time.monotonic()
    for each in ends:
        each.shutdown(socket.SHUT_WR)
    return steps * STEP_SECONDS / (end - start) if steps else 0
