"""What a bucket or a web server shows, and what indexing it costs."""

import os
import re
import stat
import urllib.parse
import zipfile

import pytest

from support import faults
from support.archives import archive_of, zip_of
from support.data import KIB, MIB, content, members, samples, tar_of, under
from support.programs import BATCHFS, failure_of, output_of
from support.proxy import anything, traffic
from support.stores import UNCACHED, assert_reads, mount_cold
from support.streams import manifest, tar_entries

ODD_NAMES = [
    "a b", "a+b", "a%20b", "100%", "猫/é 🐈", "q?x=1&y", "x#hash", "<a>&amp;'\"", "semi;colon,=:@",
    "~(*)!$", "[x]^`|", " lead", "trail ", "dir +%/x",
]


def is_listing(request):
    return request.is_listing


def test_loose_objects_and_shards_of_every_kind(mount, bucket):
    sizes = {"cat/1.jpg": 1000, "empty": 0, "big": 5 * MIB + 1}
    files = dict(bucket.put({name: content(name, size) for name, size in sizes.items()}))
    for name in ("train/a.tar", "train/b.zip", "c.tar.gz", "d.tar.zst"):
        inside = samples(name[-2:] + "/{}", 10, 10 * KIB + 1)
        bucket.put({name: archive_of(name.rpartition(".")[2], inside)})
        files |= under(name, inside)
    fs = mount_cold(mount, bucket.url)
    fs.assert_serves(files)
    status = (fs.root / "cat/1.jpg").stat()
    assert (stat.filemode(status.st_mode), status.st_uid) == ("-rw-r--r--", 0)
    assert tar_entries(output_of(BATCHFS, "get", fs.root, stdin=b"big")) == [("big", files["big"])]


@pytest.mark.parametrize("name, kind", [("a.tar", "tar"), ("a.zip", "zip"), ("a.tgz", "gz")])
def test_one_archive(mount, store, name, kind):
    files = samples("sub/{}", 30, 20 * KIB)
    store.put({name: archive_of(kind, files)})
    mount_cold(mount, store.url + name).assert_serves(files)


def test_pattern_names_its_objects_and_no_others(mount, store):
    source, files = store.put_shards(3, 5)
    store.put({"3.tar": archive_of("tar", {"x": b"other"})})
    mount(source).assert_serves(files)
    assert "4.tar" in mount.failure(store.url + "{0..4}.tar")


def test_stream_is_the_same_as_from_a_disk(mount, site):
    source, files = site.put_shards(2, 20)
    local = mount(site.folder / "{0..1}.tar")
    remote = mount_cold(mount, source)
    request = manifest(*reversed(files))
    assert remote.stream(request) == remote.stream(request) == local.stream(request)
    assert remote.version() == local.version()


def test_prefix_ends_at_a_slash(mount, bucket):
    bucket.put({"train/x": b"1", "train2/y": b"2", "train.txt": b"3"})
    for source in ("train", "train/"):
        mount(bucket.url + source).assert_serves({"x": b"1"})
    whole = mount(f"s3://{bucket.name}")
    assert whole.names() == ["data/train.txt", "data/train/x", "data/train2/y"]


def test_listing_runs_past_a_thousand_keys(mount, bucket):
    # Pages end on keys that need escaping.
    files = bucket.put(samples("a +%é/{:04} +%", 1003, 3))
    with bucket.proxy.recording(anything) as seen:
        mount.reindex(bucket.url)
    assert any("continuation-token" in request.query for request in seen)
    assert len(seen) < 10 and not any(request.is_read for request in seen)
    fs = mount(bucket.url, *UNCACHED)
    assert fs.names() == list(files)
    assert_reads(fs, files, list(files)[995:])


def test_odd_keys(mount, bucket):
    files = {name: content(name, 100) for name in ODD_NAMES}
    bucket.put(under("o d+d%41é", files))
    mount(bucket.url + "o d+d%41é").assert_serves(files)


def test_odd_names_over_http(mount, site, source):
    files = {name: content(name, 100) for name in ODD_NAMES}
    site.put(under("o d+d%41é", files))
    mount.reindex(site.folder / "o d+d%41é", "--publish")
    mount(site.url + urllib.parse.quote("o d+d%41é/")).assert_serves(files)


def test_markers_are_directories(mount, bucket):
    bucket.put({"": b"", "hollow/": b"", "full/": b"", "full/x": b"1"})
    fs = mount(bucket.url)
    fs.assert_serves({"full/x": b"1"})
    assert sorted(os.listdir(fs.root)) == ["full", "hollow"]
    assert os.listdir(fs.root / "hollow") == []


