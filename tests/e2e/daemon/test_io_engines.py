"""Cold data is read through io_uring, or without it where it is forbidden."""

import concurrent.futures
import os
import random

import pytest

from support.data import KIB, evict, evict_file, samples, write_files, write_shard
from support.programs import forbidding, wait_until
from support.streams import entries

RING_CALLS = "io_uring_setup", "io_uring_enter", "io_uring_register"


@pytest.fixture
def files(source):
    return {
        **write_shard(source, "small.tar", samples("{}", 1000, KIB)),
        **write_shard(source, "medium.tar", samples("{}", 300, 10 * KIB)),
        **write_shard(source, "large.tar", samples("{}", 3, 1500 * KIB)),
        **write_files(source, samples("loose/{}", 20, 10 * KIB)),
    }


def shuffled(files, seed=0):
    return random.Random(seed).sample(list(files), len(files))


def notices(fs):
    return [line for line in fs.log().splitlines() if "io_uring" in line]


def read_cold_from_many_threads(fs, source, files):
    evict(source)
    orders = [shuffled(files)[start::8] for start in range(8)]
    with concurrent.futures.ThreadPoolExecutor(len(orders)) as pool:
        for names, found in zip(orders, pool.map(lambda names: fs.tar(*names), orders)):
            assert found == entries(files, names)


@pytest.mark.parametrize("order", [list, shuffled, reversed], ids=lambda order: order.__name__)
@pytest.mark.concurrent
def test_cold_batch_comes_in_manifest_order(mount, source, files, engine, order):
    fs = mount(source, engine)
    evict(source)
    names = list(order(files))
    assert fs.tar(*names) == entries(files, names)


def test_batch_from_a_partly_resident_shard(mount, source, files, engine):
    fs = mount(source, engine)
    shard = source / "medium.tar"
    evict_file(shard)
    with open(shard, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for offset in range(0, shard.stat().st_size, 24 * KIB):
            os.pread(file.fileno(), 12 * KIB, offset)
    assert fs.tar(*shuffled(files)) == entries(files, shuffled(files))


@pytest.mark.concurrent
def test_cold_file_reads(mount, source, files, engine):
    fs = mount(source, engine)
    evict(source)
    names = shuffled(files)[:100] + ["large.tar/1"]
    assert [(name, (fs.root / name).read_bytes()) for name in names] == entries(files, names)


@pytest.mark.concurrent
def test_cold_reads_use_a_ring_unless_the_log_says_why_not(fs, source, files):
    read_cold_from_many_threads(fs, source, files)
    assert ("anon_inode:[io_uring]" in fs.descriptors().values()) != bool(notices(fs))


@pytest.mark.parametrize("error", ["EPERM", "ENOSYS"])
def test_forbidden_io_uring_is_said_once_and_worked_around(mount, source, files, error):
    fs = mount(source, prefix=forbidding(error, *RING_CALLS))
    read_cold_from_many_threads(fs, source, files)
    fs.unmount()
    assert len(notices(fs)) == 1


@pytest.mark.parametrize("call", ["io_uring_enter:3:0", "io_uring_enter:3:1"],
                         ids=["submit", "wait"])
def test_ring_that_fails_is_given_up(mount, source, files, call):
    fs = mount(source, prefix=forbidding("EINVAL", call))

    def has_given_up():
        read_cold_from_many_threads(fs, source, files)
        return notices(fs)

    wait_until(has_given_up, "the mount reads with pread")
    assert len(notices(fs)) == 1


@pytest.mark.concurrent
def test_io_pread_never_touches_io_uring(mount, source, files):
    fs = mount(source, "io=pread", prefix=forbidding("KILL", *RING_CALLS))
    read_cold_from_many_threads(fs, source, files)
