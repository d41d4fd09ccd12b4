"""Memory and descriptors stay bounded, whatever the batch or the dataset."""

import concurrent.futures
import contextlib
import os
import random

import pytest

from support.data import (
    GIB, KIB, MIB, content, evict, samples, write_files, write_shard, write_sparse,
)
from support.streams import RAW, entries, manifest, send

MEMORY_LIMIT = 128 * MIB
LOW_DESCRIPTOR_LIMIT = "prlimit", "--nofile=64:64"


def test_50_gb_batch_streams_in_bounded_memory(mount, source, engine):
    count, sample = 50_000, content("sample", MIB)
    write_shard(source, "a.tar", {"x": sample})
    fs = mount(source, engine)
    table_size = 8 + 8 * count

    with fs.ctl() as ctl:
        send(ctl, manifest(RAW) + manifest("a.tar/x") * count)
        assert len(ctl.read(table_size)) == table_size
        for _ in range(512):
            assert ctl.read(MIB) == sample
            assert fs.memory() < MEMORY_LIMIT
        ctl.seek((count - 513) * MIB, os.SEEK_CUR)
        assert (ctl.read(MIB), ctl.read(MIB)) == (sample, b"")


def test_stalled_readers_of_huge_cold_batches_hold_bounded_memory(mount, source, engine):
    write_sparse(source / "huge", 50 * GIB, {})
    fs = mount(source, engine)

    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(fs.ctl()) for _ in range(32)]
        for number, ctl in enumerate(readers):
            starts = (number * GIB + step * 300 * KIB for step in range(3000))
            send(ctl, manifest(*(f"huge\t{start}\t{100 * KIB}" for start in starts), "huge"))
            assert len(ctl.read(MIB)) == MIB
        # Any read-ahead goes on for as long as the daemon has other work.
        for _ in range(200):
            assert fs.raw("huge\t0\t1") == [b"\0"]
            assert fs.memory() < MEMORY_LIMIT


def test_many_batches_leave_no_descriptors_behind(fs, files):
    def open_files():
        return [target for target in fs.descriptors().values() if target.startswith("/")]

    fs.raw(*files)
    before = len(open_files())
    for _ in range(50):
        fs.raw(*files)
    assert len(open_files()) <= before


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    """Many times more shards and loose files than the low limit has descriptors."""
    root = tmp_path_factory.mktemp("many_files")
    files = write_files(root, samples("loose/{}", 500, 300))
    for number in range(500):
        files |= write_shard(root, f"shards/{number}.tar", samples(f"{number}-{{}}", 2, 300))
    return root, files


@pytest.mark.parametrize("cold", [False, True], ids=["warm", "cold"])
def test_batches_span_more_sources_than_there_are_descriptors(mount, many_files, engine, cold):
    root, files = many_files
    fs = mount(root, engine, prefix=LOW_DESCRIPTOR_LIMIT)
    if cold:
        evict(root)

    orders = [random.Random(seed).sample(list(files), len(files)) for seed in range(8)]
    with concurrent.futures.ThreadPoolExecutor(len(orders)) as pool:
        for names, found in zip(orders, pool.map(lambda names: fs.raw(*names), orders)):
            assert list(zip(names, found)) == entries(files, names)


def test_more_files_are_open_than_the_daemon_has_descriptors(mount, many_files):
    root, files = many_files
    fs = mount(root, prefix=LOW_DESCRIPTOR_LIMIT)
    names = list(files)[::5]
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(open(fs.root / name, "rb")) for name in names]
        assert [file.read() for file in opened] == [files[name] for name in names]


def test_tree_has_more_levels_than_the_daemon_has_descriptors(mount, source):
    files = write_files(source, {"d/" * depth + "f": b"%d" % depth for depth in (0, 75, 150)})
    fs = mount(source, prefix=LOW_DESCRIPTOR_LIMIT)
    assert fs.tar(*files) == list(files.items())