@pytest.mark.parametrize("stored, listed", [
    ("a-", "a"), ("m-", "m//n"), ("m-", "m/../n"), ("m-", "m/./n"),
])
def test_key_that_is_a_prefix_or_no_path_is_left_out(mount, bucket, stored, listed):
    # Not every server can hold such a key, so one is renamed in the listing.
    files = bucket.put({"a.b": b"1", "a/b": b"2", "z": b"3"})
    bucket.put({stored: b"4"})
    rename = faults.rewrite(lambda xml: xml.replace(f"{stored}<".encode(), f"{listed}<".encode()))
    with bucket.proxy.fault(rename, when=is_listing):
        fs = mount(bucket.url)
        fs.assert_serves(files)
    assert re.search(rf"\b{re.escape(listed)}", fs.log())


@pytest.mark.parametrize("change", [
    lambda xml: xml[:xml.rindex(b"<Contents>")],
    lambda xml: b"<html><body>Please sign in</body></html>",
    lambda xml: b"",
    lambda xml: re.sub(rb"<Size>\d+", b"<Size>-1", xml),
    lambda xml: xml.replace(b"<IsTruncated>false", b"<IsTruncated>true"),
], ids=["cut", "a web page", "empty", "negative size", "truncated with no token"])
def test_bad_listing_never_passes_for_a_smaller_dataset(mount, bucket, change):
    bucket.put(samples("{}", 3, 1))
    with bucket.proxy.fault(faults.rewrite(change), when=is_listing):
        assert bucket.name in failure_of(*mount.index_command(bucket.url, "timeout=1"))
    assert mount.index_files() == []


def test_range_of_a_large_object_fetches_little(mount, bucket):
    data = bucket.put({"big": content("big", 8 * MIB)})["big"]
    fs = mount(bucket.url, *UNCACHED)
    with bucket.proxy.recording() as seen:
        assert fs.raw(f"big\t{5 * MIB + 1}\t1000") == [data[5 * MIB + 1:][:1000]]
    assert len(seen) == 1 and traffic(seen) <= 8 * KIB


def test_tar_is_indexed_in_few_requests_that_fill_the_cache(mount, store):
    source, files = store.put_shards(2, 500)
    with store.proxy.recording() as indexing:
        mount.reindex(source, "hedge=off")
    assert len(indexing) <= 50 and traffic(indexing) < 1.2 * 1000 * 10.5 * KIB
    fs = mount(source)
    with store.proxy.recording() as reading:
        assert_reads(fs, files)
    assert reading == []


def test_large_members_are_skipped(mount, site):
    files = {f"{number}": bytes([number]) * 24 * MIB for number in range(3)}
    site.put({"a.tar": tar_of(*members(files))})
    with site.proxy.recording() as seen:
        mount.reindex(site.url + "a.tar", "hedge=off")
    assert traffic(seen) < 24 * MIB
    assert mount(site.url + "a.tar").raw("2\t5000000\t2") == [b"\2\2"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_costs_only_its_directory(mount, store, method):
    files = samples("{}", 400, 10 * KIB)
    store.put({"a.zip": zip_of(files, method)})
    with store.proxy.recording() as seen:
        mount.reindex(store.url + "a.zip", "hedge=off")
    assert len(seen) < 30 and traffic(seen) < 300 * KIB
    assert_reads(mount(store.url + "a.zip"), files)


def test_compressed_tar_is_fetched_once(mount, site):
    files = samples("{}", 200, 10 * KIB)
    [archive] = site.put({"a.tgz": archive_of("gz", files)}).values()
    with site.proxy.recording() as seen:
        fs = mount(site.url + "a.tgz", "hedge=off")
        for name in list(files)[::-20]:
            assert_reads(fs, files, [name])
    assert traffic(seen) < 1.2 * len(archive)


def test_remote_and_local_sources_share_a_mount(mount, bucket, site, source, files):
    loose = bucket.put(samples("{}", 3, KIB))
    shards, inside = site.put_shards(2, 3)
    fs = mount(source, f"mount=s3={bucket.url}", f"mount=web={shards}")
    fs.assert_serves(files | under("s3", loose) | under("web", inside))


def test_versions_of_a_further_source_are_asked_for_once(mount, site, source, files):
    shards, _ = site.put_shards(2, 3)
    with site.proxy.recording(lambda request: request.path.endswith("/versions")) as seen:
        mount.reindex(source, f"mount=web={shards}")
    paths = [request.path for request in seen]
    assert paths and len(paths) == len(set(paths))


def test_what_is_not_there_fails_the_mount_with_the_cause(mount, bucket, site):
    assert re.search("no-such-bucket.*(NoSuchBucket|does not exist)",
                     mount.failure("s3://no-such-bucket/data"))
    assert "absent" in mount.failure(bucket.url + "absent")
    assert "absent.tar: no archive" in mount.failure(site.url + "absent.tar")
    assert re.search("listing|publish", mount.failure(site.url))


@pytest.mark.parametrize("source", ["s3://", "s3:///key", "s3://a b/key", "http://"])
def test_malformed_source_is_refused_with_no_request(mount, environment, source):
    assert source in mount.failure(source)
