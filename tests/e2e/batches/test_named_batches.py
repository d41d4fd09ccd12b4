"""batches/NAME takes a manifest, and batches/NAME.tar is its stream as an ordinary file."""

import json
import mmap
import os
import tarfile

import pytest

from support.data import MIB
from support.programs import shell
from support.streams import (
    CONTINUE, RAW, entries, fails_with, manifest, placeholder, tar_entries,
)

OLD = ["big", "train/a.tar/a1.jpg", "cat/1.jpg"]
NEW = ["dog/7.jpg", "train/b.tar/sub/b2.jpg"]


def publish(fs, name, *lines):
    (fs.batches / name).write_bytes(manifest(*lines))


def published(fs, name):
    return tar_entries((fs.batches / f"{name}.tar").read_bytes())


def test_shell_redirection_makes_a_tar(fs, files):
    script = "printf 'cat/1.jpg\\ndog/7.jpg\\n' > mine; tar xOf mine.tar"
    assert shell(script, fs.batches) == files["cat/1.jpg"] + files["dog/7.jpg"]
    assert sorted(os.listdir(fs.batches)) == ["mine", "mine.tar"]


def test_copied_manifest_makes_a_tar(fs, files):
    shell("cp ../list all", fs.batches)
    assert published(fs, "all") == entries(files, sorted(files))


def test_tar_is_an_ordinary_file_with_the_control_files_bytes(fs, files):
    publish(fs, "b", *OLD)
    expected = fs.stream(manifest(*OLD))
    path = fs.batches / "b.tar"

    assert path.is_file() and path.stat().st_size == len(expected)
    with tarfile.open(path) as archive:
        assert archive.extractfile("cat/1.jpg").read() == files["cat/1.jpg"]
    with open(path, "rb") as file:
        assert os.pread(file.fileno(), 999, MIB + 1) == expected[MIB + 1:MIB + 1000]
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            assert mapping[:] == expected


def test_tar_appears_at_close_though_it_was_looked_for_before(fs, files):
    with open(fs.batches / "b", "wb", buffering=0) as file:
        file.write(manifest(*NEW))
        assert not (fs.batches / "b.tar").exists()
        assert os.listdir(fs.batches) == ["b"]
    assert published(fs, "b") == entries(files, NEW)
    assert "b.tar" in os.listdir(fs.batches)


def test_each_close_publishes_all_written_so_far(fs, files):
    with open(fs.batches / "b", "wb", buffering=0) as file:
        file.write(manifest(*OLD))
        os.close(os.dup(file.fileno()))
        assert published(fs, "b") == entries(files, OLD)
        file.write(manifest(*NEW))
    assert published(fs, "b") == entries(files, OLD + NEW)


def test_appending_extends_the_batch(fs, files):
    shell("echo big > b; echo cat/1.jpg >> b", fs.batches)
    assert published(fs, "b") == entries(files, ["big", "cat/1.jpg"])


def test_json_and_continue_work(fs, files):
    request = {"in": [{"objname": "absent"}, {"objname": "big"}], "coer": True, "onob": True}
    (fs.batches / "json").write_text(json.dumps(request))
    publish(fs, "text", CONTINUE, "absent", "big")
    expected = [placeholder("absent"), ("big", files["big"])]
    assert published(fs, "json") == published(fs, "text") == expected


@pytest.mark.parametrize(
    "line, error",
    [("absent", "ENOENT"), ("big\t0", "EINVAL"), ("empty\t0\t1", "ERANGE"), (RAW, "EINVAL")],
)
def test_bad_manifest_fails_at_close_and_leaves_no_tar(fs, line, error):
    publish(fs, "b", *OLD)
    file = open(fs.batches / "b", "wb", buffering=0)
    file.write(manifest(line, "big"))
    with fails_with(error):
        file.close()
    assert not (fs.batches / "b.tar").exists()
    assert fs.errors() != ""


def test_name_may_not_end_in_tar(fs):
    with fails_with("EINVAL"):
        publish(fs, "b.tar", *NEW)
    publish(fs, "b", *NEW)
    with fails_with("EINVAL"):
        os.rename(fs.batches / "b", fs.batches / "c.tar")


def test_rewriting_replaces_the_batch_in_one_step(fs, files):
    publish(fs, "b", *OLD)
    with open(fs.batches / "b", "wb", buffering=0) as file:
        # A shell's redirection closes a copy of the descriptor before anything is written.
        os.close(os.dup(file.fileno()))
        file.write(manifest(*NEW))
        assert published(fs, "b") == entries(files, OLD)
    assert published(fs, "b") == entries(files, NEW)


def test_renaming_replaces_the_batch(fs, files):
    publish(fs, "b", *OLD)
    publish(fs, "draft", *NEW)
    assert published(fs, "b") != published(fs, "draft")
    os.rename(fs.batches / "draft", fs.batches / "b")
    assert published(fs, "b") == entries(files, NEW)
    assert sorted(os.listdir(fs.batches)) == ["b", "b.tar"]
    assert not (fs.batches / "draft.tar").exists()


def test_removing_the_name_removes_both(fs):
    publish(fs, "b", *OLD)
    assert (fs.batches / "b.tar").exists()
    (fs.batches / "b").unlink()
    assert os.listdir(fs.batches) == []
    assert not (fs.batches / "b.tar").exists()


@pytest.mark.parametrize("script", ["echo empty > b", "echo empty > c; mv c b", "rm b"])
def test_open_reader_keeps_the_old_batch(fs, files, script):
    publish(fs, "b", *OLD)
    with open(fs.batches / "b.tar", "rb") as reader:
        start = reader.read(100)
        shell(f"{script}; cat b.tar || true", fs.batches)
        stream = start + reader.read()
        assert os.fstat(reader.fileno()).st_size == len(stream)
    assert tar_entries(stream) == entries(files, OLD)


def test_hundreds_of_batches_stay_apart(fs, files):
    lengths = {f"batch-{length}": length for length in range(300)}
    for name, length in lengths.items():
        publish(fs, name, f"big\t0\t{length}")
    assert len(os.listdir(fs.batches)) == 2 * len(lengths)
    for name, length in lengths.items():
        assert published(fs, name) == [("big", files["big"][:length])]
