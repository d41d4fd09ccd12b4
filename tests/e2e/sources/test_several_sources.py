"""`mount=NAME=SOURCE` puts more sources beside the main one."""

import os

import pytest

from support.archives import write_archive
from support.data import samples, under, write_file, write_files, write_shard
from support.programs import BATCHFS, output_of
from support.streams import manifest, request, tar_entries
from support.trees import paths_in

LABELS = {"1.cls": b"cat", "deep/7.cls": b"dog"}
AUDIO = samples("{}.wav", 3, 2000)


@pytest.fixture
def options(tmp_path):
    write_files(tmp_path / "one", LABELS)
    write_archive(tmp_path, "two.tar.gz", AUDIO)
    return f"mount=labels={tmp_path}/one", f"mount=audio={tmp_path}/two.tar.gz"


@pytest.fixture
def everything(files):
    return files | under("labels", LABELS) | under("audio", AUDIO)


def test_one_tree_list_and_batch_hold_every_source(mount, source, options, everything, engine):
    fs = mount(source, engine, *options)
    fs.assert_serves(everything)
    (fs.batches / "b").write_bytes(manifest(*everything))
    assert tar_entries((fs.batches / "b.tar").read_bytes()) == list(everything.items())
    inodes = [(fs.root / name).stat().st_ino for name in paths_in(fs.root)]
    assert len(set(inodes)) == len(inodes)


def test_bucket_selects_the_source(mount, source, options, files):
    fs = mount(source, *options)
    wanted = (
        {"bucket": "labels", "objname": "1.cls"}, {"objname": "cat/1.jpg"},
        {"bucket": "audio", "objname": "2.wav"}, {"bucket": "data", "objname": "empty"},
    )
    assert tar_entries(fs.stream(request(*wanted))) == [
        ("labels/1.cls", b"cat"), ("data/cat/1.jpg", files["cat/1.jpg"]),
        ("audio/2.wav", AUDIO["2.wav"]), ("data/empty", b""),
    ]
    assert tar_entries(fs.stream(request(wanted[0], onob=True))) == [("1.cls", b"cat")]
    for bucket, name in [("labels", "cat/1.jpg"), ("cat", "1.jpg"), ("other", "1.cls")]:
        assert fs.refusal(request({"bucket": bucket, "objname": name})) == "ENOENT"


def test_brace_range_and_packed_dataset_as_further_sources(mount, tmp_path, source, options):
    output_of(BATCHFS, "pack", tmp_path / "one", tmp_path / "packed")
    shards = {}
    for number in range(2):
        shards |= write_shard(tmp_path / "shards", f"{number}.tar", {"x": b"%d" % number})
    fs = mount(source, f"mount=p={tmp_path}/packed", f"mount=s={tmp_path}/shards/{{0..1}}.tar")
    fs.assert_serves(under("p", LABELS) | under("s", shards))


def test_change_in_one_source_spares_the_others_until_a_refresh(
    mount, tmp_path, source, options, everything
):
    fs = mount(source, *options)
    (tmp_path / "one/1.cls").write_bytes(b"lion")
    assert fs.refusal(manifest("labels/1.cls")) == "ESTALE"
    assert fs.raw("audio/0.wav", "empty") == [AUDIO["0.wav"], b""]

    before = fs.version()
    assert fs.refresh()[1] != before[1]
    fs.assert_serves(everything | {"labels/1.cls": b"lion"})


def test_main_source_still_mounts_alone(mount, source, options, files):
    mount(source, *options)
    mount(source).assert_serves(files)


@pytest.mark.parametrize("name", ["cat", "big"], ids=["a directory's", "a file's"])
def test_name_that_the_main_source_has_is_refused(mount, tmp_path, source, files, name):
    write_file(tmp_path / "one/x", b"1")
    assert name in mount.failure(source, f"mount={name}={tmp_path}/one")


def test_name_given_twice_is_refused(mount, source, options):
    fs = mount.start(source, options[0], options[1].replace("audio", "labels"))
    assert not fs.wait_for_start()
    assert fs.daemon.returncode in (1, 2) and "labels" in fs.log()


def test_missing_source_is_named(mount, tmp_path, source):
    assert f"{tmp_path}/absent" in mount.failure(source, f"mount=more={tmp_path}/absent")


def test_empty_source_is_an_empty_directory(mount, tmp_path, source):
    (tmp_path / "hollow").mkdir()
    assert os.listdir(mount(source, f"mount=more={tmp_path}/hollow").root / "more") == []
