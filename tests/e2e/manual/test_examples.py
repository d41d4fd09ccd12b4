"""The examples and the demo work. No test here judges a speed."""

import os
from pathlib import Path

import pytest

from support.daemon import Mount, Mounter
from support.data import MIB, content, samples, write_files, write_shard
from support.programs import BATCHFS, REPOSITORY, output_of, run, using

EXAMPLES = REPOSITORY / "examples"
DEMO = (REPOSITORY / "tools/demo", "--batchfs", BATCHFS)

Files = dict[str, bytes]


def test_shell_example_lists_each_batch(fs: Mount, files: Files) -> None:
    listing = output_of(EXAMPLES / "read-batches.sh", fs.root, "2").decode()
    names = [line.split()[-1] for line in listing.splitlines() if line.startswith("-")]
    assert sorted(names) == sorted([*files] * 2)


def test_python_example_reads_every_file_once(mount: Mounter, source: Path) -> None:
    write_shard(source, "a.tar", samples("{}.jpg", 300, 10))
    report = output_of(EXAMPLES / "read_batches.py", mount(source).root).decode()
    assert report.splitlines() == ["128 files, 1280 bytes"] * 2 + ["44 files, 440 bytes"]


def test_demo_takes_any_names_and_sizes(source: Path, files: Files, temporary: Path) -> None:
    names = ["#hash", "{brace", "new\nline", "t\tab", " space ", os.fsdecode(b"\xff")]
    awkward = {name: content(name, 9) for name in names}
    everything = files | write_files(source, awkward | {"huge": content("huge", 40 * MIB)})
    report = output_of(*using(temporary, *DEMO, source)).decode()
    assert "the rate of per-file reads" in report
    assert f"{sum(map(len, everything.values())):,} bytes of {len(everything)} files" in report


def test_demo_takes_a_brace_range(source: Path, temporary: Path) -> None:
    for shard in range(3):
        write_shard(source, f"part-{shard}.tar", samples("{}.jpg", 5, 100))
    assert b"of 10 files" in output_of(*using(temporary, *DEMO, source / "part-{0..1}.tar"))


@pytest.mark.parametrize("name, cause", [(".", "no files"), ("lost", "could not be mounted")])
def test_failed_demo_says_why(source: Path, temporary: Path, name: str, cause: str) -> None:
    result = run(*using(temporary, *DEMO, source / name))
    assert result.returncode == 1
    assert cause in result.stderr and "Traceback" not in result.stderr
