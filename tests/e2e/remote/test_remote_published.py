"""Publishing, packing, versions, refreshing and verifying, where the data is remote."""

import os

import pytest

from support import faults
from support.archives import archive_of
from support.data import KIB, MIB, content, flip_bit, samples, under, write_files
from support.programs import BATCHFS, failure_of, output_of, run, started, wait_until
from support.proxy import anything
from support.stores import UNCACHED, assert_reads
from support.streams import RAW, fails_with, manifest, receive, send
from support.trees import files_in, published_indexes


def pack_command(mount, source, destination, *flags):
    return [*mount.command("pack", source, "--shard-size 64K", *flags), destination]


def is_shard_upload(request):
    return request.method == "PUT" and request.path.endswith(".tar")


def mount_with_no_scan(mount, store, tmp_path):
    with store.proxy.recording(anything) as seen:
        fs = mount(store.url, f"index={tmp_path}/fresh")
        store.proxy.settle()
    assert [request for request in seen
            if ".batchfs/" not in request.query.get("prefix", request.path)] == []
    assert len(seen) < 15
    return fs


def shards_in(files):
    return {name: data for name, data in files.items() if not name.startswith(".batchfs/")}


def named_by_verify(mount, source):
    result = run(*mount.command("verify", source))
    named = sorted(line.partition(": ")[0] for line in os.fsdecode(result.stdout).splitlines())
    assert result.returncode == bool(named), result.stderr
    return named


@pytest.fixture
def loose(source):
    return write_files(source, samples("{:02}.jpg", 60, 9 * KIB))


@pytest.fixture
def packed(mount, source, loose, tmp_path):
    output_of(*pack_command(mount, source, tmp_path / "packed"))
    return tmp_path / "packed"


def test_index_published_on_s3_spares_listing_and_scanning(mount, bucket, tmp_path):
    _, files = bucket.put_shards(3, 20)
    files |= bucket.put({"loose": b"1"})
    before = bucket.objects()
    version = mount.reindex(bucket.url, "--publish")
    after = bucket.objects()
    assert before.items() < after.items()
    assert all(key.startswith(".batchfs/") for key in after.keys() - before)

    fs = mount_with_no_scan(mount, bucket, tmp_path)
    assert fs.version() == version
    fs.assert_serves(files)


def test_dataset_published_on_a_disk_is_uploaded_as_it_is(mount, store, source, files, tmp_path):
    version = mount.reindex(source, "--publish")
    store.upload(source)
    fs = mount_with_no_scan(mount, store, tmp_path)
    assert fs.version() == version
    fs.assert_serves(files)
    assert mount.versions(store.url) == [version]


def test_pack_is_uploaded_as_it_is(mount, store, loose, packed, tmp_path):
    store.upload(packed)
    mount_with_no_scan(mount, store, tmp_path).assert_serves(loose)
    assert named_by_verify(mount, store.url) == []


def test_published_index_is_downloaded_once(mount, store, packed):
    store.upload(packed)
    mount(store.url).unmount()
    with store.proxy.recording(lambda request: request.path.endswith(".index")) as seen:
        mount(store.url).unmount()
    size = published_indexes(packed)[0].stat().st_size
    assert all(len(request.reply.body) < size / 2 for request in seen)


