"""The README's examples, as they are written but for their paths."""

import re
import shlex

from support.data import samples, write_shard
from support.manual import example, listed_names
from support.programs import BATCHFS, REPOSITORY, shell


def test_demo_and_tests(source, files):
    """The demo is given the build under test. The other command is the one that runs this."""
    demo, tests = example("README.md", "tools/demo").splitlines()
    report = shell(demo.replace("[SOURCE]", f"{source} --batchfs {BATCHFS}"), REPOSITORY)
    assert b"the rate of per-file reads" in report
    (command,) = shlex.split(tests, comments=True)
    assert re.search(rf"(?m)^{command}\b", (REPOSITORY / ".ci/run").read_text())


def test_mounting_and_a_first_batch(machine):
    """slow/installing.py runs the lines before these too, which compile everything."""
    installing, using = example("README.md", "meson setup", under="/srv").split("\n\n")
    assert [line.split()[0] for line in installing.splitlines()] == ["tools/install-deps", "meson"]
    machine.path("/srv/mnt/data").rmdir()
    files = {}
    for shard in range(128):
        files |= write_shard(machine.path("/srv/data"), f"train-{shard:06}.tar",
                             samples(f"{shard}-{{}}.jpg", 2, 10))
    names = listed_names(machine.shell(using))
    assert len(set(names)) == 128 and set(names) < {path.partition("/")[2] for path in files}


def test_looking_after_a_dataset(mounted, pictures):
    write_shard(mounted.path("/srv/data/shards"), "b.tar", {"new.jpg": b"new"})
    # The doctor takes 15 s unless it is told otherwise.
    script = example("README.md", "batchfs pack", under="/srv").replace(
        "batchfs doctor", "batchfs doctor --seconds 0.2")
    report = mounted.shell(script).decode()
    assert "The job needs 5,000 samples a second" in report
    assert mounted.path("/srv/mnt/data/new.jpg").read_bytes() == b"new"
    assert list(mounted.path("/srv/data/shards/.batchfs").glob("*/1.index"))
    assert "shuffle 1\n" in mounted.path("/srv/data/packed/.batchfs/pack").read_text()
    listing = mounted.shell("tar tvf /srv/data/packed/shard-000000.tar")
    assert sorted(listed_names(listing)) == list(pictures)
