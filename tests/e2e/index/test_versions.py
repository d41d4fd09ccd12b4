"""Each change makes a version that never changes, and reads only what changed."""

import os

import pytest

from support.archives import write_archive
from support.data import (
    KIB, MIB, MTIME, hard_link, member, samples, symlink, write_file, write_files, write_shard,
    write_sparse, write_tar,
)
from support.programs import BATCHFS, failure_of, output_of, wait_until
from support.streams import manifest
from support.trees import identities, snapshot
from support.watch import files_read_in

CHANGES = {
    "added": lambda source: write_file(source / "added", b"new"),
    "removed": lambda source: (source / "train/a.tar").unlink(),
    "renamed": lambda source: (source / "train/a.tar").rename(source / "train/c.tar"),
    "rewritten": lambda source: (source / "dog/7.jpg").write_bytes(b"new"),
    "new directory": lambda source: (source / "hollow").mkdir(),
    "new link": lambda source: (source / "link").symlink_to("big"),
}


@pytest.fixture
def history(mount, source):
    """Three versions, each with one more file. Gives (number, id) and the files of each."""
    files, versions = {}, {}
    for name in "abc":
        files = files | write_shard(source, f"{name}.tar", {"x": name.encode()})
        versions[mount.reindex(source)] = files
    return versions


def test_versions_are_listed_oldest_first(mount, source, history):
    assert mount.versions(source) == list(history)
    numbers, ids = zip(*history)
    assert numbers == (1, 2, 3) and len(set(ids)) == 3


def test_any_version_mounts_by_number_or_id(mount, source, history):
    assert mount(source).version() == list(history)[-1]
    for version, files in history.items():
        for name in version:
            fs = mount(source, f"version={name}")
            assert fs.version() == version
            fs.assert_serves(files)


@pytest.mark.parametrize("name", ["4", "0123456789abcdef"])
def test_unknown_version_is_named(mount, source, history, name):
    assert name in mount.failure(source, f"version={name}")


def test_no_change_makes_no_version(mount, source, files):
    first = mount.reindex(source)
    before = identities(mount.index_files())
    assert mount.reindex(source) == first
    assert identities(mount.index_files()) == before


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_change_is_announced_and_makes_a_version_beside_the_old(mount, source, files, change):
    first = mount.reindex(source)
    [index] = mount.index_files()
    before = index.read_bytes()
    change(source)

    fs = mount(source)
    wait_until(lambda: fs.refresh_is_due() and "refresh" in fs.log(), "the change is announced")
    assert fs.version() == first
    assert fs.names() == sorted(files)

    second = fs.refresh()
    assert second[0] == 2 and second[1] != first[1]
    assert not fs.refresh_is_due()
    assert mount.versions(source) == [first, second]
    assert index.read_bytes() == before


def test_unchanged_source_is_never_due_and_its_shards_are_not_read(mount, source, files):
    mount.reindex(source)
    with files_read_in(source / "train") as read:
        fs = mount(source)
        # This takes longer than the mount's own check.
        mount.reindex(source)
        assert not fs.refresh_is_due()
        fs.unmount()
    assert read == set()
    assert "refresh" not in fs.log()


def test_mount_serves_while_its_check_waits_for_a_slow_disk(mount, tmp_path, source):
    (source / "slow").mkdir()
    write_file(source / "quick", b"1")
    mount.reindex(source)
    write_file(tmp_path / "disk/added", b"2")
    disk = mount(tmp_path / "disk", root=source / "slow")

    with disk.paused():
        fs = mount(source)
        assert fs.raw("quick") == [b"1"]
    wait_until(fs.refresh_is_due, "the check ends")


def test_old_version_never_gives_new_bytes(mount, source, history):
    write_shard(source, "a.tar", {"x": b"A"})
    mount.reindex(source)
    fs = mount(source, "version=2")
    assert fs.refusal(manifest("a.tar/x")) == "ESTALE"
    assert fs.raw("b.tar/x") == [b"b"]


def test_id_depends_on_the_data_and_not_on_where_it_lies(mount, tmp_path, source, files):
    output_of("cp", "-a", source, tmp_path / "copy")
    assert mount.reindex(tmp_path / "copy") == mount.reindex(source)


def test_id_tells_apart_shards_that_differ_only_in_their_bytes(mount, source):
    write_shard(source, "a.tar", {"x": b"1"})
    first = mount.reindex(source / "a.tar")
    write_shard(source, "a.tar", {"x": b"2"})
    assert mount.reindex(source / "a.tar")[1] != first[1]


def test_pruning_keeps_the_newest_and_spares_live_mounts(mount, source, history):
    fs = mount(source, "version=1")
    output_of(*mount.command("versions", source, "--keep 2"))
    assert mount.versions(source) == list(history)[1:]
    assert len(mount.index_files()) == 2
    assert "1" in mount.failure(source, "version=1")
    fs.assert_serves(next(iter(history.values())))

    output_of(*mount.command("versions", source, "--keep 5"))
    write_file(source / "added", b"new")
    assert mount.reindex(source)[0] == 4
    assert [number for number, _ in mount.versions(source)] == [2, 3, 4]


def test_versions_of_a_missing_source(mount, tmp_path):
    assert "absent" in failure_of(*mount.command("versions", tmp_path / "absent"))


@pytest.mark.parametrize("flags", [(), ("--checksum",), ("--publish",)], ids=str)
def test_only_changed_shards_are_read_again(mount, source, flags):
    files = {}
    for number in range(8):
        for kind in ("tar", "tar.gz", "zip"):
            files |= write_archive(source, f"{number}.{kind}", samples(f"{number}-{{}}", 5, KIB))
    files |= write_files(source, {"loose": b"1"})
    mount.reindex(source, *flags)

    files |= write_archive(source, "3.zip", samples("3-{}", 6, 2 * KIB))
    files |= write_archive(source, "35.tar", {"x": b"new"})
    (source / "1.tar").unlink()
    with files_read_in(source) as read:
        mount.reindex(source, *flags)
    assert read == {"3.zip", "35.tar"}
    kept = {name: data for name, data in files.items() if not name.startswith("1.tar/")}
    mount(source).assert_serves(kept)


@pytest.mark.parametrize("mode", ["dirs", "merge"])
def test_version_built_on_an_older_one_equals_a_fresh_index(mount, tmp_path, source, mode):
    write_sparse(tmp_path / "holes", MIB, {5000: b"data"})
    output_of("tar", "--sparse", "-cf", source / "sparse.tar", "-C", tmp_path, "holes")
    write_tar(
        source / "links.tar", member("d/x", b"old"), hard_link("early", "d/x"),
        member("d/x", b"new", mode=0o600), hard_link("late", "d/x"), symlink("soft", "d/x"),
    )
    write_shard(source, "gone.tar", {"d/y": b"1", "e/z": b"2"})
    write_archive(source, "z.zip", {"d/zipped": b"3"})
    os.link(write_file(source / "loose", b"4"), source / "twin")
    mount.reindex(source, f"archives={mode}")

    (source / "gone.tar").unlink()
    write_shard(source, "a.tar", {"d/a": b"5"})
    os.utime(source, (MTIME, MTIME))
    mount.reindex(source, f"archives={mode}")

    built_on = mount(source, f"archives={mode}")
    fresh = mount(source, f"archives={mode}", f"index={tmp_path}/fresh")
    assert snapshot(built_on.root) == snapshot(fresh.root)
    assert built_on.version() == (2, fresh.version()[1])


def test_refresh_needs_a_mount_point(source):
    assert "not a batchfs mount point" in failure_of(BATCHFS, "refresh", source)
