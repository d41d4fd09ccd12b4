"""`batchfs remove` makes a version without some names, and later versions keep them out."""

import json
import os
import shutil

import pytest

from support.archives import archive_of
from support.data import (damage, directory, hard_link, member, members, samples, symlink, tar_of,
                          under, write_files, write_shard, write_tar)
from support.programs import BATCHFS, failure_of, output_of, run
from support.streams import manifest
from support.trees import files_in, published_indexes

PAIRS = samples("{}.jpg", 3, 900) | samples("{}.cls", 3, 2)


def without(files, *names):
    assert set(names) <= set(files)
    return {name: data for name, data in files.items() if name not in names}


def data_in(folder):
    return {name: data for name, data in files_in(folder).items() if ".batchfs/" not in name}


def refusal(mount, source, lines, *options):
    return failure_of(*mount.command("remove", source, *options), stdin=manifest(*lines))


@pytest.mark.parametrize("flags", [(), ("--publish",)], ids=["local", "published"])
def test_names_stay_out_until_that_is_undone(mount, source, files, flags):
    gone = ["cat/1.jpg", "train/a.tar/a3.jpg"]
    stored = data_in(source)
    first = mount.reindex(source, *flags)
    fs = mount(source)
    second = mount.remove(source, gone, *flags)
    assert second[0] == 2 and second[1] != first[1] and data_in(source) == stored
    assert mount.remove(source, gone[:1], *flags) == mount.reindex(source, *flags) == second
    assert fs.refresh() == second
    fs.assert_serves(without(files, *gone))
    assert fs.failure(manifest(gone[1])) == "ENOENT"
    mount(source, "version=1").assert_serves(files)
    assert mount.removed(source) == gone and mount.removed(source, "version=1") == []

    files |= write_shard(source, "train/a.tar", samples("a{}.jpg", 22, 300))
    files |= write_files(source, {"cat/1.jpg": b"again"})
    mount.reindex(source, *flags)
    listed = output_of(*mount.command("versions", source, "--keep 1", *flags))
    assert listed.endswith(b" 2 removed\n")
    assert fs.refresh()[0] == 3
    fs.assert_serves(without(files, *gone))

    mount.remove(source, gone[1:], "--undo", *flags)
    fs.refresh()
    fs.assert_serves(without(files, gone[0]))
    mount.remove(source, [], "--replace", *flags)
    mount(source).assert_serves(files)


def test_a_removal_reaches_joined_sources_and_leaves_no_refresh_due(mount, source, files, tmp_path):
    other = tmp_path / "other"
    added = under("x", write_files(other, {"y": b"1"}))
    joined = mount(source, f"mount=x={other}")
    mount.remove(source, ["big"])
    joined.refresh()
    joined.assert_serves(without(files, "big") | added)
    fs = mount(source)
    fs.assert_serves(without(files, "big"))
    assert not fs.refresh_is_due()


@pytest.mark.parametrize("kind", ["tar", "zst", "zip"])
def test_a_removal_gives_the_version_that_a_scan_would(mount, source, tmp_path, kind):
    name = "a.tar.zst" if kind == "zst" else f"a.{kind}"
    write_files(source, {name: archive_of(kind, PAIRS | {"only/one": b"1"}), "loose/x": b""})
    gone = ["1.jpg", "loose/x", "only/one"]
    mount.reindex(source, "archives=merge", "--checksum")
    _, wanted = mount.remove(source, gone)
    fs = mount(source, "archives=merge")
    fs.assert_serves(without(PAIRS, "1.jpg"))
    assert (fs.root / "loose").is_dir() and not (fs.root / "only").exists()
    assert mount.reindex(source, "archives=merge", "--publish") == (1, wanted)
    assert mount.removed(source, f"index={tmp_path}/elsewhere") == gone


def test_manifest_names_files_samples_and_directories(mount, source):
    files = write_shard(source, "a.tar", PAIRS) | write_shard(source, "b.tar", PAIRS)
    files |= write_files(source, {"d/e/f": b"1", "#odd": b"2"})
    os.symlink("a.tar/2.jpg", source / "link")
    os.symlink("d", source / "via")
    result = run(*mount.command("remove", source), stdin=b"./a.tar/0.jpg\nlink\n")
    assert result.returncode == 0 and "a.tar/0.cls: stays" in result.stderr
    whole = ["#select=samples", "a.tar/0.cls", "a.tar/1", "b.tar/", "via/e", "./#odd"]
    assert mount.remove(source, whole) == mount.remove(source, whole)
    assert mount.removed(source) == [
        "./#odd", "a.tar/0.cls", "a.tar/0.jpg", "a.tar/1.cls", "a.tar/1.jpg", "b.tar", "d/e",
        "link"]
    write_files(source, {"d/e/new": b"3", "b.tar": b"no longer an archive"})
    mount.reindex(source)
    request = json.dumps({"in": [{"objname": "a.tar", "archpath": "2.cls"}]})
    output_of(*mount.command("remove", source), stdin=request.encode())
    assert mount(source).names() == ["a.tar/2.jpg"]

    assert "a directory above it" in refusal(mount, source, ["d/e/f"], "--undo")
    assert "was not removed" in refusal(mount, source, ["a.tar/2.jpg"], "--undo")
    mount.remove(source, ["#select=samples", "a.tar/1", "d"], "--undo")
    assert mount(source).names() == ["a.tar/1.cls", "a.tar/1.jpg", "a.tar/2.jpg", "d/e/f",
                                     "d/e/new"]


