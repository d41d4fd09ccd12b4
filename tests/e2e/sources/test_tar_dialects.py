"""Tars as real tools write them show what GNU tar extracts."""

import os
import tarfile

import pytest

from support.data import (
    BLOCK, END_MARKER, GIB, KIB, MIB, MTIME, content, directory, hard_link, header, member,
    members, samples, symlink, tar_of, write_file, write_files, write_sparse, write_tar,
)
from support.programs import output_of
from support.trees import files_in, snapshot

NOT_UTF8 = os.fsdecode(b"caf\xe9/\xff\x80.jpg")
DIALECTS = {"gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}


@pytest.fixture
def shard(source):
    return source / "shard.tar"


@pytest.mark.parametrize(
    "dialect, longest", [("v7", 90), ("ustar", 240), ("oldgnu", 900), ("gnu", 900), ("pax", 900)]
)
def test_each_format_that_gnu_tar_writes(mount_checked, tmp_path, shard, dialect, longest):
    tree = tmp_path / "tree"
    long_name = "/".join(["n" * 29] * (longest // 30))
    write_files(tree, {f"size/{size}": content("x", size) for size in (0, 1, 511, 512, 513, 70000)})
    write_files(tree, {long_name: b"long", NOT_UTF8: b"latin", "猫/ünï cöde": b"utf-8"})
    (tree / "hollow").mkdir()
    (tree / "size/1").chmod(0o751)
    (tree / "soft").symlink_to("size/513")
    os.link(tree / "size/512", tree / "hard")
    output_of("tar", f"--format={dialect}", "-cf", shard, "-C", tree, ".")

    assert snapshot(mount_checked(shard).root) == snapshot(tree)


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_names_and_link_targets_around_the_field_widths(mount_checked, shard, dialect):
    parts = []
    for length in (99, 100, 101, 155, 156, 255):
        name = "n" * length
        parts.append(member(name, content(name, 10), dialect=dialect))
        parts.append(symlink(f"soft{length}", name, dialect=dialect))
        parts.append(hard_link(f"hard{length}", name, dialect=dialect))
    mount_checked(write_tar(shard, *parts, member("short", b"after", dialect=dialect)))


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_times_too_wide_for_octal(mount_checked, shard, dialect):
    before_1970 = member("old", b"1", mtime=-86400, dialect=dialect)
    after_2242 = member("new", b"2", mtime=8**11 + 5, dialect=dialect)
    mount_checked(write_tar(shard, before_1970, after_2242))


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_member_too_large_for_an_octal_size(mount, shard, dialect):
    size = 9 * GIB
    start = header("huge", size=size, dialect=dialect)
    rest = b"tail" + member("after", b"next") + END_MARKER
    write_sparse(shard, len(start) + size, {0: start, len(start) + size - 4: rest})

    fs = mount(shard)
    assert (fs.root / "huge").stat().st_size == size
    assert fs.raw(f"huge\t{size - 6}\t-1", "after") == [b"\0\0tail", b"next"]


def test_global_pax_header_and_volume_label_are_not_files(mount_checked, shard):
    comment = tarfile.TarInfo.create_pax_global_header({"comment": "0123abcd"})
    fs = mount_checked(write_tar(shard, header("label", type=b"V"), comment, member("a", b"1")))
    assert os.listdir(fs.root) == ["a"]


@pytest.mark.parametrize(
    "flags",
    ["--format=gnu", "--format=oldgnu"]
    + [f"--format=pax --sparse-version={version}" for version in ("0.0", "0.1", "1.0")],
)
def test_sparse_members(mount_checked, tmp_path, shard, flags):
    tree = tmp_path / "tree"
    tree.mkdir()
    # Enough pieces to overflow the map of every format into further blocks.
    pieces = {number * 16 * KIB: content(str(number), 5000) for number in range(1, 100)}
    many = write_sparse(tree / "many", 2 * MIB, pieces).read_bytes()
    write_sparse(tree / "all-hole", MIB, {})
    write_sparse(tree / ("long" * 40), MIB + 3, {0: b"head", MIB: b"end"})
    write_file(tree / "plain", b"plain")
    output_of("tar", "--sparse", *flags.split(), "-cf", shard, "-C", tree, ".")
    assert shard.stat().st_size < 2 * MIB

    fs = mount_checked(shard)
    assert fs.raw("many\t16000\t40000", "many\t10\t10") == [many[16000:56000], bytes(10)]


def test_dot_slash_prefixes_and_doubled_slashes(mount_checked, shard):
    names = ["./a", "././b", "c//d", "c/./e"]
    write_tar(shard, directory("./"), *(member(name, name.encode()) for name in names))
    assert mount_checked(shard).names() == ["a", "b", "c/d", "c/e"]


def test_directories_that_are_only_implied(mount_checked, shard):
    write_tar(shard, member("a/b/c/d", b"1"), member("a/b.c", b"2"), member("a/b0/e", b"3"))
    assert sorted(os.listdir(mount_checked(shard).root / "a")) == ["b", "b.c", "b0"]


def test_directory_listed_after_its_files_keeps_its_mode_and_time(mount_checked, shard):
    write_tar(shard, member("d/a", b"1"), directory("d", mode=0o750, mtime=MTIME + 7))
    status = (mount_checked(shard).root / "d").stat()
    assert (status.st_mode, status.st_mtime) == (0o40750, MTIME + 7)


def test_pipes_and_old_spellings_of_files_and_directories(mount_checked, shard):
    write_tar(
        shard,
        header("pipe", type=tarfile.FIFOTYPE), header("folder/", type=tarfile.AREGTYPE),
        member("folder/file", b"1", type=tarfile.AREGTYPE),
        member("contiguous", b"2", type=tarfile.CONTTYPE),
    )
    assert mount_checked(shard).names() == ["contiguous", "folder/file"]


def test_incremental_dump(mount_checked, tmp_path, shard):
    files = write_files(tmp_path / "tree", {"a/b": b"1", "c": b"2"})
    output_of("tar", "-g", tmp_path / "state", "-cf", shard, "-C", tmp_path / "tree", ".")
    assert files_in(mount_checked(shard).root) == files


def test_last_of_a_repeated_name_wins(mount_checked, shard):
    write_tar(
        shard,
        member("file", b"first"), member("to-link", b"file"), symlink("to-file", "file"),
        directory("to-file-too"), member("to-directory", b"file"), member("./file", b"second"),
        symlink("to-link", "file"), member("to-file", b"was a link"), member("file", b"third"),
        member("to-file-too", b"was a directory"), directory("to-directory"),
    )
    assert (mount_checked(shard).root / "file").read_bytes() == b"third"


@pytest.mark.parametrize("order", [1, -1], ids=["file first", "file last"])
def test_directory_with_files_wins_over_a_file_of_its_name(mount, shard, order):
    write_tar(shard, *[member("x", b"file"), member("x/y", b"inside")][::order])
    assert files_in(mount(shard).root) == {"x/y": b"inside"}


def test_tars_joined_end_to_end(mount_checked, shard):
    first = tar_of(member("a", b"old"), member("b", b"2")) + bytes(7 * BLOCK)
    write_file(shard, first + tar_of() + tar_of(member("a", b"new"), member("c", b"3")))
    assert mount_checked(shard).names() == ["a", "b", "c"]


def test_member_that_is_a_tar_adds_no_members(mount_checked, shard):
    write_tar(shard, member("inner.tar", tar_of(*members(samples("{}", 3, 10)))))
    assert mount_checked(shard).names() == ["inner.tar"]


def test_hard_links_share_an_inode(mount_checked, shard):
    write_tar(shard, member("./m", b"1"), hard_link("a/link", "./m"), hard_link("z", "a/link"))
    root = mount_checked(shard).root
    found = [(root / name).stat() for name in ("m", "a/link", "z")]
    assert {(status.st_ino, status.st_nlink) for status in found} == {(found[0].st_ino, 3)}


def test_hard_link_keeps_its_bytes_when_its_target_is_replaced(mount_checked, shard):
    write_tar(
        shard,
        member("a", b"old"), hard_link("early", "a"), member("a", b"newer"), hard_link("late", "a"),
    )
    fs = mount_checked(shard)
    assert files_in(fs.root) == {"a": b"newer", "early": b"old", "late": b"newer"}


def test_hard_link_to_a_symbolic_link(mount_checked, shard):
    write_tar(shard, member("a", b"1"), symlink("soft", "a"), hard_link("hard", "soft"))
    assert os.readlink(mount_checked(shard).root / "hard") == "a"


@pytest.mark.parametrize(
    "name, shown",
    [("/abs/x", "abs/x"), ("//x", "x"), ("../x", "x"), ("a/../x", "x"), ("a/../../../b/x", "b/x")],
)
def test_member_named_with_dots_or_a_slash_stays_inside_its_archive(mount, source, name, shown):
    write_tar(source / "sub/shard.tar", member(name, b"inside"))
    assert files_in(mount(source).root) == {f"sub/shard.tar/{shown}": b"inside"}


def test_member_below_a_symbolic_link_stays_inside_its_archive(mount, source, shard):
    write_tar(shard, symlink("out", ".."), member("out/x", b"inside"))
    assert files_in(mount(source).root) == {"shard.tar/out/x": b"inside"}


def test_hard_link_finds_its_target_in_its_own_archive(mount, source):
    for name in "ab":
        write_tar(source / f"{name}.tar", member("x", name.encode()), hard_link("link", "/x"))
    assert mount(source).raw("a.tar/link", "b.tar/link") == [b"a", b"b"]
