"""`.batchfs/prefetch`, with a local source, whose cache is the page cache."""

import os

import pytest

from support import protocol
from support.data import KIB, evict, samples, write_file, write_files, write_shard
from support.programs import output_of, shell, wait_until
from support.streams import CONTINUE, fails_with, manifest

SIZE = 64 * KIB


@pytest.fixture
def cold(mount, source):
    for folder in "a", "a/deep", "b":
        write_files(source, samples(folder + "/{}", 3, SIZE))
    fs = mount(source)
    evict(source)
    assert cached(source) == set()
    return fs


def cached(source):
    paths = [path for path in source.rglob("*") if path.is_file()]
    sizes = map(int, output_of("fincore", "-nb", "-o", "RES", *paths).split())
    return {str(path.relative_to(source)) for path, size in zip(paths, sizes) if size >= SIZE}


def fetch(fs, *lines):
    with open(fs.control / "prefetch", "wb", buffering=0) as file:
        file.write(manifest(*lines))
        os.fsync(file.fileno())


def test_fsync_returns_once_files_and_whole_directories_are_cached(cold, source):
    fetch(cold, "b/1", "a/deep/")
    assert cached(source) == {"b/1", "a/deep/0", "a/deep/1", "a/deep/2"}
    fetch(cold, ".")
    assert cached(source) == set(cold.names())


def test_close_fetches_in_the_background(cold, source):
    shell("echo b > prefetch", cold.control)
    wait_until(lambda: cached(source) == {"b/0", "b/1", "b/2"}, "b is cached")


def test_read_only_descriptor_queues_by_ioctl(cold, source):
    with open(cold.control / "prefetch", "rb") as file:
        protocol.send(file, b"b/2\0\0", protocol.EXACT)
        os.fsync(file.fileno())
        assert file.read() == b""
    assert cached(source) == {"b/2"}


@pytest.mark.parametrize(
    "line, code", [("nope", "ENOENT"), ("b/0\t1\t99999", "ERANGE"), ("b\t0\t1", "EISDIR")]
)
def test_bad_manifest_fails_its_close_and_fetches_nothing(cold, source, line, code):
    with fails_with(code):
        (cold.control / "prefetch").write_bytes(manifest("b/1", line))
    assert f"prefetch: line 2: {line.split()[0]}: " in cold.errors()
    fetch(cold, CONTINUE, line, "b/2")
    assert cached(source) == {"b/2"}


def test_changed_shard_fails_the_wait_but_not_the_other_files(mount, source):
    write_shard(source, "a.tar", samples("{}", 3, SIZE))
    write_files(source, samples("z{}", 2, SIZE))
    fs = mount(source)
    write_file(source / "a.tar", b"changed")
    evict(source)
    with open(fs.control / "prefetch", "wb", buffering=0) as file:
        file.write(b".")
        with fails_with("ESTALE"):
            os.fsync(file.fileno())
        assert "a.tar: " in protocol.failure(file) and "prefetch: a.tar: " in fs.errors()
    assert cached(source) == {"z0", "z1"}
    fetch(fs, CONTINUE, ".")
