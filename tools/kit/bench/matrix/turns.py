"""One contender's turns in a state: how the state is brought about, and proved."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from kit.bench.cgroup import memory_limit
from kit.bench.disk import warm
from kit.bench.matrix import forms
from kit.bench.matrix.driver import Driver, Setup, Take, Workload
from kit.bench.matrix.grid import LATENCY_CELL, Cell
from kit.bench.matrix.results import Turn
from kit.bench.workbench import KIB, MIB
from kit.command import Failure, progress
from kit.programs import Missing
from kit.reader import BATCH_SAMPLES

# Small samples share pages, so a cold turn reads few enough that most had no neighbour read.
COLD_SHARES = {KIB: 0.1, 10 * KIB: 0.25}
# Shares of a turn's bytes that came from the disk.
MOST_FROM_DISK_IF_WARM = 0.002
LEAST_FROM_DISK_IF_COLD = 0.9
WARM_ATTEMPTS = 5
WARMING_CLIENTS = 2
STEADY_TURN = 5  # A turn that need not see an epoch's end lasts this many local ones.
LARGE_TURN = 12  # The same where a window has to fill first.
FED_TURN = 6  # The same for a trial of accelerators.
LONGEST_EPOCH_SECONDS = 30
LEAST_BUSY = 0.9
DATASET_OVER_MEMORY = 5
LEAST_MEMORY = 512 * MIB  # What the clients need, however far the dataset is scaled down.


@contextmanager
def warm_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    ids = driver.draw(setup)
    with driver.open(setup) as read:
        def warm_up() -> None:
            if driver.steady:
                warm(setup.dataset.folder)
            else:
                read(Workload(ids, WARMING_CLIENTS, math.inf))

        def take(clients: int, _: int) -> Turn:
            # Some machines drop pages that lie idle, even with memory to spare.
            for _ in range(WARM_ATTEMPTS):
                turn = read(Workload(ids, clients, seconds, again=True))
                if _share_from_disk(setup, turn) <= MOST_FROM_DISK_IF_WARM:
                    return turn
                warm_up()
            raise Failure(f"{setup.dataset.folder} does not stay in memory")

        warm_up()
        yield take


@contextmanager
def cold_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    layout = setup.dataset.layout
    reads = max(forms.SHARDS, round(layout.count * COLD_SHARES.get(layout.size, 1)))
    yield lambda clients, _: _cold_turn(driver, setup, Workload(
        driver.draw(setup, reads), clients, seconds, memory=reads * max(layout.size, 8 * KIB)))


@contextmanager
def sequential_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    yield lambda clients, seed: _cold_turn(driver, setup, Workload(
        driver.draw(setup), clients, LONGEST_EPOCH_SECONDS, seed=seed, memory=setup.dataset.size))


def _cold_turn(driver: Driver, setup: Setup, workload: Workload) -> Turn:
    with driver.open(setup) as read:  # A new mount has no pages mapped or cached.
        forms.make_cold(setup.dataset, workload.ids)
        turn = read(workload)
    if _share_from_disk(setup, turn) < LEAST_FROM_DISK_IF_COLD:
        raise Missing("the data stayed in memory; give --dir a folder on a disk, "
                      "and let nothing else read it")
    return turn


def _share_from_disk(setup: Setup, turn: Turn) -> float:
    return turn.disk_bytes / (turn.samples * setup.dataset.layout.size)


@contextmanager
def remote_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    def take(clients: int, seed: int) -> Turn:
        warm(setup.dataset.folder)
        # A P99 from part of an epoch would be that of its start.
        cell = Cell(setup.state, setup.dataset.layout.size, clients)
        short = driver.steady and cell != LATENCY_CELL
        length = LARGE_TURN if setup.state == "large" else STEADY_TURN
        return _remote_turn(driver, setup, Workload(
            driver.draw(setup), clients, seconds * length if short else LONGEST_EPOCH_SECONDS,
            seed=seed, memory=_memory_for_caches(setup, clients)))

    yield take


def _memory_for_caches(setup: Setup, clients: int) -> int:
    """As much as batchfs can fill, for every contender."""
    if setup.state in ("large", "nodes"):
        return (1 + (clients if setup.state == "nodes" else 1)) * forms.cache_size(setup.dataset)
    return 0 if setup.state == "subset" else 2 * setup.dataset.size


def _remote_turn(driver: Driver, setup: Setup, workload: Workload) -> Turn:
    assert setup.server
    with driver.open(setup) as read:
        setup.server.forget_traffic()  # The index is fetched once for all epochs.
        turn = read(workload)
        traffic = setup.server.traffic()
    return turn.having(fetched=traffic.size, requests=traffic.requests)


@contextmanager
def second_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    def take(clients: int, _: int) -> Turn:
        warm(setup.dataset.folder)
        first, second = (Workload(driver.draw(setup), clients, math.inf) for _ in range(2))
        with driver.open(setup) as read:
            read(first)
            return read(second)

    yield take


@contextmanager
def plain_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    with driver.open(setup) as read:
        yield lambda clients, seed: read(Workload([], clients, math.inf, seed=seed))


@contextmanager
def fed_turns(driver: Driver, setup: Setup, seconds: float) -> Iterator[Take]:
    """A turn finds the most accelerators that stay busy, starting from the last turn's."""
    cores = len(os.sched_getaffinity(0))
    most = max(1, min(forms.IMAGE_SHARDS, setup.dataset.layout.count // (2 * BATCH_SAMPLES)))
    guess = 3 * cores

    def trial(count: int, seed: int) -> Turn:
        workload = Workload(driver.draw(setup), count, math.inf, seed=seed, memory=limit,
                            fed_seconds=seconds * FED_TURN)
        with memory_limit(limit) as launcher:
            confined = replace(setup, launcher=launcher)
            turn = (_remote_turn if setup.server else _cold_turn)(driver, confined, workload)
        progress(f"  {count} accelerators: {turn.figures['busy']:.0%} busy")
        return turn

    def take(_: int, seed: int) -> Turn:
        nonlocal guess
        if setup.server:
            warm(setup.dataset.folder)
        guess, turn = most_fed(lambda count: trial(count, seed), guess, most)
        return turn.having(accelerators=guess, for_each_core=guess / cores)

    limit = max(setup.dataset.layout.count * setup.dataset.layout.size // DATASET_OVER_MEMORY,
                LEAST_MEMORY)
    yield take


def most_fed(trial: Callable[[int], Turn], guess: int, most: int) -> tuple[int, Turn]:
    """The count, up to `most`, that passed its trial while one more failed, and that trial."""
    fed, starved, trials = 0, most + 1, {}
    while starved - fed > 1:
        count = min(max(guess, fed + 1), starved - 1)
        trials[count] = trial(count)
        busy = trials[count].figures["busy"]
        if busy >= LEAST_BUSY:
            fed, guess = count, count + 1
        else:
            starved, guess = count, round(count * busy / LEAST_BUSY)
    return fed, trials[max(fed, 1)]


TURNS: dict[str, Callable[[Driver, Setup, float], AbstractContextManager[Take]]] = {
    "warm": warm_turns, "cold": cold_turns, "remote": remote_turns, "large": remote_turns,
    "nodes": remote_turns, "sequential": sequential_turns, "objects": remote_turns,
    "second": second_turns, "spread": warm_turns, "subset": remote_turns, "open": plain_turns,
    "accuracy": plain_turns, "fed-local": fed_turns, "fed-remote": fed_turns,
}
