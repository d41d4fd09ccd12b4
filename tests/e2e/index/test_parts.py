"""A published index is a root and parts, which are fetched as they are needed."""

import errno
import json
import os
import random
import subprocess

import pytest
import xxhash

from support import faults
from support.data import directory, hard_link, member, members, write_shard, write_tar
from support.programs import BATCHFS, TIMEOUT, failure_of, output_of, wait_until
from support.proxy import traffic
from support.streams import CONTINUE, entries, fails_with, manifest, tar_entries
from support.trees import identities

SHARDS, EACH = 12, 250
FIRST, MIDDLE, LAST = "s00.tar/00-000.jpg", "s06.tar/06-100.jpg", "s11.tar/11-249.jpg"
WINDOWED = "seed=3,size=100,window=1M,block=64K,lanes=4"


def shard_files(number):
    return {f"{number:02}-{i:03}.{ending}": f"{number} {i} {ending}".encode()
            for i in range(EACH) for ending in ("cls", "jpg")}


@pytest.fixture
def files(source):
    found = {}
    for number in range(SHARDS):
        found |= write_shard(source, f"s{number:02}.tar", shard_files(number))
    return found


@pytest.fixture
def published(mount, source, files):
    mount.reindex(source, "--publish")
    return source


@pytest.fixture
def served(published, site):
    site.upload(published)
    return site


def parts_in(root):
    return sorted(root.glob(".batchfs/*/parts/*"))


def is_part(request):
    return "/parts/" in request.path


def part_with(root, data):
    """The part of nodes that holds a file, which is the one that holds its checksum."""
    checksum = xxhash.xxh3_64_digest(data)[::-1]
    [part] = [path for path in parts_in(root) if checksum in output_of("zstd", "-dc", path)]
    return part


def epoch(fs, name):
    folder = fs.control / "epochs" / name
    paths = [*sorted(folder.iterdir()), folder / "order"]
    return [(path.name, path.read_bytes()) for path in paths]


@pytest.mark.parametrize("archives", ["dirs", "merge"])
def test_ids_and_orders_are_those_of_a_whole_index(mount, source, files, archives):
    write_tar(source / "links.tar", directory("z"), member("0first.jpg", b"linked"),
              hard_link("z/last.jpg", "0first.jpg"))
    mount.reindex(source, "--checksum", f"archives={archives}")
    whole = mount(source, f"archives={archives}")
    mount.reindex(source, "--publish", f"archives={archives}")
    assert len(parts_in(source)) > 10
    for name in "seed=1,size=9,world=50,rank=7", f"{WINDOWED},world=4,rank=1":
        lazy = mount(source)
        assert lazy.version() == whole.version()
        assert epoch(lazy, name) == epoch(whole, name)
    assert lazy.names() == whole.names()


