"""`batchfs pack --append` adds shards to a finished pack, as a new version."""

import os

import pytest

from support import faults
from support.data import KIB, damage, samples, write_files
from support.programs import BATCHFS, failure_of, kills_of, output_of, run, started, wait_until
from support.streams import fails_with
from support.trees import files_in

OLD = samples("cat/{}.jpg", 6, 20 * KIB)
NEW = samples("cat/new-{}.jpg", 5, 20 * KIB) | samples("dog/{}.jpg", 3, 300 * KIB)


@pytest.fixture
def packer(tmp_path):
    """packer(files, destination, *flags) is the command that packs them."""
    folders = []

    def command(files, destination, *flags):
        folders.append(tmp_path / f"tree{len(folders)}")
        folders[-1].mkdir()
        write_files(folders[-1], files)
        return BATCHFS, "pack", folders[-1], destination, "--shard-size", "64K", *flags

    return command


def shards_in(folder):
    return {path.name: (path.stat().st_ctime_ns, path.stat().st_size)
            for path in folder.glob("*.tar")}


def test_append_makes_a_version_and_touches_no_shard(mount, packer, tmp_path):
    packed = tmp_path / "packed"
    output_of(*packer(OLD, packed))
    damage(packed / "shard-000000.tar", OLD["cat/0.jpg"])
    (packed / "shard-000002.tar").write_bytes(b"someone else's")
    before, fs = shards_in(packed), mount(packed)
    append = packer(NEW, packed, "--append", "--shuffle", "3")
    assert output_of(*append).startswith(b"8 files, ")
    assert output_of(*append).startswith(b"0 files, ")
    assert before.items() < shards_in(packed).items() and fs.refresh()[0] == 2
    assert fs.names() == sorted(OLD | NEW) and fs.raw(*NEW) == list(NEW.values())
    with fails_with("ESTALE"):
        fs.raw("cat/0.jpg")
    assert mount(packed, "version=1").names() == sorted(OLD)


def test_duplicates_are_named_and_removed_names_stay_out(mount, packer, tmp_path):
    packed = tmp_path / "packed"
    assert "no finished pack" in failure_of(*packer(NEW, packed, "--append"))
    assert not packed.exists()
    output_of(*packer(OLD | {"file": b"1", "dir/x": b"2"}, packed))
    before = files_in(packed)
    twice = {"cat/1.jpg": b"other", "cat/2.jpg": OLD["cat/2.jpg"], "file/x": b"", "dir": b""}
    said = failure_of(*packer(NEW | twice, packed, "--append"))
    assert [line.split(": ")[1] for line in said.splitlines()[:-1]] == [
        "cat/1.jpg", "cat/2.jpg", "dir", "file"]
    assert files_in(packed) == before

    mount.remove(packed, ["cat/1.jpg", "cat/2.jpg", "file", "dir"], "--publish")
    result = run(*packer(NEW | twice, packed, "--append"))
    assert result.returncode == 0 and "were removed from it: 4" in result.stderr
    kept = {name: data for name, data in OLD.items() if name not in twice}
    mount(packed).assert_serves(kept | NEW)
    mount.remove(packed, ["cat/1.jpg"], "--undo", "--publish")
    mount(packed).assert_serves(kept | NEW | {"cat/1.jpg": OLD["cat/1.jpg"]})


@pytest.mark.parametrize("flags", [(), ("--append",)], ids=["pack", "append"])
def test_other_bytes_under_the_same_names_sizes_and_times_are_refused(packer, tmp_path, flags):
    packed = tmp_path / "packed"
    if flags:
        output_of(*packer(OLD, packed))
    first, other = (packer({"same": b"1", "f": data}, packed, *flags) for data in (b"aaa", b"bbb"))
    for path in tmp_path.glob("tree*/*"):
        os.utime(path, (1000, 1000))
    output_of(*first)
    before = files_in(packed)
    said = failure_of(*other)
    assert "f: is in the pack with other bytes" in said and "same:" not in said
    output_of(*first)
    assert files_in(packed) == before


def test_publishing_an_unchanged_pack_makes_no_version(mount, packer, tmp_path):
    packed = tmp_path / "packed"
    output_of(*packer(OLD, packed))
    assert mount.reindex(packed, "--publish")[0] == 1
    output_of(*packer(NEW, packed, "--append"))
    assert mount.remove(packed, ["cat/1.jpg"], "--publish") == mount.reindex(packed, "--publish")
    write_files(packed, {"notes": b"1"})
    assert mount.reindex(packed, "--publish")[0] == 4


def test_append_can_be_killed_at_any_point(mount, packer, tmp_path):
    packed = tmp_path / "packed"
    output_of(*packer(OLD, packed))
    for _ in kills_of(*packer(NEW, packed, "--append")):
        output_of(*mount.command("verify", packed))
    assert len(mount.versions(packed)) == 2
    mount(packed).assert_serves(OLD | NEW)
    assert mount.reindex(packed, "--publish")[1] == mount.versions(packed)[1][1]


@pytest.mark.parametrize("then", ["the same", "another", "nothing"])
def test_what_follows_a_killed_append_in_a_bucket(mount, bucket, packer, tmp_path, then):
    output_of(*packer(OLD, tmp_path / "packed"))
    bucket.upload(tmp_path / "packed")
    append = packer(NEW, bucket.url, "--append")

    def shards():
        return {key for key in bucket.objects() if key.endswith(".tar")}

    def is_upload(request):
        return request.method == "PUT" and request.path.endswith(".tar")

    with bucket.proxy.fault(faults.no_answer("stall"), when=lambda request: (
        is_upload(request) and request.path[-10:-4] >= "000004"
    )), started(*append):
        wait_until(lambda: len(shards()) == 4, "two shards are added")
    assert "an append to it has not" in failure_of(*mount.index_command(bucket.url, "--publish"))

    added = {"the same": NEW, "another": samples("bird/{}.jpg", 3, 20 * KIB), "nothing": {}}[then]
    with bucket.proxy.recording(is_upload) as uploads:
        output_of(*(append if added is NEW else packer(added, bucket.url, "--append")))
    assert len(shards()) == len(uploads) + (4 if added is NEW else 2)
    assert not [key for key in bucket.objects() if "appending" in key or "writers" in key]
    mount(bucket.url).assert_serves(OLD | added)
