"""Unmodified programs find on a mount what they find on the extracted data."""

import concurrent.futures
import contextlib
import mmap
import os
import re

import pytest

from support.data import (
    KIB, MIB, content, directory, hard_link, member, members, samples, symlink, write_tar,
)
from support.programs import TIMEOUT, output_of, run, shell
from support.streams import fails_with
from support.trees import extract, paths_in, snapshot

BIG = content("big", 3 * MIB + 17)


@pytest.fixture
def shard(source):
    return write_tar(
        source / "shard.tar",
        *(directory(name) for name in (".", "cat", "cat/young", "dog", "hollow")),
        *members(samples("cat/{}.jpg", 30, 5 * KIB) | samples("dog/{}.jpg", 3, 100)),
        member("cat/young/with space", b"1"), member("big", BIG), member("empty"),
        member("run.sh", b"#!/bin/sh\n", mode=0o755),
        hard_link("dog/twin.jpg", "cat/0.jpg"), symlink("latest", "cat/29.jpg"),
        symlink("pets", "dog"),
    )


@pytest.fixture
def fs(mount, shard):
    return mount(shard)


@pytest.fixture
def extracted(shard, tmp_path):
    return extract(shard, tmp_path / "extracted")


def test_ls_recursive(fs, extracted):
    def listing(root):
        text = shell("ls -lRn --time-style=+%s", root).decode()
        # Each file system has its own idea of a directory's size and of block totals.
        text = re.sub(r"^total \d+\n", "", text, flags=re.M)
        rows = [line.split() for line in text.splitlines()]
        return [row[:4] + row[5:] if row and row[0].startswith("d") else row for row in rows]

    assert listing(fs.root) == listing(extracted)


@pytest.mark.parametrize(
    "script",
    [
        "find . -printf '%y %m %p %l\\n' | sort",
        "find -L . -type f -size +1 -printf '%s %p\\n' | sort",
        "find . -samefile cat/0.jpg -o -empty | sort",
        "find . -type f -print0 | sort -z | du --files0-from=- --total --bytes",
        "find . -type f -print0 | sort -z | du --files0-from=- --block-size=4096",
        "du --inodes --summarize .",
        "tar --sort=name --numeric-owner -cf - * | sha256sum",
    ],
)
def test_shell_command(fs, extracted, script):
    assert shell(script, fs.root) == shell(script, extracted)


def test_diff_recursive(fs, extracted):
    assert output_of("diff", "-r", "--no-dereference", fs.root, extracted) == b""


def test_rsync_copies_everything_and_then_finds_nothing_to_do(fs, extracted, tmp_path):
    command = "rsync", "-aH", "--itemize-changes", f"{fs.root}/", tmp_path / "copy"
    output_of(*command)
    assert snapshot(tmp_path / "copy") == snapshot(extracted)
    assert output_of(*command) == b""


def test_cp_recursive(fs, extracted, tmp_path):
    output_of("cp", "-a", fs.root, tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(extracted)


def test_os_walk(fs, extracted):
    def walk(root):
        return sorted(
            (os.path.relpath(parent, root), sorted(directories), sorted(files))
            for parent, directories, files in os.walk(root)
        )

    assert walk(fs.root) == walk(extracted)


def test_readdir_gives_types_and_inode_numbers(fs):
    expected = {name: (fs.root / name).lstat().st_ino for name in os.listdir(fs.root)}
    with os.scandir(fs.root) as listing:
        found = {entry.name: entry for entry in listing}
    # With nothing mounted, an entry that came without a type cannot fall back on stat.
    fs.unmount()

    assert {name: entry.inode() for name, entry in found.items()} == expected
    assert found["cat"].is_dir() and found["big"].is_file() and found["latest"].is_symlink()


def test_large_directory_lists_each_name_once(mount, source):
    names = [f"{number:05}" + "x" * (number % 90) for number in range(5000)]
    fs = mount(write_tar(source / "wide.tar", *map(member, names)))
    assert sorted(shell("ls -f", fs.root).decode().split()) == [".", ".."] + names
    assert sorted(os.listdir(fs.root)) == names


def test_control_directory_opens_by_name_but_is_not_listed(fs):
    assert ".batchfs" not in os.listdir(fs.root)
    assert {"ctl", "batches", "list", "list0", "errors"} <= set(os.listdir(fs.control))


def test_lookup_of_a_missing_name(fs):
    for name in ("absent", "cat/0", "cat/.batchfs", ".batchfs/absent"):
        with fails_with("ENOENT"):
            (fs.root / name).stat()


def test_reads_at_any_offset_stop_at_the_end_of_the_member(fs):
    with open(fs.root / "big", "rb") as file:
        for offset in (len(BIG) - 5, len(BIG), len(BIG) + MIB, 4095, MIB + 1, 0):
            assert os.pread(file.fileno(), 200 * KIB, offset) == BIG[offset:offset + 200 * KIB]


@pytest.mark.parametrize("flags", [mmap.MAP_SHARED, mmap.MAP_PRIVATE], ids=["shared", "private"])
def test_mmap(fs, flags):
    with open(fs.root / "big", "rb") as file:
        with mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as mapping:
            assert mapping[-20:] == BIG[-20:]
            assert mapping[:] == BIG


def test_statfs_counts_the_data_and_no_free_space(fs, shard):
    status = os.statvfs(fs.root)
    assert len(BIG) < status.f_blocks * status.f_frsize < 2 * shard.stat().st_size
    assert status.f_files >= len(fs.names())
    assert status.f_bavail == 0
    assert status.f_namemax >= 255


def test_inode_numbers_are_distinct_and_outlive_the_mount(mount, fs, shard):
    def numbers(root):
        return {name: (root / name).lstat().st_ino for name in [".", *paths_in(root)]}

    first = numbers(fs.root)
    fs.unmount()
    assert numbers(mount(shard).root) == first
    assert first.pop("dog/twin.jpg") == first["cat/0.jpg"]
    assert len(set(first.values())) == len(first)


@pytest.mark.parametrize(
    "command",
    [
        "echo > big", "echo >> big", "exec 3<> big", "echo > new", "truncate -s 0 big",
        "rm -f big", "mv big moved", "mkdir new", "rmdir hollow", "ln big new", "ln -s big new",
        "mkfifo new", "chmod 600 big", "touch big", "echo > .batchfs/list",
        "rm -f .batchfs/ctl", "echo > .batchfs/new",
    ],
)
def test_change_fails_as_on_a_read_only_file_system(fs, command):
    assert "Read-only file system" in run("bash", "-c", command, cwd=fs.root).stderr


def test_kernel_caches_entries_attributes_listings_and_pages(fs):
    folder, path = fs.root / "cat", fs.root / "cat/3.jpg"
    expected = sorted(os.listdir(folder)), path.read_bytes(), path.stat().st_size
    folder.stat()

    # Opening asks the daemon, so it comes before the pause; it must not drop what is cached.
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(path, "rb", buffering=0))
        listing = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, listing)
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor())
        with fs.paused():
            found = pool.submit(
                lambda: (sorted(os.listdir(listing)), file.read(MIB), path.stat().st_size)
            )
            assert found.result(TIMEOUT) == expected
