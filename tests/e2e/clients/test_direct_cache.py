"""Direct reads from the disk cache, and clients of a source that is slow or down."""

import textwrap

import pytest

from support import faults
from support.data import KIB, MIB, evict, samples, write_file, write_shard
from support.library import CONTINUE, WAIT, connected, in_container, python_with_library
from support.programs import output_of, wait_until
from support.stores import mount_cold, size_of
from support.streams import fails_with


@pytest.fixture
def files(source):
    return {
        **write_shard(source, "a.tar", samples("a{}", 20, 100 * KIB + 1)),
        **write_shard(source, "b.tar", samples("b{}", 2, 3 * MIB + 7)),
    }


def cached(tmp_path, *more):
    return f"cache={tmp_path / 'cache'}", "cache_size=256M", "ram_size=0", *more


def direct_share(client, files, **limits):
    before = client.direct_bytes()
    assert client.get(list(files), **limits) == list(files.values())
    return (client.direct_bytes() - before) / size_of(files)


def wait_for_the_disk_tier(client, files):
    wait_until(lambda: direct_share(client, files) == 1, "all is read directly")


@pytest.mark.parametrize("fetch, flags", [("samples", ""), ("blocks", "--checksum")])
def test_cache_is_read_with_the_source_out_of_sight(mount, source, files, tmp_path, fetch, flags):
    mount.reindex(source, *flags.split())
    fs = mount(source, *cached(tmp_path, f"fetch={fetch}"))
    with connected(fs.root, prefix=in_container(f"mount -t tmpfs none {source}")) as client:
        wait_for_the_disk_tier(client, files)
        evict(tmp_path / "cache")
        assert direct_share(client, files, count=1) == 1
        ranges = [("b.tar/b1", start, 300 * KIB + start % 9) for start in (0, 2039, 2040, MIB - 1)]
        assert client.get(ranges) == [files[name][start:][:size] for name, start, size in ranges]


def test_what_ram_holds_is_not_read_from_the_disk(mount, source, files, tmp_path):
    fs = mount(source, *cached(tmp_path, "ram_size=256M"))
    with connected(fs.root) as client:
        client.prefetch(list(files), WAIT)
        assert (tmp_path / "cache/batchfs.blocks").stat().st_blocks * 512 > size_of(files)
        assert direct_share(client, files) == 0


def test_damaged_cache_never_gives_wrong_bytes(mount, source, files, tmp_path):
    with connected(mount(source, *cached(tmp_path)).root) as client:
        wait_for_the_disk_tier(client, files)
        with open(tmp_path / "cache/batchfs.blocks", "r+b") as blocks:
            stored = blocks.read(64 * MIB)
            for name in "a.tar/a7", "b.tar/b1":
                # A piece may be split between two leaves.
                places = [stored.find(files[name][start:][:32]) for start in (50_000, 50_100)]
                assert max(places) > 0
                blocks.seek(max(places))
                blocks.write(b"damage")
        assert direct_share(client, files) < 1
        wait_for_the_disk_tier(client, files)


def test_container_with_another_file_for_the_cache(mount, source, files, tmp_path):
    fs = mount(source, *cached(tmp_path))
    with connected(fs.root) as client:
        wait_for_the_disk_tier(client, files)
    other = write_file(tmp_path / "other", bytes(32 * MIB))
    container = in_container(f"mount --bind {other} {tmp_path}/cache/batchfs.blocks")
    with connected(fs.root, prefix=container) as client:
        assert direct_share(client, files) == 0


def test_remote_samples_are_prefetched_and_then_read_directly(mount, site, tmp_path):
    url, files = site.put_shards(2, 10, 100 * KIB)
    half = dict(list(files.items())[::2])
    fs = mount_cold(mount, url, *cached(tmp_path, "fetch=samples"))
    with connected(fs.root) as client:
        client.prefetch(list(half), WAIT)
        with site.proxy.down():
            wait_for_the_disk_tier(client, half)
        assert direct_share(client, files) >= 0.5


def test_submitted_batch_is_fetched_before_it_is_received(mount, site):
    url, files = site.put_shards(1, 10)
    with connected(mount_cold(mount, url).root) as client:
        with site.proxy.fault(faults.hold) as requests:
            batch = client.submit(list(files))
            wait_until(lambda: requests, "the store is asked")
        assert client.receive(batch) == list(files.values())


def test_store_that_is_down_is_no_samples_fault(mount, site):
    url, files = site.put_shards(1, 2, 100 * KIB)
    fs = mount_cold(mount, url, "timeout=1")
    script = """
        import batchfs, sys
        try:
            batchfs.open(sys.argv[1]).get(sys.argv[2:], on_error="continue")
        except OSError as error:
            print(type(error).__name__, error.errno)
        """
    with connected(fs.root) as client, site.proxy.down():
        with fails_with("EIO"):
            client.get(list(files), CONTINUE)
        command = *python_with_library(), "-c", textwrap.dedent(script), fs.root, *files
        assert output_of(*command) == b"OSError 5\n"


def test_pythons_signal_handlers_run_while_it_waits(mount, site):
    url, files = site.put_shards(1, 4, 100 * KIB)
    fs = mount_cold(mount, url)
    script = """
        import batchfs, signal, sys
        ticks = []
        fs = batchfs.open(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        samples = fs.get(sys.argv[2:])
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert len(ticks) > 1, ticks
        sys.stdout.buffer.writelines(samples)
        """
    with site.proxy.fault(faults.delay(1)):
        output = output_of(*python_with_library(), "-c", textwrap.dedent(script), fs.root, *files)
    assert output == b"".join(files.values())


def test_signal_ends_a_wait_after_part_of_the_batch_has_come(mount, site):
    url, files = site.put_shards(2, 4, MIB)
    fs = mount_cold(mount, url, "fetch=samples", "cache_size=0")
    names = sorted(files)
    fs.raw(*names[:4])
    script = """
        import batchfs, signal, sys
        fs = batchfs.open(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
        signal.alarm(1)
        fs.get(sys.argv[2:])
        sys.exit(1)
        """
    with site.proxy.fault(faults.hold):
        output_of(*python_with_library(), "-c", textwrap.dedent(script), fs.root, *names)
