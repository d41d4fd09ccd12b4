"""Where an index has checksums no unchecked byte leaves, and damage ends with its repair."""

import os
import random
import shutil
import signal
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import faults
from support.archives import archive_of, zip_of
from support.cluster import LONG_PEER_TIMEOUT, client_of, peers, reserved
from support.data import (
    KIB, MIB, content, damage, flip_bit, members, samples, tar_of, write_file, write_files,
    write_shard,
)
from support.library import connected
from support.programs import BATCHFS, output_of, run, wait_until
from support.proxy import traffic
from support.stores import UNCACHED, assert_reads, size_of
from support.streams import fails_with, request as json_request
from support.trees import copy_of

# Around the sizes at which a part of a sample is read in another way.
SIZES = [70 * KIB, 300 * KIB + 1, 3 * MIB + 5, 33 * MIB]
BLOCK = 256 * KIB
PADDING = {"before": content("before", 3 * MIB + 77 * KIB)}
TOUCH_MAPPING = "import mmap, os, sys; mmap.mmap(os.open(sys.argv[1], 0), 0, prot=1)[:]"


def read_at(path, offset, size):
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)


def through_library(fs, wanted):
    with connected(fs.root) as library:
        return library.get([wanted], capacity=64 * MIB)


def epoch_shard(fs):
    [shard] = (fs.control / "epochs/seed=1,size=10").glob("*.tar")
    return shard.read_bytes()


def beside_the_damage(fs):
    """The start of the block that holds the middle of the sample."""
    return (fs.root / "bad").stat().st_size // 2 // BLOCK * BLOCK


ROUTES = {
    "file": lambda fs: (fs.root / "bad").read_bytes(),
    "part of the file": lambda fs: read_at(fs.root / "bad", beside_the_damage(fs), 10),
    "raw stream": lambda fs: fs.raw("before", "bad"),
    "range": lambda fs: fs.raw(f"bad\t{beside_the_damage(fs)}\t10"),
    "zip stream": lambda fs: fs.stream(json_request({"objname": "bad"}, mime=".zip")),
    "epoch": epoch_shard,
    "library": lambda fs: through_library(fs, "bad"),
    "library range": lambda fs: through_library(fs, ("bad", beside_the_damage(fs), 10)),
}


@pytest.mark.parametrize("size", SIZES)
def test_no_route_gives_any_part_of_a_damaged_block(mount, source, size):
    sample = content("bad", size)
    write_shard(source, "a.tar", PADDING | {"bad": sample})
    mount.reindex(source, "--publish", "archives=merge")
    copy = copy_of(source, "copy")
    damage(copy / "a.tar", sample)

    fs = mount(copy)
    assert fs.raw("before") == [PADDING["before"]]
    for route in ROUTES.values():
        # Each route must find the damage for itself.
        fs.refresh()
        with fails_with("EIO"):
            route(fs)
    assert run(sys.executable, "-c", TOUCH_MAPPING, fs.root / "bad").returncode == -signal.SIGBUS
    assert "bad does not match its checksum" in fs.errors()
    if size > 2 * BLOCK:
        fs.refresh()
        assert fs.raw("bad\t5\t10", f"bad\t{size - 5}\t5") == [sample[5:15], sample[-5:]]


@pytest.mark.concurrent
@pytest.mark.parametrize("kind", ["tar", "zst", "zip"])
def test_parts_of_sound_samples_are_exact(mount, source, kind):
    files = {str(size): content(str(size), size) for size in [1, 64 * KIB, *SIZES[:-1]]}
    write_file(source / f"a.{kind}".replace("zst", "tar.zst"), archive_of(kind, files))
    mount.reindex(source, "--checksum", "archives=merge")
    fs = mount(source, "archives=merge")

    def read_ranges(seed):
        chance = random.Random(seed)
        for name, data in chance.choices(list(files.items()), k=40):
            edges = [0, len(data), chance.randrange(len(data)) // (64 * KIB) * 64 * KIB,
                     chance.randrange(len(data)), chance.randrange(len(data))]
            start, end = sorted(chance.sample(edges, 2))
            if start < end:
                assert fs.raw(f"{name}\t{start}\t{end - start}") == [data[start:end]]
        assert_reads(fs, files)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_ranges, range(4)))
    fs.assert_serves(files)


