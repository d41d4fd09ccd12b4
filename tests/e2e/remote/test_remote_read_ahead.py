"""Prefetching and read-ahead, as the store sees them."""

import os
import random
from contextlib import ExitStack

import pytest

from support import faults
from support.data import KIB, MIB, content, samples, write_sparse
from support.programs import BATCHFS, TIMEOUT, output_of, run, started, wait_until
from support.proxy import traffic
from support.stores import UNCACHED, assert_reads, mount_cold, size_of
from support.streams import RAW, manifest

OPTIONS = "fetch=samples", "hedge=off"
WINDOW = 64 * MIB


def prefetch(fs, *names):
    (fs.control / "prefetch").write_bytes(manifest(*names))


def assert_cached(fs, store, files, names=None):
    with store.proxy.recording() as seen:
        assert_reads(fs, files, names)
    assert seen == []


def mount_sparse(mount, site, count, size, *options):
    for number in range(count):
        write_sparse(site.folder / f"{number:02}.bin", size, {})
    fs = mount(f"{site.url}{{00..{count - 1:02}}}.bin", "archives=files", *options)
    site.proxy.settle()
    return fs


def test_prefetch_file_fetches_what_it_names_in_the_background(mount, store):
    source, files = store.put_shards(2, 40)
    fs = mount_cold(mount, source, *OPTIONS)
    names = list(files)[::8]
    with store.proxy.fault(faults.hold) as seen:
        prefetch(fs, *names)
        wait_until(lambda: len(seen) == len(names), "all are asked for")
    store.proxy.settle()
    assert traffic(seen) < 1.2 * size_of(files, names)
    assert_cached(fs, store, files, names)


def test_command_waits_for_a_whole_directory(mount, bucket):
    _, files = bucket.put_shards(2, 20)
    files |= bucket.put(samples("loose/deep/{}", 10, KIB))
    wanted = [name for name in files if not name.startswith("1.tar")]
    fs = mount_cold(mount, bucket.url, *OPTIONS)
    with bucket.proxy.fault(faults.delay(0.1)) as seen:
        output_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=manifest("0.tar", "loose"))
    assert not any(request.path.endswith("1.tar") for request in seen)
    with bucket.proxy.down():
        assert_reads(fs, files, wanted)


def test_command_reports_what_it_could_not_fetch(mount, site):
    source, files = site.put_shards(2, 5)
    fs = mount_cold(mount, source, *OPTIONS, "timeout=0.3")
    command = BATCHFS, "prefetch", fs.root, "--wait"
    result = run(*command, stdin=manifest("absent"))
    assert result.returncode == 1 and "absent" in result.stderr
    with site.proxy.down():
        assert run(*command, stdin=manifest(*files)).returncode == 1


def test_prefetch_keeps_the_order(mount, bucket):
    files = bucket.put(samples("{}", 30, KIB))
    fs = mount(bucket.url, *OPTIONS, "connections=2")
    names = random.Random(0).sample(list(files), len(files))
    with bucket.proxy.recording() as seen:
        output_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=manifest(*names))
    assert [os.path.basename(request.path) for request in seen] == names


@pytest.mark.concurrent
def test_stalled_prefetch_never_starves_a_reader(mount, bucket):
    files = bucket.put(samples("later/{}", 40, KIB) | samples("now/{}", 10, KIB))
    later, now = list(files)[:40], list(files)[40:]
    fs = mount(bucket.url, *OPTIONS, "connections=4")
    with bucket.proxy.fault(faults.hold, times=2) as held, bucket.proxy.recording() as seen:
        prefetch(fs, *later)
        wait_until(lambda: len(held) == 2, "prefetching has its half of the connections")
        # The last of `later` waits in the queue, and must overtake the rest.
        assert_reads(fs, files, [*now, later[-1]])
    assert len(seen) <= 2 + len(now) + 1


@pytest.mark.concurrent
def test_unmounting_and_interrupting_do_not_wait_for_prefetching(mount, site, tmp_path):
    source, files = site.put_shards(2, 20)
    fs = mount_cold(mount, source, *OPTIONS)
    (tmp_path / "manifest").write_bytes(manifest(*list(files)[::4]))
    with site.proxy.fault(faults.hold) as held:
        with started(BATCHFS, "prefetch", fs.root, tmp_path / "manifest", "--wait") as command:
            wait_until(lambda: held, "prefetching starts")
            command.terminate()
            command.wait(TIMEOUT / 4)
        fs.unmount()


def test_prefetch_beyond_the_tiers_stays_a_window_ahead(mount, site):
    fs = mount_sparse(mount, site, 40, 4 * MIB, *UNCACHED)
    names = fs.names()
    with site.proxy.recording() as whole:
        with site.proxy.recording() as ahead:
            start = len(site.proxy.requests)
            prefetch(fs, *names)
            wait_until(lambda: traffic(site.proxy.requests[start:]) > WINDOW / 2, "it is ahead")
            site.proxy.settle()
        assert traffic(ahead) <= WINDOW + 4 * MIB
        for name in names[:10]:
            assert fs.raw(name) == [bytes(4 * MIB)]
        wait_until(lambda: traffic(site.proxy.requests[start:]) > WINDOW + 20 * MIB, "it moves on")
        site.proxy.settle()
    touched = {request.path for request in whole}
    assert traffic(whole) <= len(touched) * 4 * MIB, "something was fetched twice"
    assert len(touched) <= 10 + WINDOW // (4 * MIB) + 2


