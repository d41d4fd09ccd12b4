"""tools/bench's matrix measures, merges and does its sums. No test here judges a speed."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kit.bench.matrix import tables
from kit.bench.matrix.goals import GOALS, standing
from kit.bench.matrix.grid import CONTENDERS, GROWTH, Cell
from kit.bench.matrix.results import Results, Turn, load
from kit.command import temporary_folder
from support.programs import BATCHFS, REPOSITORY, output_of, run

BENCH = REPOSITORY / "tools/bench"
TINY = (BENCH, "--batchfs", BATCHFS, "--scale", "0.002", "--seconds", "0.02", "--rounds", "1")
WARM, COLD = Cell("warm", 10240, 1), Cell("cold", 10240, 8)
FUSE_LIMIT, FIO, FIRST_READS, EVERY_RIVAL, SMALL_SAMPLES, LARGE_INDEX = GOALS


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


def test_parts_are_measured_and_merged(tmp_path: Path, on_disk: Path) -> None:
    parts = {"warm": "stream,direct,first,loose,table,squashfuse,fuse,fuse-polling",
             "cold": "stream,direct,loose,table,squashfuse,fio-direct,fio-buffered",
             "remote": "stream,direct,gets,rclone-ranges", "growth": "large-index,small-index"}
    saved = tmp_path / "results.json"
    for state, names in parts.items():
        report = output_of(*TINY, "--dir", on_disk, "--results", saved, "--sizes", "10K",
                           "--clients", "2", "--states", state, "--contenders", names).decode()
        assert [row[2] for row in rows_of(report) if row[0] == state] == [
            CONTENDERS[name].label for name in names.split(",")]
    results = load(saved)
    assert {(cell.state, name) for cell, name in results.series} == {
        (state, name) for state, names in parts.items() for name in names.split(",")}
    for (cell, name), rounds in results.series.items():
        [turn] = rounds.values()
        assert turn.samples > 0 and turn.seconds > 0
        if not name.startswith("fio"):
            assert turn.cpu_seconds > 0 and len(turn.batch_us) >= cell.clients
        if cell.state == "cold":
            assert turn.disk_bytes >= 0.9 * turn.samples * cell.size
    assert all(standing(results, goal).matches for goal in GOALS)


def test_one_damaged_sample_fails_every_client(tmp_path: Path) -> None:
    command = (*TINY, "--dir", tmp_path / "data", "--results", tmp_path / "results.json",
               "--states", "warm", "--sizes", "1K", "--clients", "1", "--contenders")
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
    [match] = standing(results, FUSE_LIMIT).lost
    assert (match.rival, match.ratio, match.same_rounds) == ("fuse-polling", 0.6, True)


def test_best_path_is_chosen_once_and_meets_only_the_goals_own_rivals() -> None:
    results = results_of((COLD, {"stream": [500, 100, 100], "direct": [400, 400, 400],
                                 "table": [500], "loose": [100], "fio-direct": [1000] * 3}))
    [match] = standing(results, EVERY_RIVAL).lost
    assert (match.ours, match.rival, match.ratio) == ("direct", "table", 0.8)
    assert [match.ratio for match in standing(results, FIO).lost] == [0.1]
    assert [match.ratio for match in standing(results, SMALL_SAMPLES).matches] == [4]
    assert [standing(results, goal).verdict for goal in GOALS] == [
        "not measured", "missed", "not measured", "missed", "met where measured", "not measured"]


@pytest.mark.parametrize("rate, shown, verdict",
                         [(7000, "0.70x", "met"), (6999, "0.69x", "missed")])
def test_goal_is_met_from_its_bound_up(rate: int, shown: str, verdict: str) -> None:
    results = results_of((GROWTH, {"large-index": [rate], "small-index": [10_000]}))
    row = rows_of(tables.goals(results))[-1]
    assert (row[2], row[-1]) == (shown, verdict)


def test_ratio_across_runs_is_marked() -> None:
    results = results_of((WARM, {"stream": [1], "first": [10]}))
    results.merge(results_of((WARM, {"stream": [300]}), run_name="b"))
    assert [match.ratio for match in standing(results, FIRST_READS).matches] == [30]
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
    assert ["warm", "10 KiB", "1,230 (**0.50x offset table**)", "", ""] in page
    assert ["cold", "10 KiB", "", "", "300 (3.00x loose files)"] in page
    assert ["cold", "300 (3.00x loose files)", ""] in readme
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