def test_a_mount_fetches_what_it_uses_and_keeps_it(mount, served, files):
    everything = sum(path.stat().st_size for path in parts_in(served.folder))
    with served.proxy.recording(is_part) as fetched:
        fs = mount(served.url)
        assert sorted(os.listdir(fs.root)) == [f"s{number:02}.tar" for number in range(SHARDS)]
    assert fetched == []
    with served.proxy.recording(is_part) as fetched:
        assert (fs.root / MIDDLE).read_bytes() == files[MIDDLE]
    assert len(fetched) == 2 and traffic(fetched) < everything / 4

    names = random.Random(1).sample(sorted(files), 40)
    with served.proxy.fault(faults.delay(0.1), when=is_part):
        served.proxy.most_at_once = 0
        assert fs.refusal(manifest(*names, "absent")) == "ENOENT"
    assert served.proxy.most_at_once > 4
    assert fs.names() == sorted(files)

    store = next(mount.index.glob("*/parts.lmdb"))
    with served.proxy.recording(is_part) as fetched:
        assert mount(served.url).names() == sorted(files)
    assert fetched == []
    os.truncate(store, store.stat().st_size // 2)
    assert mount(served.url).tar("", *names) == entries(files, names)


def test_every_route_loads_for_itself(mount, published, files):
    key = MIDDLE.removesuffix(".jpg")
    fs = mount(published)
    assert fs.tar("#select=samples", key) == entries(files, [f"{key}.cls", MIDDLE])
    wanted = {"in": [{"objname": "s11.tar", "archpath": "11-249.jpg"}], "onob": True}
    assert tar_entries(fs.stream(json.dumps(wanted).encode())) == entries(files, [LAST])
    assert fs.raw(f"s03.tar/../{FIRST}") == [files[FIRST]]
    assert sorted(os.listdir(fs.root / "s08.tar")) == sorted(shard_files(8))
    output_of(BATCHFS, "prefetch", fs.root, "--wait", stdin=b"s02.tar\n")
    assert fs.errors() == ""


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_bad_part_fails_only_its_names_until_it_is_published_again(mount, published, files, harm):
    part = part_with(published, files[MIDDLE])
    part.unlink() if harm == "missing" else part.write_bytes(part.read_bytes()[:-1])
    fs = mount(published)
    with fails_with("EIO"):
        (fs.root / MIDDLE).stat()
    with fails_with("EIO"):
        os.listdir(fs.root / "s06.tar")
    with fails_with("EIO"):
        fs.names()
    with fails_with("EIO"):
        epoch(fs, WINDOWED)
    assert f"{part.name}: a part of the index: {harm}" in fs.errors()
    assert fs.refusal(manifest(FIRST, MIDDLE)) == "EIO"
    assert fs.refusal(manifest("#select=samples", MIDDLE.removesuffix(".jpg"))) == "EIO"
    got = fs.raw(CONTINUE, *files)
    assert all(data in (files[name], -errno.EIO) for name, data in zip(files, got))
    assert 0 < got.count(-errno.EIO) < len(files) / 4
    assert len(os.listdir(fs.root)) == SHARDS and (fs.root / LAST).read_bytes() == files[LAST]
    assert part.name in failure_of(*mount.command("verify", published))

    mount.reindex(published, "--publish")
    wait_until(lambda: fs.refusal(manifest(MIDDLE)) is None, "the part is tried again")
    assert (fs.root / MIDDLE).read_bytes() == files[MIDDLE]


def test_a_slow_part_holds_up_only_its_names(mount, served, files):
    name = part_with(served.folder, files[MIDDLE]).name
    fs = mount(served.url, "timeout=2")
    with served.proxy.fault(faults.hold, when=lambda request: name in request.path) as held:
        with subprocess.Popen(["stat", fs.root / MIDDLE]) as waiting:
            wait_until(lambda: held, "the part is asked for")
            assert (fs.root / FIRST).read_bytes() == files[FIRST]
            waiting.kill()
            waiting.wait(TIMEOUT)
        assert fs.refusal(manifest(CONTINUE, MIDDLE)) == "EIO"
    wait_until(lambda: fs.refusal(manifest(MIDDLE)) is None, "the part is tried again")


def test_a_new_shard_adds_few_parts_and_pruning_frees_the_old(mount, published, files):
    fs = mount(published)
    assert not (fs.root / "s06a.tar").exists() and (fs.root / FIRST).exists()
    before, outdated = identities(parts_in(published)), part_with(published, files[FIRST])
    added = write_shard(published, "s06a.tar", {"new.jpg": b"new"})
    (published / "s00.tar").unlink()
    mount.reindex(published, "--publish")
    assert set(before) < set(identities(parts_in(published)))
    assert len(parts_in(published)) - len(before) < len(before) / 2
    fs.refresh()
    assert (fs.root / "s06a.tar/new.jpg").read_bytes() == b"new" and not (fs.root / FIRST).exists()
    assert fs.tar("#version=1", LAST) == entries(files, [LAST])

    output_of(*mount.command("versions", published, "--keep 1", "--publish"))
    assert not outdated.exists()
    assert mount(published).names() == sorted(
        name for name in files | added if not name.startswith("s00"))


def test_parts_are_published_and_freed_in_a_bucket(mount, bucket, source):
    bucket.put({f"{number}.tar": write_tar(source / "x", *members(shard_files(number))).read_bytes()
                for number in range(6)})
    mount.reindex(bucket.url, "--publish")
    first = {key for key in bucket.objects() if "/parts/" in key}
    bucket.delete("5.tar")
    with bucket.proxy.recording(lambda seen: is_part(seen) and seen.method == "PUT") as written:
        mount.reindex(bucket.url, "--publish")
    assert 0 < len(written) < len(first)
    output_of(*mount.command("versions", bucket.url, "--keep 1", "--publish"))
    assert first - set(bucket.objects())
    assert len(mount(bucket.url).names()) == 5 * 2 * EACH
