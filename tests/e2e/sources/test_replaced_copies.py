"""A published object may be replaced by an identical copy, as rsync does, and then reads again."""

import os

import pytest

from support.archives import write_archive
from support.data import KIB, content, damage, flip_bit, samples, write_file, write_files
from support.library import connected
from support.stores import UNCACHED, assert_reads
from support.streams import manifest
from support.trees import copy_of

OBJECTS = "a.tar", "b.tar.gz", "c.zip", "large", "small"
CHECKSUMS = pytest.mark.parametrize("checked", [False, True], ids=["unchecked", "checked"])


@pytest.fixture
def files(source):
    files = write_files(source, {"large": content("large", 900 * KIB), "small": b"small"})
    for name in OBJECTS[:3]:
        files |= write_archive(source, name, samples(name + "{}", 4, 100 * KIB))
    return files


@pytest.fixture(params=["plain", "cache"])
def options(request, tmp_path):
    """The cache keeps nothing, so that every read meets the source."""
    return (f"cache={tmp_path}/cache", *UNCACHED) if request.param == "cache" else ("cache_size=0",)


def publish(mount, source, checked):
    mount.reindex(source, "--publish", "--checksum" if checked else "--no-checksum")


def replace(path, data=None):
    write_file(path.with_name("new"), data or path.read_bytes()).rename(path)


def replace_all(source):
    for name in OBJECTS:
        replace(source / name)


@CHECKSUMS
@pytest.mark.parametrize("is_met_first", [False, True], ids=["unmet", "met"])
def test_one_refresh_takes_a_copy_in(mount, source, files, options, checked, is_met_first):
    publish(mount, source, checked)
    fs = mount(source, *options)
    version = fs.version()
    for _ in range(2):
        assert_reads(fs, files)
        replace_all(source)
        if is_met_first:
            for name in "a.tar/a.tar0", "c.zip/c.zip0", "large":
                assert fs.failure(manifest(name)) == (None if checked else "ESTALE")
        assert fs.refresh() == version
    fs.assert_serves(files)
    assert not [path for path in fs.descriptors().values()
                if path.startswith(str(source)) and path.endswith("(deleted)")]


def test_checksums_take_a_copy_in_at_once(mount, source, files, options):
    publish(mount, source, True)
    fs = mount(source, *options)
    assert_reads(fs, files)
    replace_all(source)
    assert_reads(fs, files)
    replace_all(source)
    fs.assert_serves(files)


def test_with_checksums_a_copy_is_not_sampled(mount, source, files, options):
    """The first of a fingerprint's pieces has a tar's first header, which no read needs."""
    publish(mount, source, True)
    copy = copy_of(source, "copy")
    write_file(copy / "a.tar", flip_bit((copy / "a.tar").read_bytes(), 0))
    assert_reads(mount(copy, *options), files)
    assert mount(copy, "checksums=off").refusal(manifest("a.tar/a.tar1")) == "ESTALE"


def test_with_checksums_an_object_may_be_moved_away_and_back(mount, source, files, options):
    publish(mount, source, True)
    fs = mount(source, *options)
    for _ in "before its first use", "after it":
        for name in OBJECTS:
            (source / name).rename(source.parent / "away")
            (source.parent / "away").rename(source / name)
        assert_reads(fs, files)

    fs = mount(source, *options)
    (source / "a.tar").rename(source.parent / "away")
    assert fs.failure(manifest("a.tar/a.tar1")) == "ESTALE"
    (source.parent / "away").rename(source / "a.tar")
    assert_reads(fs, files)


@CHECKSUMS
def test_direct_reads_go_on_from_the_copy(mount, source, files, checked):
    publish(mount, source, checked)
    fs = mount(source)
    names = [name for name in files if name.startswith("a.tar")]
    with connected(fs.root) as client:
        for _ in range(2):
            assert client.get(names) == [files[name] for name in names]
            before = client.direct_bytes()
            assert client.get(names) == [files[name] for name in names]
            assert client.direct_bytes() - before == 400 * KIB
            replace_all(source)
            fs.refresh()


def test_copy_that_differs_between_the_fingerprints_samples_fails_its_checksum(
    mount, source, files, options
):
    publish(mount, source, True)
    fs = mount(source, *options)
    assert_reads(fs, files)
    replace(source / "large", flip_bit(files["large"], 400 * KIB))
    assert fs.failure(manifest("large")) == "EIO"
    replace(source / "large", files["large"])
    fs.refresh()
    assert_reads(fs, files)


@pytest.mark.parametrize("copied", [False, True], ids=["original", "copy"])
def test_with_no_checksums_a_write_in_place_stays_stale(mount, source, files, copied):
    publish(mount, source, False)
    if copied:
        source = copy_of(source, "copy")
        os.utime(source / "large", (0, 0))
    fs = mount(source)
    assert_reads(fs, files)
    damage(source / "large", files["large"][400 * KIB:401 * KIB])
    fs.refresh()
    assert fs.refusal(manifest("large")) == "ESTALE"


def test_with_checksums_a_repair_in_place_reads_again(mount, source, files, options):
    publish(mount, source, True)
    fs = mount(source, *options)
    assert_reads(fs, files)
    whole = (source / "a.tar").read_bytes()
    (source / "a.tar").write_bytes(whole[:KIB])
    assert fs.failure(manifest("a.tar/a.tar0")) == "ESTALE"
    (source / "a.tar").write_bytes(whole)
    fs.refresh()
    assert_reads(fs, files)
    assert_reads(mount(source), files)


@CHECKSUMS
def test_copy_uploaded_again_reads_after_one_refresh(mount, site, source, files, checked):
    publish(mount, source, checked)
    site.upload(source)
    fs = mount(site.url, *UNCACHED)
    assert_reads(fs, files)
    for is_met_first in False, True:
        site.put({name: (source / name).read_bytes() for name in OBJECTS})
        if is_met_first:
            assert fs.failure(manifest("large")) == (None if checked else "ESTALE")
        fs.refresh()
        assert_reads(fs, files)


def test_copy_uploaded_again_between_mounts_reads_at_once(mount, site, source, files, tmp_path):
    publish(mount, source, False)
    site.upload(source)
    for name in "a.tar/a.tar0", "a.tar/a.tar3":
        fs = mount(site.url, f"cache={tmp_path}/cache", "fetch=samples")
        assert_reads(fs, files, [name])
        fs.unmount()
        site.put({"a.tar": (source / "a.tar").read_bytes()})
