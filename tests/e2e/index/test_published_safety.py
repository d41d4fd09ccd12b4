"""Others may write where an index is published. That can fail a command, but it never harms a
running mount, nor turns a write towards another place."""

import os
import shutil

import pytest

from support.data import KIB, MIB, MTIME, content, flip_bit, samples, write_files, write_shard
from support.programs import BATCHFS, failure_of, output_of, run
from support.trees import copy_of, files_in, identities, published_indexes

PUBLISHED_FOLDER = "index-7eda146a64d327f8"


@pytest.fixture
def published(mount, source, files):
    mount.reindex(source, "--publish")
    [index] = published_indexes(source)
    return index


def publish_whole(mount, source):
    """Publishes in format 1, which is mapped, as earlier releases did."""
    reserved, aside = source / ".batchfs", source.with_name("aside")
    folder = aside / "published" / PUBLISHED_FOLDER
    if reserved.exists():
        reserved.rename(folder.parent)
    number, _ = mount.reindex(source, f"index={aside}/local")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(next(aside.glob(f"local/*/{number}.index")), folder)
    folder.parent.rename(reserved)
    return published_indexes(source)[-1]


def kept_copies(mount):
    return sorted(mount.index.glob("copies/*"))


def pack_of(files, folder):
    loose = folder.with_suffix(".loose")
    write_files(loose, files)
    for name in files:
        os.utime(loose / name, (MTIME, MTIME))
    output_of(BATCHFS, "pack", loose, folder)
    return folder


@pytest.mark.parametrize("joined", [False, True], ids=["alone", "joined"])
@pytest.mark.parametrize("change", ["more files", "one bit"])
def test_refresh_takes_a_pack_copied_over_the_mounted_one(mount, tmp_path, source, change, joined):
    old = {"big": content("big", MIB), "small": b"1"}
    # That bit lies between a fingerprint's pieces, so only the checksums differ.
    new = old | (samples("{}", 2000, 10) if change == "more files"
                 else {"big": flip_bit(old["big"], 30 * KIB)})
    old_pack, new_pack = pack_of(old, tmp_path / "old"), pack_of(new, tmp_path / "new")
    fs = mount(old_pack, f"mount=other={source}") if joined else mount(old_pack)
    output_of("cp", "-r", f"{new_pack}/.", old_pack)
    assert fs.names() == sorted(old)
    fs.refresh()
    fs.assert_serves(new)