def spoil(request):
    reply = request.forward()
    reply.body = flip_bit(reply.body, len(reply.body) // 2)
    return reply


def is_large_read(request):
    """So that it lies in a sample, and is no probe or piece of a fingerprint."""
    return request.is_read and ("range" not in request.headers or len(request.span) > 8 * KIB)


def put_checked(mount, site, files, kind="tar"):
    name = {"tar": "a.tar", "gz": "a.tar.gz"}.get(kind, "a.zip")
    site.put({name: zip_of(files, zipfile.ZIP_STORED) if kind == "stored"
              else archive_of(kind, files)})
    mount.reindex(site.url + name, "--checksum", *UNCACHED)
    return site.url + name


def test_part_is_checked_at_every_read(mount, site):
    files = samples("{}", 1, 3 * MIB)
    fs = mount(put_checked(mount, site, files), *UNCACHED)
    wanted, expected = f"0\t{MIB + 1}\t{200 * KIB}", [files["0"][MIB + 1:][:200 * KIB]]
    assert fs.raw(wanted) == expected

    with site.proxy.recording() as seen, site.proxy.fault(spoil, times=1) as struck:
        assert fs.raw(wanted) == expected
    assert len(struck) == 1 and traffic(seen) < MIB
    with site.proxy.fault(spoil), fails_with("EIO"):
        fs.raw(wanted)


@pytest.mark.parametrize("maker", ["publish", "again", "shares", "pack", "local", "mount="])
def test_first_range_of_a_large_sample_costs_its_blocks(mount, site, source, tmp_path, maker):
    files = {"small": b"1", "large": content("large", 9 * MIB + 1), "z": content("z", MIB)}
    options, name = [], "large"
    if maker == "pack":
        write_files(tmp_path / "loose", files)
        source = tmp_path / "packed"
        output_of(BATCHFS, "pack", tmp_path / "loose", source)
    else:
        write_shard(source, "b.tar", files)
        name = "b.tar/large"
    for part in range(2 * (maker == "shares")):
        output_of(*mount.index_command(source, "--publish", f"--part {part}/2"))
    if maker == "again":
        mount.reindex(source, "--publish")
        write_shard(source, "a.tar", {"earlier": content("earlier", MIB)})
    if maker not in ("pack", "local"):
        mount.reindex(source, "--publish")
    site.upload(source)
    url = site.url
    if maker == "local":
        url, name = site.url + "b.tar", "large"
        mount.reindex(url, "--checksum", "archives=merge")
        options = ["archives=merge"]
    if maker == "mount=":
        write_files(tmp_path / "first", {"a": b"a"})
        url, name, options = tmp_path / "first", f"more/{name}", [f"mount=more={url}"]

    fs = mount(url, *options, *UNCACHED)
    routes = [lambda start: fs.raw(f"{name}\t{start}\t100")[0],
              lambda start: read_at(fs.root / name, start, 100),
              lambda start: through_library(fs, (name, start, 100))[0]]
    for start, route in zip([MIB - 50, 4 * MIB + 1, 9 * MIB - 99], routes):
        with site.proxy.recording() as seen:
            assert route(start) == files["large"][start:start + 100]
            site.proxy.settle()
        assert traffic(seen) < 3 * BLOCK


@pytest.mark.parametrize("size", [100 * KIB, 3 * MIB])
def test_stream_fetches_a_checked_sample_once(mount, site, size):
    files = samples("{}", 12 * MIB // size, size)
    fs = mount(put_checked(mount, site, files), *UNCACHED)
    with site.proxy.recording() as seen:
        assert_reads(fs, files)
        site.proxy.settle()
    assert traffic(seen) < 1.1 * size_of(files)


@pytest.mark.parametrize("fetch", ["fetch=samples", "fetch=blocks"])
@pytest.mark.parametrize("size", [40 * KIB, 2 * MIB])
@pytest.mark.parametrize("kind", ["tar", "gz", "zip", "stored"])
def test_one_corrupt_answer_is_fetched_again_and_not_kept(mount, site, kind, size, fetch):
    files = samples("{}", 3, size)
    url = put_checked(mount, site, files, kind)
    fs = mount(url, fetch, "hedge=off")
    with site.proxy.fault(spoil, times=1, when=is_large_read) as struck:
        assert_reads(fs, files)
    assert len(struck) == 1
    fs.unmount()

    assert_reads(mount(url, fetch, "checksums=off"), files)


@pytest.mark.parametrize("how", ["refresh", "remount"])
@pytest.mark.parametrize("kind", ["tar", "gz", "zip"])
def test_sample_reads_again_once_the_store_is_sound(mount, site, kind, how):
    files = samples("{}", 1, 600 * KIB)
    url = put_checked(mount, site, files, kind)
    fs = mount(url)
    with site.proxy.fault(spoil, when=is_large_read), fails_with("EIO"):
        fs.raw("0")

    if how == "refresh":
        fs.refresh()
    else:
        fs.unmount()
        fs = mount(url)
    assert_reads(fs, files)


def test_wrong_bytes_that_a_peer_holds_are_fetched_from_the_store(mount, site):
    files = samples("{:02}", 40, 256 * KIB)
    url = put_checked(mount, site, files)
    with reserved() as first, reserved() as second:
        shared = peers(first, second), LONG_PEER_TIMEOUT, "hedge=off"
        spoilt = mount(url, f"listen={first}", "checksums=off", *shared)
        client_of(spoilt)
        with site.proxy.fault(spoil, when=is_large_read):
            assert spoilt.raw(*files) != list(files.values())
            site.proxy.settle()
        assert_reads(mount(url, f"listen={second}", *shared), files)


def test_one_corrupt_answer_is_not_taken_for_a_changed_copy(mount, site, source):
    files = write_shard(source, "small.tar", samples("{}", 2, 40 * KIB))
    files |= write_shard(source, "large.tar", samples("{}", 2, MIB))
    mount.reindex(source, "--publish")
    site.upload(source)
    fs = mount(site.url, "hedge=off")
    for name in ("small.tar/0", "large.tar/0"):
        with site.proxy.fault(spoil, times=1) as struck:
            assert_reads(fs, files, [name])
        assert len(struck) == 1


@pytest.mark.parametrize("kind", ["tar", "gz", "zip"])
def test_corrupt_answer_fails_no_later_indexing(mount, site, kind):
    files = samples("{}", 20, 40 * KIB)
    name = {"gz": "a.tar.gz"}.get(kind, f"a.{kind}")
    site.put({name: archive_of(kind, files)})
    with site.proxy.fault(faults.rewrite(lambda body: body[:600] + b"x" * len(body[600:]))):
        assert run(*mount.index_command(site.url + name)).returncode == 1
    mount(site.url + name).assert_serves(files)


@pytest.mark.parametrize("flags", [(), ("--no-checksum",)], ids=str)
def test_failed_expansion_leaves_nothing_behind(mount, source, flags):
    files = samples("{}", 8, 300 * KIB)
    sound = archive_of("gz", files)
    write_file(source / "a.tar.gz", sound)
    mount.reindex(source, "--publish", "archives=merge", *flags)
    copy = copy_of(source, "copy")
    write_file(copy / "a.tar.gz", flip_bit(sound, 100 * KIB))
    fs = mount(copy)
    with fails_with("EIO"):
        fs.raw("0")
    fs.unmount()

    write_file(copy / "a.tar.gz", sound)
    for _ in ("expands it", "finds it expanded"):
        fs = mount(copy, "checksums=off")
        fs.assert_serves(files)
        fs.unmount()


def test_published_version_never_gives_a_changed_label(mount, source):
    labelled = PADDING | {"1.cls": b"label 7", "after": content("after", 5 * MIB)}
    write_shard(source, "a.tar", labelled)
    mount.reindex(source, "--publish")
    write_file(source / "new", tar_of(*members(labelled | {"1.cls": b"label 8"})))
    (source / "new").rename(source / "a.tar")
    with fails_with("EIO"):
        mount(source, "version=1").raw("a.tar/1.cls")


def has_checksums(mount, source):
    return "no checksum" not in run(*mount.command("verify", source)).stderr


def test_publishing_records_checksums_unless_told_not_to(mount, source, files):
    for number, flags in enumerate([("--no-checksum",), (), ("--no-checksum",)], 1):
        assert mount.reindex(source, "--publish", *flags)[0] == number
        assert has_checksums(mount, source) == (not flags)
    assert mount.reindex(source, "--publish", "--no-checksum")[0] == 3

    both = run(BATCHFS, "index", source, "--checksum", "--no-checksum")
    assert both.returncode == 2 and "not both" in both.stderr
    output_of(*mount.index_command(source, "--publish"))
    assert "needs --publish" in run(*mount.index_command(source, "--no-checksum")).stderr


def test_checksums_are_not_made_of_what_a_mount_cached(mount, site, tmp_path):
    files = samples("{}", 3, 200 * KIB)
    site.put({"a.tar": archive_of("tar", files)})
    url = site.url + "a.tar"
    mount.reindex(url, *UNCACHED)
    fs = mount(url, "fetch=blocks")
    with site.proxy.fault(spoil, when=is_large_read):
        assert fs.raw(*files) != list(files.values())
    fs.unmount()

    shutil.copytree(mount.index, tmp_path / "spoilt")
    output_of(BATCHFS, "pack", url, tmp_path / "packed", "-o", f"index={tmp_path}/spoilt")
    mount(tmp_path / "packed").assert_serves(files)
    mount.reindex(url, "--checksum")
    mount(url).assert_serves(files)


def test_resumed_pack_takes_no_checksum_from_a_damaged_shard(mount, source, tmp_path):
    files = write_files(source, samples("{}", 3, 400 * KIB) | {"last": content("last", 3 * MIB)})
    pack = BATCHFS, "pack", source, tmp_path / "packed", "--shard-size", "500K"
    # The thread that meets the limit can end the run before any other has finished a shard.
    wait_until(lambda: run("prlimit", f"--fsize={2 * MIB}", *pack).returncode != 0
               and any((tmp_path / "packed").glob("shard-*.tar")), "a shard is finished")
    [kept, *_] = sorted((tmp_path / "packed").glob("shard-*.tar"))
    [name] = [name for name, data in files.items() if data in kept.read_bytes()]
    damage(kept, files[name])

    output_of(*pack)
    with fails_with("EIO"):
        mount(tmp_path / "packed").raw(name)


def test_id_tells_apart_versions_that_differ_in_one_label(mount, source):
    def publish(label):
        files = PADDING | {"1.cls": label, "after": content("after", 5 * MIB)}
        write_shard(source, "a.tar", files)
        return mount.reindex(source, "--publish")[1]

    first = publish(b"7")
    assert publish(b"8") != first
    assert publish(b"7") == first


def test_going_without_a_pack_s_checksums_is_reported(mount, source, files, tmp_path):
    packed = tmp_path / "packed"
    output_of(BATCHFS, "pack", source, packed)
    assert "not checked" in mount(packed / "shard-000000.tar").log()
    assert "published version 1" in run(BATCHFS, "pack", packed, tmp_path / "again").stderr

    fs = mount(packed)
    assert "checked" not in fs.log()
    shutil.rmtree(packed / ".batchfs")
    fs.refresh()
    assert "no longer checked" in fs.log()
