"""Copies of a published dataset that are damaged, or not yet whole."""

import os
import shutil

import pytest

from support.data import KIB, damage, samples, write_file, write_files, write_shard
from support.programs import BATCHFS, failure_of, output_of, wait_until
from support.streams import manifest

LARGE = samples("{}.jpg", 40, 20 * KIB)
ROTTEN = "21.jpg"


def many(letter):
    return {f"{letter}{number:04}.txt": f"{letter}{number}".encode() for number in range(1200)}


def copy_of(source):
    return shutil.copytree(source, source.with_name("copy"))


def rot(path, sample):
    before = path.stat()
    damage(path, sample)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def versions_in(source):
    [folder] = source.glob(".batchfs/index-*")
    return folder


@pytest.mark.parametrize("holder", ["a.tar", "loose"])
def test_publishing_does_not_adopt_damage(mount, source, holder):
    write_shard(source, "a.tar", LARGE)
    write_file(source / "loose", LARGE[ROTTEN])
    mount.reindex(source, "--publish")
    copy = copy_of(source)
    rot(copy / holder, LARGE[ROTTEN])
    name = f"a.tar/{ROTTEN}" if holder == "a.tar" else holder
    for flags in [], ["--part=0/1"]:
        refusal = failure_of(*mount.index_command(copy, "--publish", *flags))
        assert f"{name}: differs" in refusal and "--accept-changes" in refusal
    shutil.rmtree(next(copy.glob(".batchfs/*-of-1")))
    assert len(mount.versions(copy)) == 1
    mount.reindex(copy, "--publish", "--accept-changes")
    output_of(*mount.command("verify", copy))

    damage(source / holder, LARGE[ROTTEN])
    mount.reindex(source, "--publish")
    assert mount(source).raw(name) == mount(copy).raw(name) != [LARGE[ROTTEN]]


def test_undoing_a_removal_does_not_adopt_damage_in_a_pack(mount, source, tmp_path):
    write_files(source, LARGE)
    pack = tmp_path / "pack"
    output_of(*mount.command("pack", source), pack)
    rot(pack / "shard-000000.tar", LARGE[ROTTEN])
    mount.remove(pack, ["1.jpg"], "--publish")
    undo = mount.command("remove", pack, "--undo", "--publish")
    assert f"{ROTTEN}: differs" in failure_of(*undo, stdin=b"1.jpg\n")
    mount.remove(pack, [ROTTEN], "--publish")
    output_of(*undo, stdin=b"1.jpg\n")


def test_a_lost_newest_version_is_not_passed_over(mount, source):
    write_shard(source, "a.tar", LARGE)
    mount.reindex(source, "--publish")
    mount.remove(source, ["a.tar/1.jpg"], "--publish")
    fs = mount(source)
    (versions_in(source) / "2.index").unlink()
    for _ in range(2):
        assert "2.index: missing" in failure_of(BATCHFS, "refresh", fs.root)
        assert "2.index: missing" in failure_of(*mount.command("verify", source))
        assert "remove --replace --publish" in mount.failure(source)
        assert "--replace" in failure_of(*mount.index_command(source, "--publish"))
    mount.remove(source, ["a.tar/1.jpg"], "--replace", "--publish")
    assert [number for number, _ in mount.versions(source)] == [1, 3]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_half_copied_index_is_refused(mount, source, site, is_remote):
    files = write_shard(source, "a.tar", many("a"))
    mount.reindex(source, "--publish")
    site.upload(source)
    fs = mount(site.url if is_remote else site.folder)
    before = fs.version()
    added = write_shard(source, "b.tar", many("b"))
    mount.reindex(source, "--publish")
    for name in ["2.index", "versions"] if is_remote else ["2.index"]:
        shutil.copy(versions_in(source) / name, versions_in(site.folder))
    assert "half copied" in failure_of(BATCHFS, "refresh", fs.root)
    assert is_remote or "half copied" in mount.failure(site.folder)
    assert fs.version() == before and fs.names() == sorted(files)
    site.upload(source)
    fs.refresh()
    assert fs.names() == sorted(files | added)


def test_publishing_a_copy_makes_up_for_any_lost_part(mount, source):
    files = write_shard(source, "a.tar", many("a"))
    mount.reindex(source, "--publish")
    for part in (versions_in(source) / "parts").iterdir():
        copy = copy_of(source)
        (copy / part.relative_to(source)).unlink()
        mount.reindex(copy, "--publish")
        fs = mount(copy, "version=1")
        assert fs.raw(*files) == list(files.values())
        fs.unmount()
        shutil.rmtree(copy)


def test_a_version_in_a_store_has_its_date(mount, source, bucket):
    write_shard(source, "a.tar", LARGE)
    mount.reindex(source, "--publish")
    bucket.upload(source)
    assert b" 1970-" not in output_of(*mount.command("versions", bucket.url))


def test_an_object_that_is_put_back_needs_no_refresh(mount, source, bucket):
    write_shard(source, "a.tar", LARGE)
    mount.reindex(source, "--publish")
    bucket.upload(source)
    fs = mount(bucket.url)
    bucket.delete("a.tar")
    name = f"a.tar/{ROTTEN}"
    with pytest.raises(OSError):
        (fs.root / name).read_bytes()
    with bucket.proxy.recording(lambda request: "a.tar" in request.path) as asked:
        assert {fs.refusal(manifest(name)) for _ in range(40)} == {"ESTALE"}
    assert len(asked) < 10
    bucket.upload(source)
    wait_until(lambda: fs.refusal(manifest(name)) is None, "the object is found again")
    assert fs.raw(name) == [LARGE[ROTTEN]]
