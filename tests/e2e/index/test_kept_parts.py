"""Publishing and joining keep the parts of untouched shards, and give what a whole scan would."""

import os
import random
import shutil

import pytest

from support.archives import archive_of
from support.data import (KIB, content, directory, hard_link, member, members, symlink, tar_of,
                          under, write_file, write_files, write_shard)
from support.programs import failure_of, output_of
from support.proxy import traffic

LARGE = 600  # Enough nodes for a section.
EPOCHS = ["seed=1,size=50,world=40,rank=7", "seed=3,size=5000,window=1M,block=64K,lanes=4"]


def files_of(name, count):
    return {f"{i % 3}/{i:04}.{'cls' if i % 2 else 'jpg'}": f"{name} {i}".encode() * (i % 50 != 7)
            for i in range(count)}


def shard(name, count):
    """With something for every kind of part: empty samples, directory headers and blocks."""
    files = files_of(name, count)
    if not name.endswith(".tar"):
        return archive_of(name.rpartition(".")[2], files)
    return tar_of(directory("1", mode=0o750), directory("hollow"), *members(files),
                  member("big", content(name, 300 * KIB * (count % 2))), symlink("link", "big"),
                  hard_link("twin", "0/0000.jpg"))


def everything(fs):
    """What a reader can learn of a version."""
    tree = {}
    for folder, directories, names in os.walk(fs.root):
        for path in (os.path.join(folder, name) for name in directories + names):
            status = os.lstat(path)
            tree[path.removeprefix(str(fs.root))] = (status.st_ino, status.st_mode, status.st_nlink,
                                                     status.st_size)
    folders = [fs.control / "epochs" / name for name in EPOCHS]
    epochs = [path.read_bytes() for folder in folders
              for path in [*sorted(folder.iterdir()), folder / "order"]]
    ranges = [os.pread(file.fileno(), 9, 290 * KIB)
              for file in map(open, sorted(fs.root.glob("**/big")))]
    return fs.version()[1], tree, epochs, ranges, fs.errors()


def assert_is_as_if_scanned_whole(mount, source, tmp_path):
    (source / ".batchfs").rename(tmp_path / "aside")
    counts = output_of(*mount.index_command(source, "--checksum")).split()[2:]
    whole = mount(source)
    expected = everything(whole)
    whole.unmount()
    (tmp_path / "aside").rename(source / ".batchfs")
    assert output_of(*mount.index_command(source)).split()[2:] == counts
    spliced = mount(source)
    assert everything(spliced) == expected
    spliced.unmount()


def is_part(request):
    return "/parts/" in request.path and request.method == "GET"


def test_any_series_of_changes_gives_what_a_whole_scan_does(mount, source, tmp_path):
    sizes = {"b.tar": LARGE, "d.tar": 1501, "d.tar.x.tar": LARGE, "in/e.tar.gz": LARGE,
             "in/f.zip": LARGE, **{f"s{number}.tar": 150 + number for number in range(10)}}
    write_files(source, {name: shard(name, count) for name, count in sizes.items()})
    write_files(source, {"a.txt": b"first", "b.tar.idx": b"beside",
                         "z.bin": content("z", 300 * KIB)})
    os.link(source / "a.txt", source / "y.txt")
    for number in range(2):
        output_of(*mount.index_command(source, "--publish", f"--part {number}/2"))
    changes = [
        {},
        {"a.tar": shard("a.tar", 701), "in/g.tar": shard("g.tar", 5), "s4a.txt": b"between"},
        {"b.tar": None, "s4a.txt": None, "s8.tar": shard("other.tar", 99), "c/empty.tar": tar_of()},
        {"s1.tar.idx": b"", "zz.tar": shard("zz.tar", LARGE), "d.tar": shard("new.tar", LARGE)},
    ]
    for change in changes:
        for name, data in change.items():
            (source / name).unlink() if data is None else write_file(source / name, data)
        mount.reindex(source, "--publish")
        assert_is_as_if_scanned_whole(mount, source, tmp_path)


def test_one_more_shard_fetches_no_part_of_the_others(mount, bucket):
    files = {f"{number}.tar": files_of(number, LARGE) for number in range(6)}
    *first, last = random.Random(0).sample(sorted(files), len(files))
    bucket.put({name: tar_of(*members(files[name])) for name in first})
    mount.reindex(bucket.url, "--publish")
    bucket.put({last: tar_of(*members(files[last]))})
    with bucket.proxy.recording(is_part) as fetched:
        mount.reindex(bucket.url, "--publish")
    assert traffic(fetched) < 1000
    served = {path: data for name in files for path, data in under(name, files[name]).items()}
    assert mount(bucket.url).raw(*served) == list(served.values())


def test_a_folder_that_holds_more_than_its_shard_is_not_kept(mount, bucket):
    files = files_of("outer", LARGE)
    bucket.put({"a.tar": tar_of(*members(files))})
    url = bucket.url.rstrip("/") + "/{a.tar,a.tar/inner.tar}"
    for name in "first", "second":
        bucket.put({"a.tar/inner.tar": tar_of(member(name))})
        mount.reindex(url, "--publish")
        assert mount(url).names() == sorted(under("a.tar", files | {f"inner.tar/{name}": b""}))


def test_removed_names_stay_out_of_kept_sections_and_of_shares(mount, source):
    def write(name):
        return write_shard(source, name, files_of(name, LARGE))

    files = write("a.tar") | write("b.tar") | write("c.tar")
    gone = ["a.tar/0/0000.jpg", "b.tar/1/0001.cls"]
    mount.reindex(source, "--publish")
    mount.remove(source, gone, "--publish")
    # Only the two shards' parts of nodes are written again.
    assert sum(part.stat().st_size > 4 * KIB for part in source.glob(".batchfs/*/parts/*")) == 3 + 2
    files |= write("b.tar") | write("d.tar")
    output_of(*mount.index_command(source, "--publish", "--part 0/1"))
    mount.reindex(source, "--publish")
    assert mount(source).names() == sorted(files.keys() - gone)


def largest_part(folder):
    return max(folder.glob("parts/*"), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_a_bad_part_of_a_section_is_put_back(mount, source, tmp_path, harm):
    def spoil(part):
        part.unlink() if harm == "missing" else part.write_bytes(part.read_bytes()[:-1])

    write_files(source, {name: shard(name, LARGE) for name in ("a.tar", "b.tar")})
    share = mount.index_command(source, "--publish", "--part 0/1")
    output_of(*share)
    spoil(largest_part(next(source.glob(".batchfs/*.0-of-1"))))
    refusal = failure_of(*mount.index_command(source, "--publish"))
    assert "a share must be run again" in refusal and ".0-of-1/parts/" in refusal
    output_of(*share)
    mount.reindex(source, "--publish")

    [published] = source.glob(".batchfs/*")
    spoil(largest_part(published))
    shutil.copy(source / "a.tar", source / "c.tar")
    for _ in range(1 if harm == "missing" else 2):
        mount.reindex(source, "--publish")
    assert_is_as_if_scanned_whole(mount, source, tmp_path)
