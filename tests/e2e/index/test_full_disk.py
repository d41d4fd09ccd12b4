"""A full disk fails the work with a message, and what was stored before still opens whole."""

import contextlib
import os

import pytest

from support.archives import write_archive
from support.data import KIB, MIB, content, samples, write_files, write_shard
from support.disk import NO_SPACE
from support.programs import BATCHFS, failure_of, output_of
from support.trees import files_in


def grow(source):
    return write_shard(source, "added.tar", samples("{}", 1000, 1))


@pytest.mark.parametrize("flags", [(), ("--publish",)], ids=["local", "published"])
def test_index(disk, mount, flags):
    mount.index = disk.root / "index"
    source = disk.root / "data"
    files = write_shard(source, "a.tar", samples("{}", 5, KIB))
    first = mount.reindex(source, *flags)
    added = grow(source)

    for _ in disk.shortages(*mount.index_command(source, *flags)):
        fs = mount(source)
        assert fs.version() == first
        fs.assert_serves(files)
        fs.unmount()
    assert mount(source).names() == sorted(files | added)
    assert [number for number, _ in mount.versions(source)] == [1, 2]


def test_failed_index_gives_its_space_back(disk, mount, source):
    mount.index = disk.root / "index"
    mount.reindex(source)
    grow(source)
    disk.leave(100 * KIB)
    assert NO_SPACE in failure_of(*mount.index_command(source))
    assert os.statvfs(disk.root).f_bavail * os.statvfs(disk.root).f_frsize == 100 * KIB


def test_first_mount(disk, mount, source, files):
    mount.index = disk.root / "index"
    disk.leave(0)
    assert NO_SPACE in mount.failure(source)
    disk.clear()
    mount(source).assert_serves(files)


def test_refresh(disk, mount, source, files):
    mount.index = disk.root / "index"
    fs = mount(source)
    first = fs.version()
    added = grow(source)
    for _ in disk.shortages(BATCHFS, "refresh", fs.root):
        assert mount.versions(source) == [fs.version()] == [first]
        fs.assert_serves(files)
    assert fs.names() == sorted(files | added)


def test_pack(disk, mount, tmp_path, source):
    write_files(source, samples("{}.jpg", 60, 9 * KIB))
    command = BATCHFS, "pack", "--shard-size", "64K", source
    destination = disk.root / "out"
    for _ in disk.shortages(*command, destination):
        with contextlib.suppress(FileNotFoundError):
            if os.listdir(destination):
                assert "pack" in mount.failure(destination)
    output_of(*command, tmp_path / "roomy")
    assert files_in(destination) == files_in(tmp_path / "roomy")


@pytest.mark.parametrize("room", [0, 1500 * KIB], ids=["no room", "some room"])
def test_cache(disk, mount, source, engine, room):
    files = write_archive(source, "large.zip", {"x": content("x", 3 * MIB)})
    for number in range(3):
        files |= write_archive(source, f"{number}.tar.gz", samples(f"{number}-{{}}", 10, 100 * KIB))
    fs = mount(source, engine, f"cache={disk.root}/cache")
    disk.leave(room)
    fs.assert_serves(files)
    disk.clear()
    fs.assert_serves(files)
