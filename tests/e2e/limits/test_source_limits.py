"""The limits on archives, patterns and stores."""

import json
import lzma
import os
import stat
import struct
import tarfile
import zlib

import pytest

from support.archives import zip_of
from support.cap import tries
from support.cluster import stats_of
from support.data import (
    BLOCK, KIB, MIB, header, member, path_of_length, samples, symlink, tar_of, write_file,
    write_sparse, write_tar,
)
from support.limits import sparse_member
from support.programs import BATCHFS, failure_of, output_of
from support.proxy import Reply
from support.stores import UNCACHED, assert_reads
from support.streams import manifest

SMALL = member("a", b"1")


@pytest.fixture
def attempt(mount, source):
    """attempt(name, at, past) gives a mount of an archive at a limit, and the message of a refresh
    to one that is past it. The mount has outlived that."""

    def run(name, at_limit, past_limit):
        write_file(source / name, at_limit)
        fs = mount(source, "archives=merge")
        write_file(source / f"past-{name}", past_limit)
        message = failure_of(BATCHFS, "refresh", fs.root)
        assert f"past-{name}" in message and fs.version()[0] == 1
        return fs, message

    return run


@tries("path or link target in a source")
@pytest.mark.parametrize("name, archive", [
    ("a.tar", lambda text: tar_of(member(text))),
    ("a.tar", lambda text: tar_of(symlink("link", text))),
    ("a.zip", lambda text: zip_of({text: b""})),
    ("a.zip", lambda text: zip_of({"link": text}, external_attr=(stat.S_IFLNK | 0o777) << 16)),
], ids=["tar path", "tar link", "zip path", "zip link"])
def test_path_or_link_over_4096_bytes(attempt, name, archive):
    _, message = attempt(name, archive(path_of_length(4096)), archive(path_of_length(4097)))
    assert "longer than 4096 bytes" in message


@tries("one name in a directory listing")
def test_name_over_1024_bytes_is_reached_by_manifests_alone(mount, source):
    names = ["n" * 1024, "n" * 1025]
    fs = mount(write_tar(source / "a.tar", *(member(name, b"1") for name in names)))
    assert os.listdir(fs.root) == names[:1]
    assert fs.names() == names and fs.raw(*names) == [b"1", b"1"]


@tries("brace pattern")
def test_pattern_of_over_16_million_names_or_4096_bytes(mount, source):
    assert "more than 16000000 files" in mount.failure(source / "{0..16000000}.tar")
    assert "0.tar: No such file" in mount.failure(source / "{0..15999999}.tar")
    write_tar(source / "0.tar", SMALL)
    assert "too long" in mount.failure(f"{source}/{{0..1}}{path_of_length(4091)}")


@tries("extended tar header")
def test_extended_header_over_16_mib(attempt):
    def with_header_of(size):
        record = (b"%d comment=" % size).ljust(size - 1, b"x") + b"\n"
        return tar_of(member("header", record, type=tarfile.XHDTYPE), SMALL)

    fs, message = attempt("a.tar", with_header_of(16 * MIB), with_header_of(16 * MIB + 1))
    assert "larger than 16 MiB" in message and fs.raw("a") == [b"1"]


@tries("extents of a sparse member")
def test_sparse_member_of_over_a_million_extents(attempt):
    def with_extents(count):
        return tar_of(sparse_member("a", 2 * count, range(0, 2 * count, 2)))

    fs, message = attempt("a.tar", with_extents(10**6), with_extents(10**6 + 1))
    assert "more than a million extents" in message and fs.raw("a") == [b"\1\0" * 10**6]


def zstd_asking_for(window_log, eighths=0):
    data = tar_of(SMALL)
    last_raw_block = (len(data) << 3 | 1).to_bytes(3, "little")
    return b"\x28\xb5\x2f\xfd\0" + bytes([window_log - 10 << 3 | eighths]) + last_raw_block + data


def xz_asking_for(window_log, halves=0):
    packed = bytearray(lzma.compress(tar_of(SMALL), preset=0))
    packed[16] = 2 * (window_log - 12) + halves
    packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
    return packed


@tries("memory that a zstd or xz frame asks for", mebibytes=768)
@pytest.mark.parametrize("name, at_limit, past_limit", [
    ("a.tar.zst", zstd_asking_for(31), zstd_asking_for(31, 1)),
    ("a.tar.xz", xz_asking_for(30, 1), xz_asking_for(31)),  # xz counts its own state too.
], ids=["zstd", "xz"])
def test_frame_that_asks_for_over_2_gib(attempt, name, at_limit, past_limit):
    fs, message = attempt(name, at_limit, past_limit)
    assert "more than 2 GiB of memory" in message and fs.raw("a") == [b"1"]


@tries("processes on the default cache directory")
def test_ninth_process_serves_without_the_default_cache(mount, site):
    site.put_shards(9, 1)
    mounts = [mount(f"{site.url}{number}.tar", "cache_size=4M") for number in range(9)]
    assert [stats_of(fs)["tiers"]["disk"]["capacity"] > 0 for fs in mounts] == [True] * 8 + [False]
    assert "cache=" in mounts[-1].log()
    assert_reads(mounts[-1], samples("8-{:04}", 1, 10 * KIB))


@tries("offset, if the server ignores `Range`")
def test_server_that_ignores_range_is_read_up_to_64_mib(mount, site, web):
    (site.folder / "rangeless").mkdir()
    size = 64 * MIB
    write_sparse(site.folder / "rangeless/a.tar", size + 4 * KIB, {0: header("a", size=size)})
    url = f"{web.url}/{site.name}/rangeless/a.tar"
    assert "ignores Range" in mount.failure(url, *UNCACHED)

    write_sparse(site.folder / "b.tar", size + 4 * KIB, {0: header("a", size=size)})
    fs = mount(site.url + "b.tar", *UNCACHED)
    with site.proxy.fault(lambda request: request.forward(range=None)):
        assert fs.failure(manifest(f"a\t{size - BLOCK + 1}\t1")) == "EIO"
        assert "ignores Range" in fs.errors()
        assert fs.raw(f"a\t{size - BLOCK}\t1") == [b"\0"]


@tries("an answer that is read whole, such as a page of a listing", mebibytes=640)
def test_listing_over_256_mib(mount, proxies, environment):
    store = proxies()
    store.always(lambda request: Reply(200, bytes(256 * MIB + 1)) if request.is_listing
                 else Reply(404))
    message = mount.failure("s3://bucket/data/", f"endpoint={store.url}", "anonymous", "hedge=off")
    assert "larger than 256 MiB" in message


@tries("a file of profiles", "output of a `credential_process`")
def test_profile_over_16_mib_or_keys_over_1_mib(mount, bucket, environment, tmp_path):
    bucket.put({"a": b"1"})
    keys = {"Version": 1, "AccessKeyId": bucket.server.keys.access,
            "SecretAccessKey": bucket.server.keys.secret}
    command = mount.index_command(bucket.url, "profile=large")

    def write(profile_size, keys_size):
        (tmp_path / "keys").write_text(json.dumps(keys).ljust(keys_size))
        profile = f"[profile large]\ncredential_process = cat {tmp_path}/keys\n"
        (tmp_path / "home/.aws/config").write_text(profile.ljust(profile_size, "#"))

    write(16 * MIB + 1, 0)
    assert ".aws/config: larger than 16 MiB" in failure_of(*command)
    write(0, MIB + 1)
    assert "credential_process: it printed more than 1048576 bytes" in failure_of(*command)
    write(16 * MIB, MIB)
    output_of(*command)
