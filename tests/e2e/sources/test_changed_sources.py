"""A source that changes under the mount gives the indexed bytes or an error, never others."""

import errno
import os
import threading

import pytest

from support.data import (
    KIB, MIB, MTIME, content, evict, samples, write_file, write_files, write_shard,
)
from support.streams import (
    CONTINUE, RAW, exchange, fails_with, manifest, placeholder, raw_entries, read_until_failure,
    send,
)


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(content("other", path.stat().st_size))


def overwrite_keeping_the_time(path):
    overwrite(path)
    os.utime(path, (MTIME, MTIME))


def replace(path):
    write_file(path.with_name("replacement"), content("other", path.stat().st_size)).rename(path)


def truncate(path):
    os.truncate(path, 100)


def delete(path):
    path.unlink()


CHANGES = [overwrite, overwrite_keeping_the_time, replace, truncate, delete]
VICTIMS = {"cat/1.jpg": "cat/1.jpg", "train/a.tar": "train/a.tar/a9.jpg"}
BYSTANDER = "train/b.tar/sub/b1.jpg"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("used", [False, True], ids=["unread", "read before"])
def test_each_batch_and_each_open_notices_an_earlier_change(fs, source, files, change, used):
    for path, name in VICTIMS.items():
        if used:
            assert fs.raw(name) == [(fs.root / name).read_bytes()] == [files[name]]
        change(source / path)

        assert fs.refusal(manifest(BYSTANDER, name)) == "ESTALE"
        assert name in fs.errors()
        with fails_with("ESTALE"):
            open(fs.root / name, "rb").close()
        assert fs.tar(CONTINUE, name) == [placeholder(name)]
        assert fs.raw(CONTINUE, name, BYSTANDER) == [-errno.ESTALE, files[BYSTANDER]]


@pytest.mark.parametrize("change", CHANGES)
def test_open_notices_a_change_that_no_batch_has_seen(fs, source, change):
    for path, name in VICTIMS.items():
        (fs.root / name).read_bytes()
        change(source / path)
        with fails_with("ESTALE"):
            open(fs.root / name, "rb").close()


def test_replaced_directory_never_gives_its_new_files(fs, source, files):
    fs.raw("cat/1.jpg")
    (source / "cat").rename(source / "moved")
    write_file(source / "cat/1.jpg", content("other", 1000))
    assert fs.raw(CONTINUE, "cat/1.jpg") in ([files["cat/1.jpg"]], [-errno.ESTALE])


def test_file_replaced_by_a_pipe_does_not_stall_the_daemon(fs, source):
    delete(source / "cat/1.jpg")
    os.mkfifo(source / "cat/1.jpg")
    assert fs.refusal(manifest("cat/1.jpg")) == "ESTALE"


@pytest.fixture
def large(source):
    """More in each source than is read ahead."""
    return {
        **write_shard(source, "a.tar", samples("{}", 80, 100 * KIB)),
        **write_files(source, {"loose": content("loose", 8 * MIB)}),
    }


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("path", ["a.tar", "loose"])
def test_change_in_mid_stream_gives_the_indexed_bytes_or_a_lasting_error(
    mount, source, large, engine, change, path
):
    fs = mount(source, engine)
    expected = fs.stream(manifest(*large))
    with fs.ctl() as ctl:
        send(ctl, manifest(*large))
        ctl.read(1000)
        change(source / path)
        if read_until_failure(ctl, expected, done=1000):
            for _ in range(2):
                with fails_with("EIO", "ESTALE"):
                    ctl.read(1)

        assert raw_entries(exchange(ctl, manifest(RAW, CONTINUE, *large))) == [
            -errno.ESTALE if name.startswith(path) else data for name, data in large.items()
        ]


@pytest.mark.parametrize("before", [0, 10, 11, 79])
@pytest.mark.parametrize("syntax", [RAW, "#format=tar"])
def test_change_fails_the_first_read_wherever_its_sample_lies(mount, source, large, before, syntax):
    fs = mount(source)
    overwrite(source / "loose")
    with fs.ctl() as ctl:
        send(ctl, manifest(syntax, *list(large)[:before], "loose"))
        with fails_with("ESTALE"):
            ctl.read(MIB)
    [line] = fs.errors().splitlines()
    assert f"line {before + 2}: loose: " in line


def test_change_is_noticed_by_an_entry_with_no_bytes(mount, source, large):
    fs = mount(source)
    overwrite(source / "loose")
    assert fs.refusal(manifest("loose\t0\t0")) == "ESTALE"


@pytest.mark.parametrize("change", CHANGES)
def test_change_under_an_open_file_never_gives_other_bytes(mount, source, large, change):
    fs = mount(source)
    for path, name in (("a.tar", "a.tar/70"), ("loose", "loose")):
        with open(fs.root / name, "rb", buffering=0) as file:
            change(source / path)
            read_until_failure(file, large[name])


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_change_under_a_named_batch_fails_its_reads(mount, source, large, change):
    fs = mount(source)
    expected = fs.stream(manifest(*large))
    (fs.batches / "b").write_bytes(manifest(*large))
    with open(fs.batches / "b.tar", "rb", buffering=0) as file:
        change(source / "a.tar")
        assert read_until_failure(file, expected)


@pytest.mark.parametrize("cold", [False, True], ids=["warm", "cold"])
def test_truncation_that_races_readers_spares_the_daemon(mount, source, engine, cold):
    shards = {
        f"{number}.tar": write_shard(source, f"{number}.tar", samples("{}", 200, 512 << number % 6))
        for number in range(12)
    }
    spared = write_files(source, {"spared": b"still here"})
    fs = mount(source, engine)
    if cold:
        evict(source)

    for number, (path, files) in enumerate(shards.items()):
        # Cutting inside a page would zero the rest of it, which a racing read may see.
        cutter = threading.Timer(number / 2000, os.truncate, (source / path, 0))
        cutter.start()
        with fails_with("EIO", "ESTALE"):
            while True:
                assert fs.raw(*files) == list(files.values())
        cutter.join()
    assert fs.tar(*spared) == list(spared.items())
