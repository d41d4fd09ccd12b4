"""A published object may be replaced by an identical copy, as rsync does, and then reads again."""

import pytest

from support.archives import write_archive
from support.data import KIB, content, samples, write_file, write_files
from support.stores import assert_reads

OBJECTS = "a.tar", "b.tar.gz", "c.zip", "large", "small"


@pytest.fixture
def files(source):
    files = write_files(source, {"large": content("large", 900 * KIB), "small": b"small"})
    for name in OBJECTS[:3]:
        files |= write_archive(source, name, samples(name + "{}", 4, 100 * KIB))
    return files


def replace(path, data=None):
    write_file(path.with_name("new"), data or path.read_bytes()).rename(path)


def replace_all(source):
    for name in OBJECTS:
        replace(source / name)


def test_one_refresh_takes_a_copy_in(mount, source, files):
    mount.reindex(source, "--publish")
    fs = mount(source)
    for _ in range(2):
        assert_reads(fs, files)
        replace_all(source)
        fs.refresh()
    fs.assert_serves(files)