def test_a_key_means_what_it_does_in_a_batch(mount, source):
    sample = write_files(source, {"ep.json": b"1", "ep.mp4": b"2"})
    rest = write_files(source, {"ep/0.jpg": b"3", "b.json": b"4", "d.json": b"5"})
    write_files(source, {"d/x": b"6"})
    write_shard(source, "b.tar", PAIRS)
    os.symlink("ep", source / "ep.link")
    assert mount(source).raw("#select=samples", "ep") == list(sample.values())
    lines = ["#select=samples", "ep", "b.tar", "d/"]
    assert mount.remove(source, lines) == mount.remove(source, lines)
    assert mount.removed(source) == ["b.tar", "d", *sample]
    mount(source).assert_serves(rest)

    mount.remove(source, ["ep.link/0.jpg"])
    mount.remove(source, ["#select=samples", "ep"], "--undo")
    assert mount.removed(source) == ["b.tar", "d", "ep/0.jpg"]
    mount.remove(source, ["ep.link/0.jpg"], "--undo")
    assert mount.removed(source) == ["b.tar", "d"]


@pytest.mark.parametrize("is_published", [False, True])
def test_shares_read_nothing_that_is_removed_and_lose_nothing_that_is_undone(
    mount, source, is_published
):
    flags = ["--publish"] * is_published
    files = write_shard(source, "a.tar", PAIRS)
    write_shard(source, "b.tar", PAIRS)
    mount.remove(source, ["a.tar/0.jpg", "b.tar"], *flags)
    os.truncate(source / "b.tar", 700)
    for share in range(2):
        output_of(*mount.index_command(source, "--publish", f"--part {share}/2"))
    mount.remove(source, ["a.tar/0.jpg"], "--undo", *flags)
    mount.reindex(source, "--publish")
    mount(source).assert_serves(files)


def test_a_join_takes_the_archives_of_its_shares(mount, source):
    write_shard(source, "a.tar", PAIRS)
    for share in range(2):
        output_of(*mount.index_command(source, "archives=merge", "--publish", f"--part {share}/2"))
    assert "has yet to join" in mount(source).log()
    said = run(*mount.index_command(source, "archives=files", "--publish")).stderr
    assert "shares with archives=merge are not joined" in said
    mount.reindex(source, "--publish")
    assert not list(source.glob(".batchfs/*-of-2"))
    mount(source).assert_serves(PAIRS)


def test_unknown_names_are_all_named_and_change_nothing(mount, source):
    files = write_shard(source, "a.tar", PAIRS)
    lines = ["a.tar/0.jpg", "typo", "a.tar/1", "a.tar/2.jpg\t0\t5", ".", "../a.tar"]
    said = refusal(mount, source, lines)
    assert all(f"line {number}: " in said for number in range(2, 7)) and "line 1" not in said
    assert "a.tar/1: is the key of a sample" in said
    assert "a.tar/1.jpq" in refusal(mount, source, ["#select=samples", "a.tar/1.jpq"])
    assert len(mount.versions(source)) == 1
    mount.remove(source, ["#on-error=continue", *lines])
    mount(source).assert_serves(without(files, "a.tar/0.jpg"))
    mount.reindex(source, "--publish")
    assert "needs --publish" in refusal(mount, source, ["a.tar/1.jpg"])


def test_hard_links_outlive_the_name_that_they_point_to(mount, source):
    parts = [hard_link("early", "z"), member("z", b"old"), hard_link("b", "z"), member("z", b"new"),
             hard_link("c", "z"), hard_link("d", "c"), hard_link("e", "z"), symlink("s", "z"),
             directory("sub", mode=0o700), member("sub/x", b"x"), hard_link("f", "sub/x")]
    write_tar(source / "a.tar", *parts)
    write_files(source, {"one": b"loose"})
    os.link(source / "one", source / "two")
    left = under("a.tar", {"early": b"new", "b": b"old", "d": b"new", "e": b"new", "f": b"x"})
    mount.reindex(source, "--checksum")
    mount.remove(source, ["a.tar/z", "a.tar/c", "a.tar/s", "a.tar/sub", "one"])
    for _ in "copied", "scanned":
        fs = mount(source)
        fs.assert_serves(left | {"two": b"loose"})
        assert (fs.root / "a.tar/d").stat().st_nlink == 3 and not (fs.root / "a.tar/sub").exists()
        write_tar(source / "a.tar", *parts, directory("more"))
        mount.reindex(source)


