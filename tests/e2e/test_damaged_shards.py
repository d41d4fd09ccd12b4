"""A damaged shard is reported by name and offset, and never indexed short in silence."""

import re
import tarfile

import pytest

from support.data import (
    BLOCK, END_MARKER, content, hard_link, header, member, tar_of, write_file, write_tar,
)

FIRST = member("first", content("first", 3000))
SECOND = member("second", content("second", 5000))
LONG_NAMES = {
    "gnu": member("n" * 200, b"data"),
    "pax": member("n" * 200, b"data", dialect=tarfile.PAX_FORMAT),
}


def with_field(block, offset, value):
    """Changes a header and keeps its checksum right."""
    changed = bytearray(block)
    changed[offset:offset + len(value)] = value
    changed[148:156] = b" " * 8
    changed[148:155] = b"%06o\0" % sum(changed)
    return bytes(changed)


def assert_blames(message, start, end):
    """Some line must name the shard and an offset inside the damaged member."""
    lines = [line for line in message.splitlines() if "bad.tar" in line]
    offsets = [int(number) for line in lines for number in re.findall(r"byte (\d+)", line)]
    assert any(start <= offset <= end for offset in offsets), message


@pytest.fixture
def bad(source):
    write_tar(source / "good.tar", FIRST)
    return source / "bad.tar"


@pytest.mark.parametrize(
    "kept",
    [SECOND[:100], SECOND[:BLOCK], SECOND[:2000], SECOND[:BLOCK + 4999]]
    + [part[:length] for part in LONG_NAMES.values() for length in (600, 2 * BLOCK)],
    ids=["in a header", "after a header", "in the data", "one byte short"]
    + [f"{where} a {name} long name" for name in LONG_NAMES for where in ("in", "after")],
)
def test_shard_cut_inside_a_member_fails_the_mount(mount, source, bad, kept):
    write_file(bad, FIRST + kept)
    assert_blames(mount.failure(source), len(FIRST), len(FIRST + kept))
    assert mount.index_files() == []


@pytest.mark.parametrize(
    "damaged",
    [
        b"X" + SECOND[1:],
        content("noise", BLOCK),
        with_field(header("x"), 124, b"not a size\0\0"),
        with_field(header("x"), 124, b"\xff" * 12),
        with_field(header("x"), 124, b"\x80" + b"\xff" * 11),
        member("x", b"999 path=overrun\n", type=tarfile.XHDTYPE) + SECOND,
        member("x", b"0 path=x\n", type=tarfile.XHDTYPE) + SECOND,
        member("x", b"12 size=abc\n", type=tarfile.XHDTYPE) + SECOND,
        END_MARKER + content("noise", BLOCK),
    ],
    ids=[
        "wrong checksum", "noise", "size in words", "negative size", "size over 64 bits",
        "pax record too long", "pax record of no length", "pax size in words",
        "noise after the end",
    ],
)
def test_bad_header_fails_the_mount(mount, source, bad, damaged):
    write_tar(bad, FIRST, damaged, SECOND)
    assert_blames(mount.failure(source), len(FIRST), len(FIRST + damaged))


def test_shard_without_an_end_marker_mounts_with_a_warning(mount, source, bad):
    write_file(bad, FIRST + SECOND)
    fs = mount(source)
    assert fs.names() == ["bad.tar/first", "bad.tar/second", "good.tar/first"]
    assert_blames(fs.log(), len(FIRST + SECOND), len(FIRST + SECOND))
    assert "good.tar" not in fs.log()


def test_hard_link_to_nothing_is_reported(mount, source, bad):
    write_tar(bad, FIRST, hard_link("orphan", "absent"))
    fs = mount.start(source)
    assert fs.wait_for_start() or fs.daemon.returncode == 1
    assert "orphan" in fs.log()


def test_repaired_shard_mounts(mount, source, bad):
    write_file(bad, tar_of(FIRST, SECOND)[:1000])
    mount.failure(source)
    write_tar(bad, FIRST, SECOND)
    assert mount(source).raw("bad.tar/second") == [content("second", 5000)]