def test_damaged_published_index_is_refused(mount, store, loose, packed):
    [index] = published_indexes(packed)
    whole = index.read_bytes()
    store.upload(packed)
    store.put({str(index.relative_to(packed)): whole[:len(whole) // 2]})
    assert "index" in mount.failure(store.url).replace(str(mount.index), "")
    store.put({str(index.relative_to(packed)): whole})
    assert_reads(mount(store.url), loose)


def test_uploaded_shard_with_other_bytes_is_stale(mount, store, source, files):
    mount.reindex(source, "--publish")
    store.upload(source)
    store.put({"train/b.tar": flip_bit((source / "train/b.tar").read_bytes(), 600)})
    fs = mount(store.url)
    assert fs.failure(manifest("train/b.tar/sub/b0.jpg")) == "ESTALE"
    assert_reads(fs, files, ["train/a.tar/a0.jpg"])


@pytest.mark.parametrize("change", ["none", "other bytes", "longer"])
def test_uploaded_shard_is_sampled_only_once_a_checksum_fails(mount, store, source, change):
    files = samples("{}", 40, 10 * KIB)
    shard = archive_of("tar", files)
    write_files(source, {"a.tar": shard})
    mount.reindex(source, "--publish")
    store.upload(source)
    other = archive_of("tar", {name: data[::-1] for name, data in files.items()})
    uploads = {"none": shard, "other bytes": other, "longer": shard + bytes(512)}
    store.put({"a.tar": uploads[change]})
    fs = mount(store.url, *UNCACHED)
    if change == "none":
        with store.proxy.recording(lambda request: request.path.endswith("/a.tar")) as seen:
            assert fs.raw("a.tar/7") == [files["7"]]
        assert len(seen) == 1
        return
    with fs.ctl() as planned:
        send(planned, manifest(RAW, "a.tar/8"))
        planned.read(8)
        assert fs.failure(manifest("a.tar/7")) == "ESTALE"
        with fails_with("ESTALE"):
            receive(planned)
    store.put({"a.tar": shard})
    fs.refresh()
    assert_reads(fs, under("a.tar", files))


def test_nothing_is_written_to_a_web_server(mount, site, source, loose):
    shards, _ = site.put_shards(2, 2)
    for command in mount.index_command(shards, "--publish"), pack_command(mount, source, site.url):
        assert run(*command).returncode in (1, 2)
    assert {request.method for request in site.proxy.requests} <= {"GET", "HEAD"}


def test_pack_to_s3_equals_one_to_a_disk(mount, bucket, source, loose, packed, tmp_path):
    with bucket.proxy.fault(faults.status(503, "SlowDown"), times=3, when=is_shard_upload):
        output_of(*pack_command(mount, source, bucket.url))
    assert shards_in(bucket.objects()) == shards_in(files_in(packed))
    fs = mount_with_no_scan(mount, bucket, tmp_path)
    fs.assert_serves(loose)
    assert fs.version() == mount(packed).version()


def test_large_shard_is_uploaded_in_parts(mount, bucket, source):
    files = write_files(source, {name: content(name, MIB + 1) * 17 for name in "ab"})
    with bucket.proxy.fault(faults.no_answer("reset"), times=1, when=is_shard_upload):
        output_of(BATCHFS, "pack", source, bucket.url)
    assert len({request.query.get("partNumber") for request in bucket.proxy.requests}) > 2
    assert_reads(mount(bucket.url, *UNCACHED), files)


def test_pack_from_a_store(mount, store, tmp_path):
    source, files = store.put_shards(2, 10)
    output_of(*pack_command(mount, source, tmp_path / "out", "archives=dirs"))
    mount(tmp_path / "out").assert_serves(files)


def test_killed_pack_keeps_its_finished_shards(mount, bucket, source, loose, packed):
    command = pack_command(mount, source, bucket.url)
    with bucket.proxy.fault(faults.no_answer("stall"), when=lambda request: (
        is_shard_upload(request) and request.path[-10:-4] >= "000004"
    )) as stalled, started(*command):
        wait_until(lambda: stalled, "the fifth shard is on its way")
    finished = shards_in(bucket.objects())
    assert finished
    assert "pack" in mount.failure(bucket.url)

    with bucket.proxy.recording(is_shard_upload) as uploads:
        output_of(*command)
    assert not {os.path.basename(request.path) for request in uploads} & set(finished)
    assert shards_in(bucket.objects()) == shards_in(files_in(packed))
    assert_reads(mount(bucket.url), loose)


def test_pack_leaves_an_occupied_prefix_alone(mount, bucket, source, loose):
    before = bucket.put({"notes": b"precious"})
    assert bucket.name in failure_of(*pack_command(mount, source, bucket.url))
    failure_of(*pack_command(mount, bucket.url, bucket.url + "inside"))
    assert bucket.objects() == before


def test_refused_upload_fails_with_the_reason(mount, bucket, source, loose):
    with bucket.proxy.fault(faults.status(403, "AccessDenied"), when=is_shard_upload):
        assert "AccessDenied" in failure_of(*pack_command(mount, source, bucket.url))


def test_refresh_reads_only_what_changed(mount, store):
    source, files = store.put_shards(3, 5)
    fs = mount(source, *UNCACHED)
    first = fs.version()
    assert fs.refresh() == first
    store.put({"1.tar": archive_of("tar", {"new": b"1"})})
    with store.proxy.recording() as seen:
        second = fs.refresh()
    assert {os.path.basename(request.path) for request in seen
            if len(request.reply.body) > 1} == {"1.tar"}
    kept = {name: data for name, data in files.items() if not name.startswith("1.tar/")}
    fs.assert_serves(kept | {"1.tar/new": b"1"})
    assert mount.versions(source) == [first, second]

    old = mount(source, "version=1", *UNCACHED)
    assert_reads(old, kept)
    assert old.failure(manifest("1.tar/1-0000")) == "ESTALE"


def test_mount_notices_that_a_refresh_is_due(mount, bucket):
    bucket.put({"x": b"1", "y": b"2"})
    mount.reindex(bucket.url)
    bucket.put({"z": b"3"})
    bucket.delete("y")
    fs = mount(bucket.url)
    wait_until(fs.refresh_is_due, "the change is noticed")
    fs.refresh()
    fs.assert_serves({"x": b"1", "z": b"3"})


def test_published_versions_reach_other_machines(mount, bucket, tmp_path):
    _, files = bucket.put_shards(2, 3)
    first = mount.reindex(bucket.url, "--publish")
    fs = mount(bucket.url, f"index={tmp_path}/other")
    bucket.put({"2.tar": archive_of("tar", {"x": b"1"})})
    assert fs.refresh() == first
    second = mount.reindex(bucket.url, "--publish")
    assert fs.refresh() == second
    fs.assert_serves(files | under("2.tar", {"x": b"1"}))
    assert mount.versions(bucket.url, f"index={tmp_path}/third") == [first, second]
    mount(bucket.url, "version=1", f"index={tmp_path}/fourth").assert_serves(files)

    output_of(*mount.command("versions", bucket.url, "--keep 1", "--publish"))
    assert mount.versions(bucket.url, f"index={tmp_path}/fifth") == [second]


def test_verify_reads_the_store_and_not_the_cache(mount, store):
    source, files = store.put_shards(3, 4)
    mount.reindex(source, "--checksum")
    assert named_by_verify(mount, source) == []

    rot = faults.rewrite(lambda body: body.replace(files["0.tar/0-0002"][:16], bytes(16)))
    with store.proxy.fault(rot):
        assert named_by_verify(mount, source) == ["0.tar/0-0002"]
    store.delete("2.tar")
    assert named_by_verify(mount, source) == [name for name in files if name.startswith("2.tar")]
