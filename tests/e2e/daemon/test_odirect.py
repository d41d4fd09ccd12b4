"""Batches that are read past the page cache, some time before they are asked for."""

import concurrent.futures
import os
import random
import shutil
import threading

import pytest

from support.data import KIB, MIB, cached_bytes, evict, samples, write_files, write_shard
from support.library import connected
from support.programs import BATCHFS, forbidding, output_of
from support.streams import RAW, entries, fails_with, manifest, raw_entries

ODIRECT = "io=odirect"


@pytest.fixture
def files(source):
    return {
        **write_shard(source, "small.tar", samples("{}", 600, KIB + 1)),
        **write_shard(source, "medium.tar", samples("{}", 60, 100 * KIB + 3)),
        **write_shard(source, "large.tar", samples("{}", 2, 3 * MIB + 5)),
        **write_files(source, samples("loose/{}", 20, 10 * KIB)),
    }


def shuffled(files, seed=0):
    return random.Random(seed).sample(list(files), len(files))


def evict_or_skip(source):
    evict(source)
    if cached_bytes(source / "medium.tar") > 0:
        pytest.skip("the tests' folder is in memory")


@pytest.mark.parametrize("order", [list, shuffled], ids=lambda order: order.__name__)
@pytest.mark.parametrize("step", [4 * KIB + 1, 16 * MIB])
def test_batch_leaves_the_page_cache_alone(mount, source, files, order, step):
    fs = mount(source, ODIRECT)
    evict_or_skip(source)
    names = order(files)
    with fs.ctl() as ctl:
        ctl.write(manifest(RAW, *names))
        stream = b"".join(iter(lambda: ctl.read(step), b""))
    assert raw_entries(stream) == [files[name] for name in names]
    assert cached_bytes(source / "medium.tar") + cached_bytes(source / "large.tar") < MIB


def test_library_takes_such_batches_through_the_mount(mount, source, files):
    with connected(mount(source, ODIRECT).root) as client:
        assert client.get(list(files)) == list(files.values())
        assert client.direct_bytes() == 0


@pytest.mark.concurrent
def test_readers_of_the_same_samples_come_and_go(mount, source, files):
    fs = mount(source, ODIRECT)

    def read(seed):
        names = shuffled(files, seed % 2)
        with fs.ctl() as abandoned:
            abandoned.write(manifest(*names))
            abandoned.read(1)
        assert fs.tar(*names) == entries(files, names)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(read, range(6)))


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"\xff" * path.stat().st_size)


@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, MIB + 1), os.unlink],
                         ids=["overwritten", "cut", "deleted"])
def test_change_after_the_read_ahead_is_still_noticed(mount, source, files, change):
    with mount(source, ODIRECT).ctl() as ctl:
        ctl.write(manifest(RAW, *(name for name in files if name.startswith("medium"))))
        ctl.read(4 * KIB)
        change(source / "medium.tar")
        with fails_with("ESTALE"):
            ctl.read(MIB)


@pytest.mark.concurrent
def test_writer_that_races_readers_never_mixes_its_bytes_in(mount, source):
    shards = {f"{number}.tar": write_shard(source, f"{number}.tar", samples("{}", 40, 100 * KIB))
              for number in range(6)}
    fs = mount(source, ODIRECT)
    for number, (path, members) in enumerate(shards.items()):
        writer = threading.Timer(number / 500, overwrite, (source / path,))
        writer.start()
        with fails_with("ESTALE"):
            while True:
                assert fs.raw(*members) == list(members.values())
        writer.join()


def test_copy_that_takes_a_shards_place_meanwhile_is_read_instead(mount, source, files, tmp_path):
    output_of(BATCHFS, "index", source, "--publish")
    names = [name for name in files if name.startswith("medium")]
    shutil.copy(source / "medium.tar", tmp_path / "copy")
    with mount(source, ODIRECT).ctl() as ctl:
        ctl.write(manifest(RAW, *names))
        head = ctl.read(4 * KIB)
        overwrite(source / "medium.tar")
        os.replace(tmp_path / "copy", source / "medium.tar")
        assert raw_entries(head + ctl.readall()) == [files[name] for name in names]


@pytest.mark.parametrize("call", ["io_uring_setup", "io_uring_enter:3:0", "io_uring_enter:3:1"],
                         ids=["setup", "submit", "wait"])
def test_batch_does_without_a_ring_that_fails(mount, source, files, call):
    fs = mount(source, ODIRECT, prefix=forbidding("EINVAL", call))
    assert fs.tar(*shuffled(files)) == entries(files, shuffled(files))
