"""A damaged shard is reported by name and offset, and never indexed short in silence."""

import random
import re
import tarfile

import pytest

from support.data import (
    BLOCK, END_MARKER, KIB, MIB, content, hard_link, header, member, symlink, tar_of, write_file,
    write_sparse, write_tar,
)
from support.programs import output_of
from support.streams import CONTINUE

FIRST = member("first", content("first", 3000))
SECOND = member("second", content("second", 5000))
LONG_NAMES = {
    "gnu": member("n" * 200, b"data"),
    "pax": member("n" * 200, b"data", dialect=tarfile.PAX_FORMAT),
}
AWKWARD_VALUES = [b"\0", b"\n", b"-1", b"0", b"9", b"7" * 11, b"\x80\x7f", b"\xff", b"/.."]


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


def scramble(choose, archive):
    """Overwrites some bytes that are in use. Headers keep a right checksum, to be parsed on."""
    at = choose.choice([offset for offset, byte in enumerate(archive) if byte])
    start, offset = at - at % BLOCK, at % BLOCK
    value = choose.choice(AWKWARD_VALUES)[:BLOCK - offset]
    block = archive[start:start + BLOCK]
    if block[257:262] == b"ustar":
        block = with_field(block, offset, value)
    else:
        block = block[:offset] + value + block[offset + len(value):]
    return archive[:start] + block + archive[start + BLOCK:]


@pytest.mark.parametrize(
    "flags", ["--format=gnu", "--format=pax --sparse-version=0.1", "--format=pax"]
)
def test_scrambled_shard_is_refused_or_served_without_a_crash(mount, tmp_path, flags):
    write_sparse(tmp_path / "holes", MIB, {number * 64 * KIB: b"x" for number in range(1, 7)})
    sparse = output_of("tar", "--sparse", *flags.split(), "-c", "holes", cwd=tmp_path)
    whole = sparse + tar_of(*LONG_NAMES.values(), symlink("s", "holes"), hard_link("h", "s"))

    choose = random.Random(flags)
    for number in range(20):
        fs = mount.start(write_file(tmp_path / f"{number}.tar", scramble(choose, whole)))
        if fs.wait_for_start():
            names = (fs.control / "list").read_text(errors="surrogateescape").splitlines()
            assert len(fs.raw(CONTINUE, *(f"{name}\t0\t{MIB}" for name in names))) == len(names)
            fs.unmount()
        else:
            assert fs.daemon.returncode == 1 and f"{number}.tar" in fs.log(), fs.log()
