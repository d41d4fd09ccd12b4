"""A published index is a root and parts, which are fetched as they are needed."""

import contextlib
import errno
import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import xxhash

from support import faults
from support.cluster import (
    ANY_PORT, LONG_PEER_TIMEOUT, MOSS, address_of, batch_of, client_of, peers, reserved,
)
from support.data import (
    MIB, content, directory, flip_bit, hard_link, member, members, write_shard, write_tar,
)
from support.library import connected, run_python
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
    """The part that holds the checksum of a file, or of a block."""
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


def assert_clients_get_eio(fs, files):
    server = client_of(fs)
    assert server.refusal(MOSS, batch_of(FIRST, MIDDLE))[0] == 502
    assert server.raw(FIRST, LAST) == [files[FIRST], files[LAST]]
    with connected(fs.root) as library:
        with fails_with("EIO"):
            library.get([FIRST, MIDDLE])
        assert library.get([LAST]) == [files[LAST]]
    assert run_python("""
        from batchfs._listing import exists
        root, lost, sound = sys.argv[1:]
        for client in batchfs.open(root), batchfs.open(root, direct=False):
            for use in lambda: client.get([lost]), lambda: exists(f"{root}/{lost}"):
                try:
                    use()
                except OSError as error:
                    print(error.errno, isinstance(error, FileNotFoundError))
            assert client.get([sound])
        """, fs.root, MIDDLE, LAST).decode().splitlines() == [f"{errno.EIO} False"] * 4


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_bad_part_fails_only_its_names_until_it_is_published_again(mount, published, files, harm):
    part = part_with(published, files[MIDDLE])
    part.unlink() if harm == "missing" else part.write_bytes(part.read_bytes()[:-1])
    fs = mount(published, ANY_PORT)
    with fails_with("EIO"):
        (fs.root / MIDDLE).stat()
    assert_clients_get_eio(fs, files)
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


def test_a_window_loads_its_parts_ahead_of_the_reader(mount, served, files):
    fs = mount(served.url, "ram_size=64M")
    start = len(served.proxy.requests)
    with open(fs.control / "epochs/seed=3,size=1,window=64K,block=64K/000000.tar", "rb") as first:
        first.read()
        wanted = {part_with(served.folder, files[name]).name for name in (FIRST, MIDDLE, LAST)}
        wait_until(lambda: wanted <= {os.path.basename(request.path)
                                      for request in served.proxy.requests[start:]},
                   "the parts of later shards come")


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


@pytest.mark.parametrize("archives", ["dirs", "merge"])
def test_a_slow_part_holds_up_no_other_in_its_batch_or_folder(mount, site, source, files, archives):
    mount.reindex(source, "--publish", f"archives={archives}")
    site.upload(source)
    name = part_with(source, files[MIDDLE]).name
    path = {each: each if archives == "dirs" else os.path.basename(each) for each in files}
    fs = mount(site.url, ANY_PORT, "hedge=off")
    with ThreadPoolExecutor() as pool:
        with site.proxy.fault(faults.hold, when=lambda request: name in request.path) as held:
            waiting = [pool.submit(fs.raw, path[FIRST], path[MIDDLE], path[LAST]),
                       pool.submit(client_of(fs).raw, path[MIDDLE]),
                       pool.submit((fs.root / path[MIDDLE]).read_bytes)]
            wait_until(lambda: held, "the part is asked for")
            assert (fs.root / path[FIRST]).read_bytes() == files[FIRST]
            assert client_of(fs).raw(path[LAST]) == fs.raw(path[LAST]) == [files[LAST]]
            with connected(fs.root) as library:
                assert library.get([path[LAST]]) == [files[LAST]]
            assert [each.result() for each in waiting if each.done()] == []
        assert [each.result(TIMEOUT) for each in waiting] == [
            [files[FIRST], files[MIDDLE], files[LAST]], [files[MIDDLE]], files[MIDDLE]]
    assert len(held) == 1


def test_a_range_is_checked_by_its_whole_file_if_its_part_of_blocks_is_lost(mount, source, files):
    large = content("large", MIB)
    write_shard(source, "large.tar", {"a": large, "b": large[::-1]})
    mount.reindex(source, "--publish")
    part_with(source, large[:MIB // 4]).unlink()
    shard = source / "large.tar"
    (source / "new").write_bytes(flip_bit(shard.read_bytes(), 2 * MIB - 100_000))
    (source / "new").rename(shard)
    fs = mount(source)
    assert fs.raw("large.tar/a\t5\t9") == [large[5:14]]
    assert fs.failure(manifest("large.tar/b\t5\t9")) == "EIO"


@pytest.mark.concurrent
def test_peers_fetch_each_part_once_between_them(mount, served, files, tmp_path):
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(reserved()) for _ in range(4)]
        nodes = [mount(served.url, f"listen={address}", peers(*addresses), LONG_PEER_TIMEOUT,
                       "hedge=off", f"index={tmp_path}/node{number}")
                 for number, address in enumerate(addresses)]
        list(map(client_of, nodes))
        with (served.proxy.recording(is_part) as fetched, ThreadPoolExecutor() as pool,
              served.proxy.fault(faults.delay(0.15), when=is_part)):
            assert list(pool.map(lambda fs: fs.names(), nodes)) == [sorted(files)] * 4
    assert len(fetched) == len({request.path for request in fetched}) > 10


@pytest.mark.parametrize("fault, is_blamed", [
    (faults.rewrite(lambda body: flip_bit(body, len(body) - 20)), True),
    (faults.rewrite(lambda body: body[:-1]), True),
    (faults.no_answer("stall"), True),
    (faults.status(404), False),
], ids=["damaged", "short", "silent", "an earlier release"])
def test_a_part_that_a_peer_fails_to_give_comes_from_the_store(
    mount, served, files, proxies, tmp_path, fault, is_blamed
):
    front = proxies(client_of(mount(served.url, ANY_PORT)).port)
    fs = mount(served.url, peers(address_of(front)), f"index={tmp_path}/own")
    with front.fault(fault, when=lambda request: request.path.endswith("/parts")) as struck:
        assert (fs.root / MIDDLE).read_bytes() == files[MIDDLE]
    assert struck and ("is skipped" in fs.log()) == is_blamed


def test_a_peer_waits_for_a_slow_store_and_gives_only_its_own_parts(mount, served, files, tmp_path):
    owner = client_of(mount(served.url, ANY_PORT, "hedge=off"))
    fs = mount(served.url, peers(owner.address), f"index={tmp_path}/own")
    with served.proxy.fault(faults.delay(0.8), when=is_part) as fetched:
        assert (fs.root / MIDDLE).read_bytes() == files[MIDDLE]
    assert len(fetched) == 2 and "is skipped" not in fs.log()

    header, refused = b"BFP1" + bytes(4), (2).to_bytes(8, "little")
    assert owner.get("/v1/peer/parts", header + bytes(24), "POST") == refused
    assert owner.refusal("/v1/peer/parts", header + bytes(23), "POST")[0] == 400
    assert owner.refusal("/v1/peer/parts", header + bytes(24 * 257), "POST")[0] == 413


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