def test_removing_what_verify_names_reads_no_data_and_mends_the_dataset(mount, bucket, source):
    files = write_files(source, samples("{}.jpg", 6, 5000))
    packed = source.with_name("packed")
    output_of(BATCHFS, "pack", source, packed)
    for name in "1.jpg", "4.jpg":
        damage(packed / "shard-000000.tar", files[name])
    bucket.upload(packed)
    with bucket.proxy.recording() as seen:
        mount.remove(bucket.url, ["1.jpg"], "--publish")
    assert seen == []
    assert run(*mount.command("verify", bucket.url)).stdout.startswith(b"4.jpg: ")
    mount.remove(bucket.url, ["4.jpg"], "--publish")
    assert run(*mount.command("verify", bucket.url)).stdout == b""
    mount.reindex(bucket.url, "--publish")
    mount(bucket.url).assert_serves(without(files, "1.jpg", "4.jpg"))


def test_joined_shares_and_packs_leave_the_names_out(mount, source, tmp_path):
    loose = write_files(source, samples("{}.jpg", 4, 10))
    loose |= write_shard(source, "b.tar", PAIRS)
    mount.remove(source, ["0.jpg", "b.tar/0.cls"])
    output_of(*mount.command("pack", source), tmp_path / "packed")
    mount(tmp_path / "packed").assert_serves(without(loose, "0.jpg", "b.tar/0.cls"))

    files = loose | write_shard(source, "a.tar", PAIRS)
    mount.remove(source, ["a.tar/1.cls"], "--publish")
    files |= write_shard(source, "a.tar", PAIRS | {"new": b"1"})
    for share in range(2):
        output_of(*mount.index_command(source, "--publish", f"--part {share}/2"))
    mount.reindex(source, "--publish", f"index={tmp_path}/elsewhere")
    mount(source).assert_serves(without(files, "0.jpg", "b.tar/0.cls", "a.tar/1.cls"))


def test_shards_whose_parts_are_kept_agree_with_a_fresh_scan(mount, source, tmp_path):
    def check(gone):
        copy = shutil.copytree(source, tmp_path / f"copy{len(mount.versions(source))}",
                               ignore=shutil.ignore_patterns(".batchfs"))
        _, scanned = mount.remove(copy, gone, "--replace", "--publish")
        assert scanned == mount.versions(source)[-1][1]
        assert mount(source).names() == sorted(without(files, *gone))

    files, gone = {}, ["0.tar/007", "2.tar/599"]
    for shard in range(4):
        files |= write_shard(source, f"{shard}.tar", samples("{:03}", 600, shard))
    mount.remove(source, gone, "--publish")
    check(gone)
    files |= write_shard(source, "1a.tar", samples("{:03}", 600, 9))
    files |= write_shard(source, "2.tar", samples("{:03}", 700, 9))
    for share in range(2):
        output_of(*mount.index_command(source, "--publish", f"--part {share}/2"))
    mount.reindex(source, "--publish")
    check(gone)
    mount.remove(source, [gone[1], "3.tar/000"], "--replace", "--publish")
    check([gone[1], "3.tar/000"])
    output_of(*mount.command("verify", source))


def test_many_names_are_kept_in_several_parts(mount, source):
    files = samples("{:05}", 20_000, 0)
    write_files(source, {"a.tar": tar_of(*members(files))})
    gone = [f"a.tar/{name}" for name in files][1:]
    mount.remove(source, gone, "--publish")
    assert mount.removed(source) == gone and mount(source).names() == ["a.tar/00000"]


@pytest.mark.parametrize("lost", ["root", "parts"])
def test_a_damaged_version_lets_no_name_back_in(mount, source, files, lost):
    mount.remove(source, ["big"], "--publish")
    newest = published_indexes(source)[-1]
    if lost == "root":
        newest.write_bytes(b"damaged")
    else:
        shutil.rmtree(newest.with_name("parts"))
    assert "--replace" in failure_of(*mount.index_command(source, "--publish"))
    mount.remove(source, ["big"], "--replace", "--publish")
    mount(source).assert_serves(without(files, "big"))
    assert b" checksums " in output_of(*mount.command("versions", source, "--keep 1", "--publish"))


def test_a_local_removal_is_in_a_format_that_the_release_refuses(mount, source, files):
    mount.remove(source, ["big"])
    assert [path.read_bytes()[-16] for path in mount.index_files()] == [1, 2]
    assert {path.stat().st_mode & 0o77 for path in mount.index.glob("*/parts/*")} == {0}
