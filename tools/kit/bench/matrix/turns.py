"""One contender's turns in a state: how the state is brought about, and proved."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kit.bench.disk import warm
from kit.bench.matrix import forms
from kit.bench.matrix.results import Turn
from kit.bench.matrix.ways import Job, Site, Way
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
def warm_turns(way: Way, site: Site, seconds: float) -> Iterator[Take]:
    if way.first_reads:
        def first_reads(clients: int) -> Turn:
            with way.open(site) as read:
                return read(Job(_draw(site), clients, seconds))

        yield lambda clients: _proved_warm(site, lambda: first_reads(clients),
                                           lambda: warm(site.dataset.folder))
        return
    ids = _draw(site, way.warm_samples and forms.count_of(site.bench, way.warm_samples))
    with way.open(site) as read:
        def read_all() -> None:
            read(Job(ids, WARMING_CLIENTS, math.inf))

        read_all()
        yield lambda clients: _proved_warm(
            site, lambda: read(Job(ids, clients, seconds, again=True)), read_all)


def _proved_warm(site: Site, take: Callable[[], Turn], warm_again: Callable[[], None]) -> Turn:
    """Some machines drop pages that lie idle, even with memory to spare."""
    for _ in range(WARM_ATTEMPTS):
        turn = take()
        if _share_from_disk(site, turn) <= MOST_FROM_DISK_IF_WARM:
            return turn
        warm_again()
    raise Failure(f"{site.dataset.folder} does not stay in memory")


@contextmanager
def cold_turns(way: Way, site: Site, seconds: float) -> Iterator[Take]:
    layout = site.dataset.layout
    reads = max(forms.SHARDS, round(layout.count * COLD_SHARES.get(layout.size, 1)))

    def take(clients: int) -> Turn:
        ids = _draw(site, reads)
        with way.open(site) as read:  # A new mount has no pages mapped or cached.
            forms.make_cold(site.dataset, ids)
            turn = read(Job(ids, clients, seconds))
        if _share_from_disk(site, turn) < LEAST_FROM_DISK_IF_COLD:
            raise Missing("the data stayed in memory; give --dir a folder on a disk, "
                          "and let nothing else read it")
        return turn

    yield take


@contextmanager
def remote_turns(way: Way, site: Site, seconds: float) -> Iterator[Take]:
    def take(clients: int) -> Turn:
        warm_objects(site.bench, site.dataset)
        with way.open(site) as read:
            return read(Job(_draw(site), clients,
                            seconds * (STEADY_TURN if way.steady else WHOLE_EPOCH)))

    yield take


def _draw(site: Site, most: int | None = None) -> list[int]:
    count = site.dataset.layout.count
    return site.bench.shuffler.sample(range(count), min(count, most or count))


def _share_from_disk(site: Site, turn: Turn) -> float:
    # One stray page would outweigh thousands of the tiniest samples.
    return turn.disk_bytes / (turn.samples * max(site.dataset.layout.size, KIB))


TURNS = {"warm": warm_turns, "growth": warm_turns, "cold": cold_turns, "remote": remote_turns}
