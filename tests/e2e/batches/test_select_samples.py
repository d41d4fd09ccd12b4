"""Under `#select=samples`, a line stands for all the files of its sample."""

import errno
import itertools
import os
import random

import pytest

from support.data import content, directory, member, write_files, write_shard, write_tar
from support.streams import CONTINUE, entries, manifest, placeholder, tar_entries

SELECT = "#select=samples"
X = ["d/x", "d/x.cls", "d/x.jpg", "d/x.seg.png"]
Y = ["d/y.cls", "d/y.jpg"]


@pytest.fixture
def files(source):
    """Other names come between a sample's files."""
    names = [*X, *Y, "d/x-1.jpg", "d/x.d/inner.jpg", "d/y/inner.jpg", "d/xx.jpg", "top.a", "top.b"]
    return write_files(source, {name: content(name, 100) for name in names})


def test_sample_is_named_by_its_key_or_any_of_its_files(fs, files):
    for name in X:
        assert fs.tar(SELECT, name) == entries(files, X)
    assert fs.tar("d/y", "top", SELECT, "d/y.jpg") == entries(files, [*Y, "top.a", "top.b", *Y])
    assert fs.tar(SELECT, "d/y.jpg", "#select=files") == entries(files, ["d/y.jpg"])
    assert fs.tar(SELECT) == []


def test_names_are_forgiven_as_in_any_manifest(fs, files):
    for name in " d/y ", "d\\y.cls", "./d/y", "/d//y", f"{fs.root}/d/y.jpg", "d/x.d/../y":
        assert fs.tar(SELECT, name) == entries(files, Y)
    assert tar_entries(fs.stream(b"#select=samples\nd/y\0d/y.cls\0")) == entries(files, Y * 2)
    for option in "#Select=Samples", "#select = samples", " \t#select=samples ":
        assert fs.tar(option, "  #version=1", "d/y.jpg") == entries(files, Y)
    saved = "\ufeff#select=samples\r\nd/y\r\n".encode("utf-16-le")
    assert tar_entries(fs.stream(saved)) == entries(files, Y)


def test_line_that_is_no_sample_fails_by_its_own_number(fs, files):
    for name, code in ("d/z", "ENOENT"), ("d/x.png", "ENOENT"), ("d/x.d", "EISDIR"):
        assert fs.refusal(manifest(SELECT, "d/x", name)) == code
        assert f"line 3: {name}: " in fs.errors().splitlines()[-1]
    assert fs.tar(SELECT, CONTINUE, "d/z", "d/y") == [placeholder("d/z"), *entries(files, Y)]
    assert fs.refusal(manifest("d/x.jpg\t1\t2", SELECT)) == "EINVAL"
    assert "line 1: d/x.jpg: #select=samples takes no byte ranges" in fs.errors()
    assert fs.refusal(manifest("#select=sample", "d/x")) == "EINVAL"


def test_links_are_followed(mount, source, files):
    (source / "to").symlink_to("d")
    (source / "s.jpg").symlink_to("d/x.jpg")
    (source / "s.dir").symlink_to("d")
    (source / "s.txt").symlink_to("nowhere")
    write_files(source, {"s.cls": b"1"})
    fs = mount(source)
    assert fs.tar(SELECT, "to/y") == [(f"to/{name[2:]}", files[name]) for name in Y]
    assert fs.raw(SELECT, CONTINUE, "s.jpg") == [b"1", files["d/x.jpg"], -errno.ENOENT]


def test_named_batch_gives_whole_samples_to_an_epoch(fs, files):
    (fs.batches / "kept").write_bytes(manifest(SELECT, "d/x.jpg", "d/y", "d/y.cls"))
    assert tar_entries((fs.batches / "kept.tar").read_bytes()) == entries(files, X + Y + Y)
    shard = fs.control / "epochs/seed=1,size=9,from=kept/000000.tar"
    assert tar_entries(shard.read_bytes()) in (entries(files, X + Y), entries(files, Y + X))


def test_prefetch_takes_samples_and_directories(mount, site, source):
    names = [f"{folder}/{key}.{ending}" for folder in "ab" for key in "12" for ending in "xy"]
    files = write_shard(source, "s.tar", {name: content(name, 100) for name in names})
    site.upload(source)
    fs = mount(f"{site.url}/s.tar", "fetch=samples")
    with open(fs.control / "prefetch", "wb", buffering=0) as queue:
        queue.write(manifest(SELECT, "a/1", "b"))
        os.fsync(queue.fileno())
    wanted = [name for name in names if not name.startswith("a/2")]
    before = len(site.proxy.requests)
    assert fs.raw(*wanted) == [files[f"s.tar/{name}"] for name in wanted]
    assert len(site.proxy.requests) == before


@pytest.mark.parametrize("seed", range(3))
def test_any_tree_is_grouped_as_by_the_definition(mount, source, seed):
    """Each name is first an empty directory, which its file replaces, half of the time."""
    chance = random.Random(seed)
    words = ["".join(letters) for size in (1, 2, 3)
             for letters in itertools.product("a-.0", repeat=size)]
    words = [word for word in words if word.strip(".")]
    folders = chance.sample(words, 12)
    names = chance.sample([word for word in words if word not in folders], 40)
    names += [f"{folder}/{word}" for folder in folders for word in chance.sample(words, 6)]
    write_tar(source / "t.tar", *(directory(name) for name in names if chance.random() < 0.5),
              *(member(name, name.encode()) for name in names))
    fs = mount(source / "t.tar")

    def key(name):
        parent, slash, base = name.rpartition("/")
        return parent + slash + base.partition(".")[0]

    lines = names + [key(name) for name in names if not name.rpartition("/")[2].startswith(".")]
    expected = [name for line in lines for name in sorted(names) if key(name) == key(line)]
    assert fs.tar(SELECT, *lines) == [(name, name.encode()) for name in expected]