@pytest.mark.concurrent
def test_batch_is_fetched_ahead_of_its_reader(mount, bucket):
    files = bucket.put(samples("{}", 60, 50 * KIB))
    fs = mount(bucket.url, *UNCACHED)
    with fs.ctl() as ctl, bucket.proxy.fault(faults.delay(0)) as seen:
        ctl.write(manifest(RAW, *files))
        ctl.read(4 * KIB)
        wait_until(lambda: len(seen) == len(files), "all are asked for")
        assert ctl.readall().endswith(files["59"])
    assert len(seen) == len(files)


@pytest.mark.parametrize("tiers", [OPTIONS, UNCACHED], ids=["cached", "uncached"])
def test_file_that_is_read_in_order_is_fetched_ahead(mount, bucket, tiers):
    data = bucket.put({"big": content("big", 24 * MIB)})["big"]
    fs = mount(bucket.url, *tiers)
    with open(fs.root / "big", "rb") as file, bucket.proxy.fault(faults.delay(0)) as seen:
        head = b"".join(file.read(64 * KIB) for _ in range(64))
        wait_until(lambda: traffic(seen) >= len(head) + 2 * MIB, "the store is ahead")
        assert head + file.read() == data
    assert traffic(seen) <= 1.1 * len(data) and len(seen) < 100


def test_scattered_reads_of_a_file_are_not_fetched_ahead(mount, site):
    fs = mount_sparse(mount, site, 2, 256 * MIB, *OPTIONS)
    with open(fs.root / "00.bin", "rb", buffering=0) as file, site.proxy.recording() as seen:
        for place in random.Random(0).sample(range(1, 256), 30):
            assert os.pread(file.fileno(), 4 * KIB, place * MIB) == bytes(4 * KIB)
        site.proxy.settle()
    assert traffic(seen) <= 30 * 64 * KIB


@pytest.mark.concurrent
def test_directory_that_is_read_in_order_is_fetched_ahead(mount, bucket):
    files = bucket.put(samples("cat/{:02}", 60, 5 * KIB))
    fs = mount(bucket.url, *OPTIONS)
    names = [f"cat/{name}" for name in os.listdir(fs.root / "cat")]
    with bucket.proxy.fault(faults.delay(0)) as seen:
        for name in names[:20]:
            assert (fs.root / name).read_bytes() == files[name]
        wait_until(lambda: len(seen) >= 30, "the store is ahead")
        for name in names[20:]:
            assert (fs.root / name).read_bytes() == files[name]
    assert len(seen) == len(files)


def test_shard_that_is_read_in_order_takes_few_requests(mount, site):
    source, files = site.put_shards(2, 300)
    fs = mount_cold(mount, source, *UNCACHED)
    with site.proxy.recording() as seen:
        assert {name: (fs.root / name).read_bytes() for name in files} == files
    assert len(seen) < len(files) / 5 and traffic(seen) < 1.2 * size_of(files)


def test_files_that_are_read_in_no_order_are_not_fetched_ahead(mount, site):
    source, files = site.put_shards(2, 300)
    fs = mount_cold(mount, source, *UNCACHED)
    names = random.Random(0).sample(list(files), 60)
    with site.proxy.recording() as seen:
        for name in names:
            assert (fs.root / name).read_bytes() == files[name]
        site.proxy.settle()
    assert traffic(seen) <= 2 * size_of(files, names)


@pytest.mark.parametrize("way", ["files", "batches"])
def test_read_ahead_has_one_budget_however_many_read(mount, site, web, way):
    count, size = 48, 64 * MIB
    for number in range(count):
        write_sparse(site.folder / f"{number:02}.bin", size, {})
    source = f"{web.url}/{site.name}/{{00..{count - 1}}}.bin"
    fs = mount(source, "archives=files", *UNCACHED)
    before, most = fs.memory(), 0
    with ExitStack() as stack:
        readers = []
        for name in fs.names():
            readers.append(stack.enter_context(
                open(fs.root / name, "rb", buffering=0) if way == "files" else fs.ctl()))
            if way == "batches":
                readers[-1].write(manifest(name))
        for reader in readers * 12:
            assert reader.read(256 * KIB)
            most = max(most, fs.memory())
    # Beside the window: the sanitizer's own, and the buffers of requests and threads.
    assert most - before < 2 * WINDOW


def test_streams_that_share_the_budget_are_each_read_ahead(mount, site):
    fs = mount_sparse(mount, site, 3, 256 * MIB, *UNCACHED)
    with ExitStack() as stack:
        streams = [stack.enter_context(fs.ctl()) for _ in range(3)]
        for stream, name in zip(streams, fs.names()):
            stream.write(manifest(name))
        for stream in streams * 24:
            assert stream.read(MIB)
        site.proxy.settle()
        with site.proxy.down():
            for stream in streams:
                assert stream.read(MIB)
