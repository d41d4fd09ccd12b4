"""tools/bench's matrix measures, merges and does its sums. No test here judges a speed."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kit.bench.cgroup import memory_limit
from kit.bench.matrix import accelerators, tables
from kit.bench.matrix.clients import LOADERS
from kit.bench.matrix.drivers import DRIVERS
from kit.bench.matrix.goals import EVERY_RIVAL, GOALS, Goal, Outcome, standing
from kit.bench.matrix.grid import CONTENDERS, LATENCY_CELL, STATES, Cell, cells_of
from kit.bench.matrix.results import Results, Turn, load
from kit.bench.matrix.server import distant_server
from kit.bench.matrix.turns import TURNS, most_fed
from kit.command import temporary_folder
from kit.programs import Missing
from support.data import MIB, content, write_files
from support.programs import BATCHFS, REPOSITORY, output_of, run

pytestmark = pytest.mark.heavy

BENCH = REPOSITORY / "tools/bench"
TINY = (BENCH, "--batchfs", BATCHFS, "--scale", "0.002", "--seconds", "0.02", "--rounds", "1")
WARM, COLD = Cell("warm", 10240, 1), Cell("cold", 10240, 8)


def goal(words: str) -> Goal:
    [found] = [each for each in GOALS if words in each.title]
    return found


def results_of(*cells: tuple[Cell, dict[str, list[int]]], run_name: str = "a") -> Results:
    """From each contender's rate in each round."""
    return Results("a machine", 1, [], {
        (cell, name): {f"{run_name}{position}": Turn(rate, 1, rate / 1e5, 0, [1000, 3000])
                       for position, rate in enumerate(rates)}
        for cell, contenders in cells for name, rates in contenders.items()})


def rows_of(table: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[1:-1]]
            for line in table.splitlines() if line.startswith("|")]


@pytest.fixture
def on_disk() -> Iterator[Path]:
    with temporary_folder() as folder:
        yield folder


def measured(data: Path, saved: Path, state: str, names: str, *options: str) -> dict[str, Turn]:
    """Each contender's turn in one cell."""
    report = output_of(*TINY, "--dir", data, "--results", saved, "--states", state,
                       "--contenders", names, *options).decode()
    turns = {name: turn for (cell, name), rounds in load(saved).series.items()
             for turn in rounds.values() if cell.state == state}
    assert set(turns) == set(names.split(","))
    assert all(CONTENDERS[name].label in report for name in turns)
    assert all(turn.samples > 0 and turn.seconds > 0 for turn in turns.values())
    return turns


def test_every_goal_can_be_measured() -> None:
    assert set(DRIVERS) == set(CONTENDERS) and set(TURNS) == set(STATES)
    for each in GOALS:
        assert each.cells
        for cell in each.cells:
            assert any(cell in CONTENDERS[name].cells for name in each.ours)
            assert all(cell in CONTENDERS[name].cells for name in each.rivals)


def test_local_parts_are_measured_and_merged(tmp_path: Path, on_disk: Path) -> None:
    saved, cell = tmp_path / "results.json", ("--sizes", "10K", "--clients")
    warm = measured(on_disk, saved, "warm", "stream,direct,loose,table,fuse,fuse-polling",
                    *cell, "2")
    cold = measured(on_disk, saved, "cold", "stream,direct,loose-32,table,fio-direct,fio-buffered",
                    *cell, "1")
    assert all(turn.cpu_seconds > 0 and turn.batch_us for turn in warm.values())
    assert all(turn.disk_bytes >= 0.9 * turn.samples * 10240 for turn in cold.values())
    measured(on_disk, saved, "spread", "many-shards,few-shards", "--clients", "1")
    for words in "against fio", "FUSE limit", "offset table", "1,000 shards":
        assert any(standing(load(saved), each).matches for each in GOALS if words in each.title)


def test_remote_turns_count_what_they_fetch(tmp_path: Path) -> None:
    places, cell = (tmp_path / "data", tmp_path / "results.json"), ("--sizes", "10K")
    turns = measured(*places, "remote", "stream,download", *cell, "--clients", "8")
    assert turns["stream"].samples == turns["download"].samples == 192
    assert all(turn.figures["fetched"] > turn.samples * 10240 for turn in turns.values())
    gets = measured(*places, "objects", "direct,gets", "--clients", "1")["gets"]
    assert gets.figures["requests"] == gets.samples
    measured(*places, "second", "disk-tier,local-shards", *cell)
    for turn in measured(*places, "subset", "one-class,one-shard").values():
        assert turn.figures["fetched"] > turn.samples * 10240


def test_windows_are_measured(tmp_path: Path, on_disk: Path) -> None:
    places, cell = (on_disk, tmp_path / "results.json"), ("--sizes", "10K")
    for state, names in ("large", "window,download"), ("nodes", "window"):
        assert {turn.samples for turn in measured(*places, state, names, *cell).values()} == {576}
    measured(*places, "sequential", "window,fio-direct", *cell)
    assert measured(*places, "open", "open-1m")["open-1m"].figures["memory_kib"] > 0


