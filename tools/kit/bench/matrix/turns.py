"""One contender's turns in a state: how the state is brought about, and proved."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kit.bench.disk import warm
from kit.bench.matrix import forms
from kit.bench.matrix.drivers import Driver, Setup, Workload
from kit.bench.matrix.results import Turn
from kit.bench.store import warm_objects
from kit.bench.workbench import KIB
from kit.command import Failure
from kit.programs import Missing

# Small samples share pages, so a cold turn reads few enough that most had no neighbour read.
COLD_SHARES = {KIB: 0.1, 10 * KIB: 0.25}
# Shares of a turn's bytes that came from the disk.
MOST_FROM_DISK_IF_WARM = 0.002
LEAST_FROM_DISK_IF_COLD = 0.9
WARM_ATTEMPTS = 5
WARMING_CLIENTS = 8
# Remote turns last this many times as long as local ones, at most.
STEADY_TURN = 4
WHOLE_EPOCH = 28

Take = Callable[[int], Turn]  # Given the number of clients.


@contextmanager
def warm_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    if driver.first_reads:
        def first_reads(clients: int) -> Turn:
            with driver.open(setup) as read:
                return read(Workload(_draw(setup), clients, seconds))

        yield lambda clients: _proved_warm(setup, lambda: first_reads(clients),
                                           lambda: warm(setup.dataset.folder))
        return
    ids = _draw(setup, driver.warm_samples and forms.count_of(setup.bench, driver.warm_samples))
    with driver.open(setup) as read:
        def read_all() -> None:
            read(Workload(ids, WARMING_CLIENTS, math.inf))

        read_all()
        yield lambda clients: _proved_warm(
            setup, lambda: read(Workload(ids, clients, seconds, again=True)), read_all)


def _proved_warm(setup: Setup, take: Callable[[], Turn], warm_again: Callable[[], None]) -> Turn:
    """Some machines drop pages that lie idle, even with memory to spare."""
    for _ in range(WARM_ATTEMPTS):
        turn = take()
        if _share_from_disk(setup, turn) <= MOST_FROM_DISK_IF_WARM:
            return turn
        warm_again()
    raise Failure(f"{setup.dataset.folder} does not stay in memory")


@contextmanager
def cold_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    layout = setup.dataset.layout
    reads = max(forms.SHARDS, round(layout.count * COLD_SHARES.get(layout.size, 1)))

    def take(clients: int) -> Turn:
        ids = _draw(setup, reads)
        with driver.open(setup) as read:  # A new mount has no pages mapped or cached.
            forms.make_cold(setup.dataset, ids)
            turn = read(Workload(ids, clients, seconds))
        if _share_from_disk(setup, turn) < LEAST_FROM_DISK_IF_COLD:
            raise Missing("the data stayed in memory; give --dir a folder on a disk, "
                          "and let nothing else read it")
        return turn

    yield take


@contextmanager
def remote_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    def take(clients: int) -> Turn:
        warm_objects(setup.bench, setup.dataset)
        with driver.open(setup) as read:
            return read(Workload(_draw(setup), clients,
                                 seconds * (STEADY_TURN if driver.steady else WHOLE_EPOCH)))

    yield take


def _draw(setup: Setup, most: int | None = None) -> list[int]:
    count = setup.dataset.layout.count
    return setup.bench.shuffler.sample(range(count), min(count, most or count))


def _share_from_disk(setup: Setup, turn: Turn) -> float:
    # One stray page would outweigh thousands of the tiniest samples.
    return turn.disk_bytes / (turn.samples * max(setup.dataset.layout.size, KIB))


TURNS = {"warm": warm_turns, "growth": warm_turns, "cold": cold_turns, "remote": remote_turns}
