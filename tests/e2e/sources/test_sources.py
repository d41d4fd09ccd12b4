"""What each kind of SOURCE shows, under each way of showing archives."""

import os

import pytest

from support.cap import tries
from support.data import (
    member, path_of_length, tar_of, under, write_file, write_files, write_shard, write_tar,
)
from support.streams import entries
from support.trees import files_in, snapshot


@pytest.mark.parametrize("options", [(), ("archives=dirs",)], ids=["by default", "when asked"])
def test_archives_show_as_directories(mount, source, files, options):
    assert files_in(mount(source, *options).root) == files


def test_merged_members_join_the_directory_that_holds_the_archive(mount, source):
    write_shard(source, "train/a.tar", {"x.jpg": b"1", "cat/1.jpg": b"2"})
    write_shard(source, "train/b.tar", {"y.jpg": b"3", "cat/2.jpg": b"4"})
    write_file(source / "train/cat/3.jpg", b"5")
    merged = under(
        "train",
        {"x.jpg": b"1", "cat/1.jpg": b"2", "y.jpg": b"3", "cat/2.jpg": b"4", "cat/3.jpg": b"5"},
    )

    fs = mount(source, "archives=merge")
    assert files_in(fs.root) == merged
    assert fs.tar(*merged) == entries(merged, merged)


def test_merging_one_name_from_two_archives_names_both(mount, source):
    write_shard(source, "a.tar", {"same.jpg": b"1"})
    write_shard(source, "b.tar", {"same.jpg": b"2"})
    message = mount.failure(source, "archives=merge")
    assert "a.tar" in message and "b.tar" in message and "same.jpg" in message


def test_merging_a_member_over_a_loose_file_is_an_error(mount, source):
    write_shard(source, "a.tar", {"same.jpg": b"1"})
    write_file(source / "same.jpg", b"2")
    message = mount.failure(source, "archives=merge")
    assert "a.tar" in message and "same.jpg" in message


def test_merging_allows_a_name_repeated_within_one_archive(mount, source):
    write_tar(source / "a.tar", member("x", b"old"), member("x", b"new"))
    assert files_in(mount(source, "archives=merge").root) == {"x": b"new"}


def test_archives_can_stay_files(mount, source, files):
    write_file(source / "cut.tar", b"not scanned, so not an error")
    fs = mount(source, "archives=files")
    assert snapshot(fs.root) == snapshot(source)
    assert fs.raw("train/a.tar") == [(source / "train/a.tar").read_bytes()]


def test_archive_inside_an_archive_stays_a_file(mount, source):
    files = write_shard(source, "outer.tar", {"inner.tar": tar_of(member("x", b"1"))})
    assert files_in(mount(source).root) == files


def test_single_archive_shows_its_members_at_the_root(mount, source):
    write_shard(source, "a.tar", {"cat/1.jpg": b"1"})
    write_shard(source, "b.tar", {"cat/2.jpg": b"2"})
    assert files_in(mount(source / "a.tar").root) == {"cat/1.jpg": b"1"}


def test_loose_tree_keeps_links_modes_and_empty_directories(mount, source):
    write_files(source, {"a/b/c": b"1", ".hidden": b"2", os.fsdecode(b"\xff\xfe"): b"3"})
    (source / "a/b/c").chmod(0o640)
    (source / "hollow").mkdir()
    os.link(source / ".hidden", source / "a/twin")
    (source / "link").symlink_to("a/b/c")
    (source / "dangling").symlink_to("nowhere")
    (source / "a/cycle").symlink_to("..")
    assert snapshot(mount(source).root) == snapshot(source)


def test_pipe_in_the_source_does_not_stall_the_scan(mount, source):
    write_file(source / "a", b"1")
    os.mkfifo(source / "pipe.tar")
    assert mount(source).names() == ["a"]


def test_empty_directory_mounts(mount, source):
    fs = mount(source)
    assert os.listdir(fs.root) == []
    assert fs.names() == []


def test_control_directory_in_the_source_is_not_data(mount, source):
    write_files(source, {".batchfs/ctl": b"impostor", "a": b"1"})
    fs = mount(source)
    assert os.listdir(fs.root) == ["a"]
    assert fs.tar("a") == [("a", b"1")]
    assert fs.names() == ["a"]


def test_source_is_left_as_it_was(mount, source, files):
    before = snapshot(source)
    fs = mount(source)
    fs.tar(*files)
    fs.unmount()
    assert snapshot(source) == before


@pytest.fixture
def numbered(source):
    for number in range(7, 13):
        write_shard(source, f"train-{number:03}.tar", {f"{number}.jpg": b"%d" % number})
    return source


def test_brace_range_shows_only_the_shards_it_names(mount, numbered):
    assert files_in(mount(numbered / "train-{009..011}.tar").root) == {
        "train-009.tar/9.jpg": b"9", "train-010.tar/10.jpg": b"10", "train-011.tar/11.jpg": b"11",
    }


def test_brace_range_can_be_merged(mount, numbered):
    fs = mount(numbered / "train-{009..010}.tar", "archives=merge")
    assert files_in(fs.root) == {"9.jpg": b"9", "10.jpg": b"10"}


def test_brace_range_with_a_missing_shard_names_it(mount, numbered):
    assert "train-013.tar" in mount.failure(numbered / "train-{011..013}.tar")


def test_root_of_a_brace_range_is_the_directory_above_the_first_brace(mount, source):
    files = {}
    for number in (9, 10):
        files |= write_shard(source, f"part{number}/shard.tar", {"x": b"%d" % number})
    assert files_in(mount(source / "part{9..10}/shard.tar").root) == files


def open_by_steps(root, path, create=False):
    """The kernel refuses a whole path this long."""
    *directories, name = path.split("/")
    parent = os.open(root, os.O_RDONLY)
    for step in directories:
        if create:
            os.mkdir(step, dir_fd=parent)
        child = os.open(step, os.O_RDONLY, dir_fd=parent)
        os.close(parent)
        parent = child
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT if create else os.O_RDONLY, dir_fd=parent)
    os.close(parent)
    return open(descriptor, "wb" if create else "rb")


@tries("path or link target in a source")
@pytest.mark.parametrize("kind", ["member", "loose"])
def test_path_of_4096_bytes(mount, source, kind):
    path = path_of_length(4096)
    if kind == "member":
        write_tar(source / "a.tar", member(path, b"deep"))
    else:
        with open_by_steps(source, path, create=True) as file:
            file.write(b"deep")

    fs = mount(source, "archives=merge")
    assert fs.names() == [path]
    assert fs.tar(path) == [(path, b"deep")]
    with open_by_steps(fs.root, path) as file:
        assert file.read() == b"deep"


def test_path_two_thousand_directories_deep(mount, source):
    path = "d/" * 2047 + "f"
    fs = mount(write_tar(source / "a.tar", member(path, b"deep")))
    assert fs.names() == [path]
    assert fs.tar(path) == [(path, b"deep")]