@pytest.mark.skipif(not (LOADERS / "complete").exists(), reason="needs tools/test-loaders' Python")
def test_order_shows_in_accuracy(tmp_path: Path) -> None:
    turns = measured(tmp_path / "data", tmp_path / "results.json", "accuracy",
                     "train-exact,train-webdataset")
    exact, buffered = turns["train-exact"].figures, turns["train-webdataset"].figures
    assert exact["classes"] > 9.9 > 5 > buffered["classes"]
    assert exact["accuracy"] > max(70, buffered["accuracy"])


def test_server_holds_and_counts_requests(tmp_path: Path, source: Path) -> None:
    data = write_files(source, {"big": content("big", MIB)})["big"]
    with distant_server(tmp_path / "nginx", source, 50) as server:
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        for _ in range(2):
            start = time.monotonic()
            connection.request("GET", "/big", headers={"Range": "bytes=1000-"})
            assert connection.getresponse().read() == data[1000:]
            assert time.monotonic() - start >= 0.045  # nginx's clock may tick every 4 ms.
            traffic = server.traffic()
            assert traffic.requests == 1 and MIB - 1000 < traffic.size < MIB
            server.forget_traffic()


@pytest.fixture
def cgroups() -> None:
    try:
        with memory_limit(64 * MIB):
            pass
    except Missing as missing:
        pytest.skip(str(missing))


def test_memory_limit_bounds_the_page_cache(cgroups: None, on_disk: Path) -> None:
    with memory_limit(16 * MIB) as launcher:
        subprocess.run([*launcher, "dd", "if=/dev/zero", f"of={on_disk}/a", "bs=1M", "count=32",
                        "oflag=direct", "status=none"], check=True)
        subprocess.run([*launcher, "cmp", "-n", "32M", on_disk / "a", "/dev/zero"], check=True)
        assert 0 < int(output_of("fincore", "-bno", "RES", on_disk / "a")) <= 16 * MIB


def test_accelerators_are_fed(cgroups: None, tmp_path: Path, on_disk: Path) -> None:
    for state, names in ("fed-local", "direct,loose"), ("fed-remote", "window,gets"):
        for turn in measured(on_disk, tmp_path / "results.json", state, names).values():
            assert turn.figures["accelerators"] == (turn.figures["busy"] >= 0.9)


def test_accelerators_wait_for_the_slowest_client() -> None:
    def feed(end: socket.socket, seconds: float) -> None:
        for _ in range(3):
            time.sleep(seconds)
            end.send(b"\0")
            end.recv(1)
        end.shutdown(socket.SHUT_WR)

    with ExitStack() as stack:
        links = [stack.enter_context(accelerators.link()) for _ in range(2)]
        for link, seconds in zip(links, [0, 4 * accelerators.STEP_SECONDS]):
            client = threading.Thread(target=feed, args=(link.client_end, seconds))
            client.start()
            stack.callback(client.join)
        assert 0 < accelerators.train(links, 60) < 0.6  # Three steps in the time of nine.


@pytest.mark.parametrize("guess", [0, 1, 5, 20])
@pytest.mark.parametrize("enough_for, found", [(0.5, 0), (4.4, 4), (4.6, 5), (99, 12)])
def test_search_finds_the_most_that_stay_busy(guess: int, enough_for: float, found: int) -> None:
    def trial(count: int) -> Turn:
        return Turn(count, 1, 0, 0, [], {"busy": min(1, enough_for / count)})

    assert most_fed(trial, guess, 12) == (found, trial(max(found, 1)))


def test_one_damaged_sample_fails_every_client(tmp_path: Path) -> None:
    command = (*TINY, "--dir", tmp_path / "data", "--results", tmp_path / "results.json",
               "--states", "warm", "--sizes", "1K", "--clients", "2", "--contenders")
    output_of(*command, "table,loose")
    for pattern, offset in ("*.tar", 512), ("*.bin", 0):
        with min(tmp_path.rglob(pattern)).open("r+b") as file:
            os.pwrite(file.fileno(), b"damage", offset)
    for contender in "stream", "direct", "table", "loose":
        result = run(*command, contender)
        assert result.returncode == 1 and "wrong bytes" in result.stderr, contender


def test_ratio_is_taken_within_a_round_against_the_faster_limit() -> None:
    results = results_of((WARM, {"stream": [90, 200, 30], "fuse": [100, 100, 100],
                                 "fuse-polling": [100, 400, 50], "table": [999]}))
    [match] = standing(results, goal("FUSE limit")).matches
    assert (match.rival, match.values, match.same_rounds) == ("fuse-polling", [0.9, 0.5, 0.6], True)


