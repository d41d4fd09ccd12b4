"""`refresh` moves to the directory that has SOURCE's name now."""

import os
import shutil

import pytest

from support.data import MIB, content, write_files, write_shard
from support.programs import BATCHFS, failure_of, output_of, wait_until
from support.streams import manifest


def swap(source, other):
    source.rename(source.with_name("old"))
    other.rename(source)


@pytest.fixture(params=["plain", "cache"])
def options(request, tmp_path):
    return [f"cache={tmp_path}/cache"] if request.param == "cache" else []


def test_identical_copy_of_a_published_source(mount, source, tmp_path, options):
    files = write_shard(source, "a.tar", {"x": content("x", MIB)})
    mount.reindex(source, "--publish")
    fs = mount(source, *options)
    shutil.copytree(source, tmp_path / "copy")
    shutil.rmtree(source)
    (tmp_path / "copy").rename(source)
    assert fs.refresh()[0] == 1
    fs.assert_serves(files)


def test_refresh_fails_until_the_source_is_made_again(mount, source, options):
    write_files(source, {"x": b"first"})
    fs = mount(source, *options)
    for number in 1, 2, 3:
        shutil.rmtree(source)
        assert f"{source}: No such file" in failure_of(BATCHFS, "refresh", fs.root)
        assert fs.version()[0] == len(mount.index_files()) == number
        write_files(source, {"x": b"%d" % number})
        fs.refresh()
        fs.assert_serves({"x": b"%d" % number})
    wait_until(lambda: list(fs.descriptors().values()).count(f"{source} (deleted)") <= 1,
               "the directories in between are let go")


@pytest.mark.parametrize("flags", [(), ("--publish", "--no-checksum")], ids=["local", "published"])
def test_each_version_reads_its_own_directory(mount, source, tmp_path, flags, options):
    # The shards differ only where no fingerprint looks.
    old = content("x", 1500000)
    new = old[:750000] + bytes([old[750000] ^ 1]) + old[750001:]
    for folder, data in (source, old), (tmp_path / "new", new):
        write_shard(folder, "a.tar", {"x": data})
        mount.reindex(folder, *flags)
    fs = mount(source, *options)
    with open(fs.root / "a.tar/x", "rb") as opened:
        swap(source, tmp_path / "new")
        fs.refresh()
        assert opened.read() == old
    fs.assert_serves({"a.tar/x": new})


@pytest.mark.parametrize("named, name", [
    ("", "a.tar/x"), ("/a.tar", "x"), ("/{a,b}.tar", "a.tar/x")])
def test_link_that_is_pointed_elsewhere(mount, tmp_path, named, name):
    for version in "1", "2":
        for shard in "a.tar", "b.tar":
            write_shard(tmp_path / version, shard, {"x": version.encode()})
    link = tmp_path / "current"
    link.symlink_to("1")
    fs = mount(f"{link}{named}")
    link.unlink()
    link.symlink_to(fs.root)
    assert "into the mount itself" in failure_of(BATCHFS, "refresh", fs.root)
    assert fs.raw(name) == [b"1"]
    link.unlink()
    link.symlink_to("2")
    fs.refresh()
    assert fs.raw(name) == [b"2"]


def test_further_source_is_reopened_too(mount, source, tmp_path):
    write_files(tmp_path, {"more/y": b"old", "new/y": b"new"})
    write_files(source, {"x": b"same"})
    fs = mount(source, f"mount=more={tmp_path}/more")
    swap(tmp_path / "more", tmp_path / "new")
    fs.refresh()
    fs.assert_serves({"x": b"same", "more/y": b"new"})


def test_source_that_was_named_through_the_mount_point(mount, source, tmp_path):
    write_files(source, {"x": b"old"})
    write_files(tmp_path, {"new/x": b"new"})
    (tmp_path / "point").mkdir()
    (tmp_path / "point/link").symlink_to(source)
    fs = mount(tmp_path / "point/link", root=tmp_path / "point")
    swap(source, tmp_path / "new")
    fs.refresh()
    fs.assert_serves({"x": b"new"})


def test_source_that_was_named_from_a_directory_that_is_gone(mount, source, tmp_path):
    write_files(source, {"x": b"old"})
    (tmp_path / "start").mkdir()
    fs = mount(os.path.relpath(source, tmp_path / "start"),
               prefix=("env", "-C", tmp_path / "start"))
    (tmp_path / "start").rmdir()
    write_files(source, {"x": b"new"})
    fs.refresh()
    fs.assert_serves({"x": b"new"})


def test_mount_inside_the_source_moves_away_with_the_old_one(mount, source, tmp_path):
    write_files(source, {"x": b"old"})
    write_files(tmp_path, {"new/x": b"new", "new/point/y": b"not covered"})
    fs = mount(source, root=source / "point")
    swap(source, tmp_path / "new")
    moved = source.with_name("old") / "point"
    try:
        output_of(BATCHFS, "refresh", moved)
        assert (moved / ".batchfs/list").read_bytes() == manifest("point/y", "x")
    finally:
        source.rename(tmp_path / "new")
        moved.parent.rename(source)
    fs.refresh()
    fs.assert_serves({"x": b"old"})
