"""Commands find the index and the version that the user means."""

import shutil

import pytest

from support.data import write_file, write_shard
from support.programs import BATCHFS, failure_of, output_of, run


@pytest.fixture
def shard(source):
    write_shard(source, "a.tar", {"x": b"1"})


@pytest.mark.parametrize("archives", ["archives=merge", "archives=files"])
@pytest.mark.parametrize("sources", [1, 2])
def test_only_index_is_used_whatever_its_archives(mount, source, shard, archives, sources):
    others = [f"mount=more={source}"] * (sources - 1)
    version = mount.reindex(source, archives, *others)
    assert mount.versions(source, *others) == [version]
    verified = run(*mount.command("verify", source, *others))
    assert verified.returncode == 0 and archives in verified.stderr
    fs = mount(source, f"version={version[1]}", *others)
    assert fs.version() == fs.refresh() == version


@pytest.mark.parametrize("command", ["versions", "verify"])
def test_choices_are_named_when_no_index_is_the_obvious_one(mount, source, shard, command):
    assert "has no index" in failure_of(*mount.command(command, source))
    mount.reindex(source, "archives=merge")
    assert "with archives=merge, not with archives=dirs" in failure_of(
        *mount.command(command, source, "archives=dirs"))
    mount.reindex(source, "archives=files")
    assert "archives=merge and with archives=files" in failure_of(*mount.command(command, source))
    mount.reindex(source)
    result = run(*mount.command(command, source))
    assert result.returncode == 0 and "archives=" not in result.stderr


def test_version_takes_what_the_version_file_gives(mount, source, shard):
    first = mount(source)
    saved = (first.control / "version").read_text()
    write_file(source / "added", b"2")
    assert mount.reindex(source)[0] == 2
    due = saved + "refresh due: the source has changed; run `batchfs refresh`"
    for text in saved, saved.strip(), due:
        assert mount(source, f"version={text}").version() == first.version()


def test_id_decides_in_a_version_line_and_the_number_breaks_a_tie(mount, source, shard):
    _, first = mount.reindex(source)
    (source / "a.tar").chmod(0o600)
    assert mount.reindex(source) == (2, first)
    write_file(source / "added", b"2")
    _, third = mount.reindex(source)
    assert mount(source, f"version=1 {first}").version() == (1, first)
    assert mount(source, f"version=3 {first}").version() == (2, first)
    assert mount(source, f"version=9 {third}").version() == (3, third)
    assert "no version 1 0123456789abcdef" in mount.failure(source, "version=1 0123456789abcdef")


@pytest.mark.parametrize("text", ["1 ", " 1", "1 x", "a 1", "1 2 3", "\n1"])
def test_malformed_version_is_wrong_usage(mount, source, text):
    result = run(*mount.command("verify", source, f"version={text}"))
    assert result.returncode == 2 and "expected version=" in result.stderr


def test_refresh_advises_publishing_only_when_it_finds_nothing_new(mount, source, shard):
    mount.reindex(source, "--publish")
    fs = mount(source)
    write_file(source / "added", b"2")
    assert "--publish" in run(BATCHFS, "refresh", fs.root).stderr
    output_of(*mount.index_command(source, "--publish"))
    result = run(BATCHFS, "refresh", fs.root)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(b"version 2 ")


@pytest.mark.parametrize("sources", [1, 2])
def test_id_opens_on_a_machine_that_has_yet_to_index(mount, source, shard, sources):
    others = [f"mount=more={source}"] * (sources - 1)
    version = mount.reindex(source, *others)
    shutil.rmtree(mount.index)
    assert mount(source, f"version={version[1]}", *others).version() == version
    assert "no version" in mount.failure(source, f"version={'0' * 16}", *others)