@pytest.mark.parametrize("place", ["index directory", "TMPDIR", "memory", "format 2"])
def test_half_copied_index_fails_only_the_refresh(mount, tmp_path, source, files, place, request):
    in_parts = place == "format 2"
    published = request.getfixturevalue("published") if in_parts else publish_whole(mount, source)
    (tmp_path / "tmp").mkdir()
    index = mount.index if place == "index directory" else source / "big/index"
    temporary = tmp_path / "tmp" if place == "TMPDIR" else tmp_path / "absent"
    fs = mount(source, f"index={index}", prefix=("env", f"TMPDIR={temporary}"))
    whole = published.read_bytes()
    for half_done in b"", whole[:len(whole) // 2], bytes(len(whole) - 32) + whole[-32:]:
        published.write_bytes(half_done)
        assert "damaged" in failure_of(BATCHFS, "refresh", fs.root)
        fs.assert_serves(files)
    published.write_bytes(whole)
    assert fs.refresh()[0] == 1
    fs.assert_serves(files)
    assert os.listdir(tmp_path / "tmp") == []


def test_copy_goes_elsewhere_when_the_index_directory_is_full(mount, source, disk):
    files = write_shard(source, "a.tar", {"x": b"1"})
    publish_whole(mount, source)
    disk.leave(8 * KIB)
    fs = mount(source, f"index={disk.root}")
    published_indexes(source)[0].write_bytes(b"")
    fs.assert_serves(files)


def test_local_index_that_others_may_write_is_not_mapped_either(mount, source, files):
    mount.reindex(source)
    [index] = mount.index_files()
    index.chmod(0o660)
    fs = mount(source)
    index.write_bytes(b"")
    fs.assert_serves(files)


def test_second_mount_uses_the_first_ones_copy(mount, source, files):
    write_shard(source, "many.tar", samples("{}", 10_000, 0))
    publish_whole(mount, source)
    first = mount(source)
    [copy] = kept_copies(mount)
    assert copy.stat().st_mode & 0o077 == 0
    assert first.bytes_read() - mount(source).bytes_read() > 0.9 * copy.stat().st_size


def test_damaged_copy_is_made_again(mount, source, files):
    published = publish_whole(mount, source)
    mount(source).unmount()
    [copy] = kept_copies(mount)
    copy.write_bytes(flip_bit(copy.read_bytes(), 5000))
    mount(source).assert_serves(files)
    assert copy.read_bytes() == published.read_bytes()


def test_copies_do_not_pile_up(mount, source):
    files = write_shard(source, "0.tar", {"x": b"0"})
    publish_whole(mount, source)
    fs = mount(source)
    for number in 1, 2:
        files |= write_shard(source, f"{number}.tar", {"x": b"1"})
        publish_whole(mount, source)
        fs.refresh()
    assert len(mount.versions(source)) == 3 and len(kept_copies(mount)) == 1
    for number in range(9):
        mount.reindex(copy_of(source, f"copy{number}"))
    assert len(kept_copies(mount)) == 8
    fs.assert_serves(files)


@pytest.fixture
def elsewhere(tmp_path):
    """A folder that nothing may touch."""
    folder = tmp_path / "elsewhere"
    files = write_files(folder, dict.fromkeys(["file", "unfinished", "pack/packing"], b"mine"))
    before = identities([folder, *folder.iterdir()])
    yield folder
    assert files_in(folder) == files and identities([folder, *folder.iterdir()]) == before


@pytest.mark.parametrize("name", ["..", ".", "lock", "parts"])
def test_publishing_follows_no_link(mount, source, published, elsewhere, name):
    (source / "added").touch()
    link = (published.parent / name).resolve()
    link.unlink() if name == "lock" else shutil.rmtree(link)
    link.symlink_to(elsewhere / "new" if name == "lock" else elsewhere)
    assert "through a link" in failure_of(*mount.index_command(source, "--publish"))


@pytest.mark.parametrize("link", ["ln -s", "ln"])
def test_publishing_replaces_links_at_temporary_names(mount, source, published, elsewhere, link):
    (published.parent / "versions").unlink()
    (source / "added").touch()
    script = f'for name in unfinished versions.$$; do {link} "$0" $name; done; exec "$@"'
    output_of("sh", "-c", script, elsewhere / "file", *mount.index_command(source, "--publish"),
              cwd=published.parent)
    assert sorted(os.listdir(published.parent)) == [
        "1.index", "2.index", "lock", "parts", "versions"]


@pytest.mark.parametrize("name, target", [
    (".out.packing", "."), ("out/.batchfs", "pack"), ("out/.batchfs/packing", "file"),
])
def test_pack_follows_no_link(tmp_path, source, files, elsewhere, name, target):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).symlink_to(elsewhere / target)
    assert "through a link" in failure_of(BATCHFS, "pack", source, tmp_path / "out")


def test_pack_does_not_write_to_a_hard_link(tmp_path, source, files, elsewhere):
    (tmp_path / "out/.batchfs").mkdir(parents=True)
    os.link(elsewhere / "file", tmp_path / "out/.batchfs/packing")
    assert "through a link" in failure_of(BATCHFS, "pack", source, tmp_path / "out")


def test_pack_is_not_begun_in_another_users_directory(tmp_path, source, files):
    (tmp_path / ".out.packing").mkdir()
    if run("chown", str(os.geteuid() + 1), tmp_path / ".out.packing").returncode != 0:
        pytest.skip("giving a directory away needs root")
    assert "another user" in failure_of(BATCHFS, "pack", source, tmp_path / "out")
