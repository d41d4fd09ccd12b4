"""The limits on manifests, streams and epochs."""

import errno
import json
import os
import struct

import pytest

from support import protocol
from support.cap import tries
from support.data import (
    GIB, MIB, member, path_of_length, symlink, write_files, write_sparse, write_tar,
)
from support.limits import ENTRY_LIMIT, assert_refused, sparse_member
from support.programs import BATCHFS, failure_of
from support.streams import (
    CONTINUE, RAW, exchange, fails_with, manifest, request, send, tar_entries,
)


@pytest.fixture
def fs(mount, source):
    write_files(source, {"a": b"1"})
    return mount(source)


@tries("entries in a manifest", mebibytes=2048)
@pytest.mark.heavy
def test_entry_limit_is_16_million(fs):
    at_limit = manifest(RAW) + b"a\n" * ENTRY_LIMIT
    with fs.ctl() as ctl:
        send(ctl, at_limit)
        assert ctl.read(16) == b"BFS1" + struct.pack("<Iq", ENTRY_LIMIT, 1)
    assert_refused(fs, at_limit + b"a\n", "E2BIG", "more than 16000000 entries")


@tries("bytes in a manifest", mebibytes=3072)
@pytest.mark.heavy
def test_manifest_over_1_gib_fails_whole_and_the_descriptor_recovers(fs):
    comment = b"#" * (MIB - 1) + b"\n"
    with fs.ctl() as ctl:
        for _ in range(GIB // MIB):
            send(ctl, comment)
        with fails_with("E2BIG"):
            exchange(ctl, b"a")
        # What fitted must not pass for the manifest.
        with fails_with("E2BIG"):
            ctl.read(1)
        assert "larger than 1 GiB" in fs.errors()
        assert tar_entries(exchange(ctl, b"a")) == [("a", b"1")]


@tries("bytes in a manifest")
def test_named_batch_over_1_gib_takes_no_memory_and_leaves_no_archive(fs):
    with fails_with("E2BIG"), open(fs.batches / "large", "wb") as file:
        os.pwrite(file.fileno(), b"a", GIB)
    assert "larger than 1 GiB" in fs.errors() and not (fs.batches / "large.tar").exists()
    (fs.batches / "large").write_bytes(b"a")
    assert tar_entries((fs.batches / "large.tar").read_bytes()) == [("a", b"1")]


@tries("bytes in a manifest")
def test_commands_refuse_a_file_over_1_gib_without_reading_it(fs, tmp_path):
    large = write_sparse(tmp_path / "large", GIB + 1, {})
    for command in "get", "prefetch":
        assert "larger than 1 GiB" in failure_of(BATCHFS, command, fs.root, large)
    assert fs.raw("a") == [b"1"]


@tries("path in a manifest")
@pytest.mark.parametrize("spell", [manifest, lambda name: request({"objname": name})],
                         ids=["text", "json"])
def test_path_over_4096_bytes_is_too_long(fs, spell):
    assert fs.refusal(spell(path_of_length(4096))) == "ENOENT"
    assert_refused(fs, spell(path_of_length(4097)), "ENAMETOOLONG", "longer than 4096 bytes")
    assert fs.refusal(manifest(CONTINUE, path_of_length(MIB))) == "ENAMETOOLONG"


@tries("one JSON value, such as an entry")
def test_json_value_over_4_mib(fs):
    def with_entry_of(size):
        entry = {"objname": "a", "other": ""}
        return request(entry | {"other": "x" * (size - len(json.dumps(entry)))})

    assert fs.refusal(with_entry_of(4 * MIB)) is None
    assert_refused(fs, with_entry_of(4 * MIB + 1), "E2BIG", "larger than 4 MiB")


@tries("nesting in a JSON value")
def test_json_nested_over_2048_levels(fs):
    def nested(levels):
        return b'{"in": [{"objname": "a"}], "other": %s%s}' % (b"[" * levels, b"]" * levels)

    assert fs.refusal(nested(2048)) is None
    assert_refused(fs, nested(2049), "EINVAL", "depth")


@tries("symbolic links in one path")
def test_chain_of_over_40_links(mount, source):
    links = (symlink(str(count), str(count - 1 or "a")) for count in range(1, 42))
    fs = mount(write_tar(source / "a.tar", member("a", b"1"), *links))
    assert fs.raw("40") == [b"1"]
    assert_refused(fs, manifest("41"), "ELOOP", "too many symbolic links")


@tries("bytes in a stream")
def test_stream_over_4_eib(mount, source):
    half = 2**61
    fs = mount(write_tar(source / "a.tar", member("a", b"1"), sparse_member("vast", half, [0])))
    with fs.ctl() as ctl:
        size, _ = protocol.send(ctl, manifest(RAW, "vast", "vast\t25\t-1"))
    assert size == 2 * half - 1
    assert_refused(fs, manifest(RAW, "vast", "vast\t24\t-1"), "E2BIG", "larger than 4 EiB")


@tries("name of a named batch")
def test_name_of_a_batch_leaves_room_for_its_suffix(fs):
    with fails_with("ENAMETOOLONG"):
        (fs.batches / ("n" * 252)).write_bytes(b"a")
    (fs.batches / ("n" * 251)).write_bytes(b"a")
    with fails_with("ENAMETOOLONG"):
        (fs.batches / ("n" * 251)).rename(fs.batches / ("n" * 252))
    assert tar_entries((fs.batches / ("n" * 251 + ".tar")).read_bytes()) == [("a", b"1")]


@tries("failures in `errors`")
def test_errors_keeps_only_the_latest(fs):
    for number in range(1001):
        fs.refusal(manifest(f"lost-{number}"))
    lines = fs.errors().splitlines()
    assert len(lines) == 1000 and "lost-1:" in lines[0] and "lost-1000:" in lines[-1]
    fs.raw(CONTINUE, *[path_of_length(4000)] * 300)
    fs.refusal(manifest("newest"))
    assert MIB - 5000 < len(fs.errors()) <= MIB and "newest" in fs.errors().splitlines()[-1]


@tries("causes kept for one batch")
def test_entries_past_4_mib_of_causes_keep_their_errno(fs):
    names = [path_of_length(4000)] * 1100
    with fs.ctl() as ctl:
        protocol.send(ctl, manifest(RAW, CONTINUE, *names))
        causes = [protocol.entry_failure(ctl, entry) for entry in range(len(names))]
    assert abs(sum(map(len, causes)) - 4 * MIB) < 5000 and causes[-1] == ""
    assert fs.raw(CONTINUE, *names, "a") == [-errno.ENOENT] * len(names) + [b"1"]


@tries("`seed=`", "`size=`", "`world=`")
@pytest.mark.parametrize("name, most", [
    ("seed={},size=1", 2**64 - 1), ("seed=1,size={}", 2**32 - 1),
    ("seed=1,size=1,rank=0,world={}", 2**31 - 1),
    (f"seed=1,size=1,even=pad,world={2**31 - 1},rank={{}}", 2**31 - 2),
])
def test_number_in_an_epochs_name(fs, name, most):
    with fails_with("EINVAL"):
        os.listdir(fs.control / "epochs" / name.format(most + 1))
    assert " from " in fs.errors()
    shard = fs.control / "epochs" / name.format(most) / "000000.tar"
    assert tar_entries(shard.read_bytes()) == [("a", b"1")]


@tries("`skip=`", "`count=`, and each number in `items=`", "`window=` and `block=`", "`lanes=`",
       "a weight in `mix=`", "sources in `mix=`, and extensions in `has=`")
def test_settings_of_an_order(fs):
    for settings, most in [
        ("skip={}".format, 2**64 - 1),
        ("mix=.:1,window=1G,count={}".format, 2**32 - 1),
        ("items={}".format, 2**32 - 1),
        ("window={}".format, 2**50),
        (f"window={2**50 - 1},block={{}}".format, 2**50 - 1),
        ("window=1T,block=1,lanes={}".format, 2**20),
        ("count=9,mix=.:{}".format, 10**9),
        (lambda count: "count=99,items=" + "+".join(["1:1"] * count), 64),
        (lambda count: "has=" + "+".join(["x"] * count), 64),
    ]:
        with fails_with("EINVAL"):
            os.listdir(fs.control / f"epochs/seed=1,size=1,{settings(most + 1)}")
        with open(fs.control / f"epochs/seed=1,size=1,{settings(most)}/order", "rb") as order:
            assert order.read(4096).startswith(b"BFO1")


@tries("epochs kept for a user")
@pytest.mark.parametrize("newer, is_kept", [(63, True), (64, False)])
def test_epoch_with_64_newer_ones_must_be_named_again(fs, newer, is_kept):
    oldest = fs.control / "epochs/seed=0,size=1"
    inside = os.open(oldest, os.O_PATH)
    try:
        for seed in range(1, newer + 1):
            os.listdir(fs.control / f"epochs/seed={seed},size=1")
        if is_kept:
            os.stat("000000.tar", dir_fd=inside)
        else:
            with fails_with("ESTALE"):
                os.stat("000000.tar", dir_fd=inside)
    finally:
        os.close(inside)
    assert tar_entries((oldest / "000000.tar").read_bytes()) == [("a", b"1")]
