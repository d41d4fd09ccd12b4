"""`verify` names what is damaged or missing, and checksums guard reads as well."""

import os

import pytest
import xxhash

from support.archives import write_archive
from support.data import KIB, MIB, content, damage, samples, write_file, write_shard
from support.programs import BATCHFS, output_of, run
from support.streams import fails_with, manifest
from support.trees import copy_of, published_indexes


@pytest.fixture
def verify(mount):
    """Gives the paths that `verify` names, in order, and its summary."""

    def check(source, *options):
        result = run(*mount.command("verify", source, *options))
        lines = [line.split(": ", 1) for line in os.fsdecode(result.stdout).splitlines()]
        assert result.returncode == (1 if lines else 0), result.stderr
        assert result.stderr and all(why for _, why in lines)
        return sorted(path for path, _ in lines), result.stderr

    return check


def inside(shard, files):
    return sorted(name for name in files if name.startswith(f"{shard}/"))


@pytest.mark.parametrize("flags", [(), ("--checksum",), ("--checksum", "--publish")], ids=str)
def test_whole_dataset_passes_and_missing_samples_are_all_named(
    mount, source, files, verify, flags
):
    write_archive(source, "c.tar.zst", samples("{}", 3, KIB))
    write_archive(source, "d.zip", samples("{}", 3, KIB))
    mount.reindex(source, *flags)
    assert verify(source)[0] == []

    (source / "train/a.tar").unlink()
    (source / "empty").unlink()
    assert verify(source)[0] == ["empty", *inside("train/a.tar", files)]


def test_without_checksums_it_says_what_it_could_not_check(mount, source, files, verify):
    mount.reindex(source)
    assert "checksum" in verify(source)[1]

    damage(source / "train/a.tar", files["train/a.tar/a7.jpg"])
    named, summary = verify(source)
    assert named == inside("train/a.tar", files)
    assert "checksum" in summary


def test_with_checksums_only_samples_that_differ_are_named(mount, source, files, verify):
    write_archive(source, "d.zip", {"same": b"1", "other": content("old", KIB)})
    mount.reindex(source, "--checksum")

    for name in ("a7.jpg", "a19.jpg"):
        damage(source / "train/a.tar", files[f"train/a.tar/{name}"])
    damage(source / "big", files["big"])
    os.utime(source / "train/b.tar")
    damage(source / "d.zip", content("old", KIB))
    assert verify(source)[0] == ["big", "d.zip/other", "train/a.tar/a19.jpg", "train/a.tar/a7.jpg"]


def test_changed_sample_of_a_recompressed_shard_is_named(mount, source, verify):
    write_archive(source, "a.tar.gz", {"same": b"1", "other": content("old", KIB)})
    mount.reindex(source, "--checksum")
    write_archive(source, "a.tar.gz", {"same": b"1", "other": bytes(KIB)})
    assert "a.tar.gz/other" in verify(source)[0]


def test_samples_past_a_cut_are_named(mount, source, verify):
    write_shard(source, "a.tar", samples("{}", 5, 10 * KIB))
    mount.reindex(source, "--checksum")
    os.truncate(source / "a.tar", 35 * KIB)
    assert verify(source)[0] == ["a.tar/3", "a.tar/4"]


def test_version_option_chooses_what_is_checked(mount, source, files, verify):
    mount.reindex(source, "--checksum")
    damage(source / "cat/1.jpg", files["cat/1.jpg"])
    mount.reindex(source)
    assert verify(source)[0] == []
    assert verify(source, "version=1")[0] == ["cat/1.jpg"]


def test_source_with_no_index_does_not_pass(mount, source, files):
    result = run(*mount.command("verify", source))
    assert result.returncode == 1 and "index" in result.stderr


def test_checksums_can_be_added_and_are_then_kept(mount, source, files, verify):
    mount.reindex(source)
    mount.reindex(source, "--checksum")
    added = write_shard(source, "c.tar", samples("{}", 3, KIB))
    mount.reindex(source)

    damage(source / "c.tar", added["c.tar/1"])
    damage(source / "train/a.tar", files["train/a.tar/a7.jpg"])
    assert verify(source)[0] == ["c.tar/1", "train/a.tar/a7.jpg"]


@pytest.mark.parametrize("packed", [False, True], ids=["index --checksum", "pack"])
def test_checksums_are_xxh3(mount, tmp_path, source, files, packed):
    if packed:
        output_of(BATCHFS, "pack", source, tmp_path / "packed", "-o", "archives=dirs")
    else:
        mount.reindex(source, "--checksum", "--publish")
    [index] = published_indexes(tmp_path / "packed" if packed else source)
    stored = output_of("zstd", "-dc", *index.parent.glob("parts/*"))
    hashes = {name: xxhash.xxh3_64_digest(data)[::-1] for name, data in files.items()}
    assert [name for name, little_endian in hashes.items() if little_endian not in stored] == []


@pytest.fixture
def rotten(mount, source):
    """A copy with one bit wrong, where the fingerprint of its shard does not look."""
    files = write_shard(
        source, "a.tar",
        {"before": content("before", 3 * MIB + 77 * KIB), "bad": content("bad", 600),
         "good": b"fine", "after": content("after", 5 * MIB)},
    )
    mount.reindex(source, "--checksum", "--publish")
    copy = copy_of(source, "copy")
    damage(copy / "a.tar", files["a.tar/bad"])
    return copy


def test_verify_finds_rot_that_a_fingerprint_misses(rotten, verify):
    assert verify(rotten)[0] == ["a.tar/bad"]


def test_reads_check_small_samples(mount, rotten, engine):
    fs = mount(rotten, engine)
    assert fs.raw("a.tar/good") == [b"fine"]
    with fails_with("EIO"):
        (fs.root / "a.tar/bad").read_bytes()
    with fails_with("EIO"):
        fs.raw("a.tar/good", "a.tar/bad")
    assert "bad" in fs.errors() and "checksum" in fs.errors()

    with fs.ctl() as ctl, fails_with("EIO"):
        ctl.write(manifest("a.tar/bad"))
        while ctl.read(100):
            pass


def test_checks_on_reads_can_be_turned_off(mount, rotten):
    [data] = mount(rotten, "checksums=off").raw("a.tar/bad")
    assert len(data) == 600 and data != content("bad", 600)


def test_ranges_and_odd_reads_pass_the_checks(mount, source, files, engine):
    files |= {"edge": write_file(source / "edge", content("edge", 256 * KIB)).read_bytes()}
    mount.reindex(source, "--checksum")
    fs = mount(source, engine)
    fs.assert_serves(files)
    assert fs.raw("edge\t5\t100", "cat/1.jpg\t990\t-1") == [
        files["edge"][5:105], files["cat/1.jpg"][990:],
    ]
    with fs.ctl() as ctl:
        ctl.write(manifest(*files))
        assert b"".join(iter(lambda: ctl.read(7001), b"")) == fs.stream(manifest(*files))