def test_best_path_is_chosen_once_and_meets_only_the_goals_own_rivals() -> None:
    results = results_of((COLD, {"stream": [500, 100, 100], "direct": [400, 400, 400],
                                 "table": [500] * 3, "loose": [100] * 3, "fio-direct": [100] * 3}))
    [match] = standing(results, EVERY_RIVAL).matches
    assert (match.ours, match.rival, match.value) == ("direct", "table", 0.8)
    assert [standing(results, each).verdict for each in GOALS] == [
        "met where measured", *["not measured"] * (len(GOALS) - 1)]


@pytest.mark.parametrize("rates, shown, verdict", [
    ([7000, 7000, 7000, 7000, 1000], "0.70x (0.10 to 0.70)", "met"),
    ([9000, 9000, 9000, 6999, 6999], "0.90x (0.69 to 0.90)", "tied"),
    ([9000, 9000, 1000, 1000, 1000], "0.10x (0.10 to 0.90)", "tied"),
    ([9000, 6999, 6999, 6999, 6999], "0.69x (0.69 to 0.90)", "missed"),
])
def test_cell_is_won_in_four_rounds_of_five(rates: list[int], shown: str, verdict: str) -> None:
    one, eight = cells_of("spread")
    results = results_of((one, {"many-shards": [9999] * 5, "few-shards": [10_000] * 5}),
                         (eight, {"many-shards": rates, "few-shards": [10_000] * 5}))
    [row] = [row for row in rows_of(tables.goals(results)) if "1,000 shards" in row[0]]
    assert (row[3], row[-1]) == (f"{eight}: {shown}", verdict)


@pytest.mark.parametrize("words, cell, turns, value, outcome", [
    ("P99", LATENCY_CELL, {"stream": Turn(9, 1, 0, 0, [1] * 98 + [300, 900]),
                           "webdataset": Turn(1, 1, 0, 0, [200])}, 1.5, Outcome.LOST),
    ("in one shard", *cells_of("subset"),
     {"one-shard": Turn(10, 1, 0, 0, [], {"fetched": 128_000})}, 1.25, Outcome.WON),
    ("requests", cells_of("nodes")[0],
     {"window": Turn(400, 1, 0, 0, [], {"requests": 42})}, 2, Outcome.LOST),
    ("accuracy", *cells_of("accuracy"),
     {"train-window": Turn(1, 1, 0, 0, [], {"accuracy": 83.5}),
      "train-exact": Turn(1, 1, 0, 0, [], {"accuracy": 84})}, -0.5, Outcome.WON),
])
def test_goals_that_are_not_rates(words: str, cell: Cell, turns: dict[str, Turn], value: float,
                                  outcome: Outcome) -> None:
    results = Results("", 1, [], {(cell, name): {"a": turn} for name, turn in turns.items()})
    [match] = standing(results, goal(words)).matches
    assert (match.value, match.outcome) == (pytest.approx(value), outcome)


def test_ratio_across_runs_is_marked() -> None:
    results = results_of((WARM, {"direct": [1], "table": [10]}))
    results.merge(results_of((WARM, {"direct": [300]}), run_name="b"))
    assert [match.value for match in standing(results, goal("offset table")).matches] == [30]
    assert "separate runs" in tables.goals(results)


def test_render_writes_the_manual(tmp_path: Path) -> None:
    (tmp_path / "docs/reference").mkdir(parents=True)
    for page in "README.md", "docs/reference/speed.md":
        shutil.copy(REPOSITORY / page, tmp_path / page)
    results_of((WARM, {"stream": [1234], "table": [2468]})).save(tmp_path / "a.json")
    results_of((COLD, {"direct": [300], "loose": [100]})).save(tmp_path / "b.json")
    output_of(BENCH, "--render", tmp_path / "a.json", "--render", tmp_path / "b.json",
              "--docs", tmp_path)
    readme, page = (rows_of((tmp_path / name).read_text())
                    for name in ("README.md", "docs/reference/speed.md"))
    won = "300, won: 3.00x (3.00 to 3.00) loose files"
    assert ["warm", "10 KiB", "1,230, **lost**: 0.50x (0.50 to 0.50) offset table", "", ""] in page
    assert ["cold", "10 KiB", "", "", won] in page
    assert ["cold", "8", won, "", ""] in readme
    assert {f"{position}. {each.title}" for position, each in enumerate(GOALS, 1)} <= {
        row[0] for row in page}
    assert ["warm", "10 KiB", "offset table", "**2,470**", "3 (2)", "10", "", "", ""] in page
    chart = ElementTree.parse(tmp_path / "docs/reference/speed.svg")
    assert "offset table" in chart.getroot().itertext()


@pytest.mark.parametrize("saved, cause", [
    ([], "not results of tools/bench"),
    ({"machine": "another", "scale": 1, "options": [], "turns": []}, "cannot merge"),
])
def test_foreign_results_are_refused_and_kept(tmp_path: Path, saved: object, cause: str) -> None:
    path = tmp_path / "results.json"
    path.write_text(json.dumps(saved))
    result = run(*TINY, "--results", path)
    assert result.returncode == 1 and cause in result.stderr
    assert json.loads(path.read_text()) == saved
