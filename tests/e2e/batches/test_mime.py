"""A JSON manifest's `mime` wraps the same entries in another container."""

import gzip
import io
import itertools
import zipfile

import pytest

from support.data import KIB, MIB, content, write_file
from support.programs import BATCHFS, output_of
from support.streams import (
    exchange, fails_with, manifest, placeholder, request, send, tar_entries,
)


def zip_entries(stream):
    with zipfile.ZipFile(io.BytesIO(stream)) as archive:
        return [(info.filename, archive.read(info)) for info in archive.infolist()]


READERS = {
    ".tar": tar_entries,
    ".tgz": lambda stream: tar_entries(gzip.decompress(stream)),
    ".tar.gz": lambda stream: tar_entries(gzip.decompress(stream)),
    ".tar.lz4": lambda stream: tar_entries(output_of("lz4", "-dc", stdin=stream)),
    ".zip": zip_entries,
}
ENCODED = [".tgz", ".tar.lz4", ".zip"]


def request_for(names, mime, **options):
    return request(*({"objname": name} for name in names), mime=mime, onob=True, **options)


@pytest.mark.parametrize("mime", READERS)
def test_entries_come_in_order_on_ctl_and_from_get(fs, files, mime):
    names = [*reversed(files), "cat/1.jpg"]
    stream = fs.stream(request_for(names, mime))
    assert READERS[mime](stream) == [(name, files[name]) for name in names]
    assert output_of(BATCHFS, "get", fs.root, stdin=request_for(names, mime)) == stream


@pytest.mark.parametrize("mime", ENCODED)
def test_ranges_failures_and_empty_batches(fs, files, mime):
    wanted = {"objname": "big", "start": 5, "length": 20}, {"objname": "absent"}
    assert READERS[mime](fs.stream(request(*wanted, mime=mime, coer=True))) == [
        ("data/big", files["big"][5:25]), placeholder("data/absent"),
    ]
    assert fs.refusal(request(*wanted, mime=mime)) == "ENOENT"
    assert READERS[mime](fs.stream(request(mime=mime))) == []


@pytest.mark.parametrize("mime", ENCODED)
def test_bytes_depend_on_neither_read_sizes_nor_the_mount(mount, source, fs, files, mime):
    expected = fs.stream(request_for(files, mime))
    with mount(source, "io=pread").ctl() as ctl:
        send(ctl, request_for(files, mime))
        sizes = itertools.cycle([1, 7, 511, 4096, 100 * KIB + 1])
        assert b"".join(iter(lambda: ctl.read(next(sizes)), b"")) == expected


@pytest.mark.parametrize("mime", ENCODED)
def test_new_manifest_drops_what_was_unread(fs, files, mime):
    with fs.ctl() as ctl:
        send(ctl, request_for(files, mime))
        ctl.read(1000)
        assert exchange(ctl, request_for(["big"], mime)) == fs.stream(request_for(["big"], mime))
        assert tar_entries(exchange(ctl, manifest("empty"))) == [("empty", b"")]


@pytest.mark.parametrize("mime", ENCODED)
def test_source_that_changes_in_mid_stream_gives_a_lasting_error(mount, source, mime):
    write_file(source / "first", content("first", 8 * MIB))
    write_file(source / "last", b"old")
    with mount(source).ctl() as ctl:
        send(ctl, request_for(["first", "last"], mime))
        ctl.read(1)
        (source / "last").write_bytes(b"new")
        with fails_with("ESTALE"):
            ctl.readall()
        with fails_with("ESTALE"):
            ctl.read(1)


def test_unzip_accepts_the_zip_and_names_are_utf8(mount, tmp_path, source):
    write_file(source / "猫.jpg", b"picture")
    stream = mount(source).stream(request_for(["猫.jpg"], ".zip"))
    assert zip_entries(stream) == [("猫.jpg", b"picture")]
    assert output_of("unzip", "-p", write_file(tmp_path / "batch.zip", stream)) == b"picture"


def test_zip_of_more_entries_than_16_bits_can_count(fs, files):
    stream = fs.stream(request_for(["empty"] * 66_000 + ["dog/7.jpg"], ".zip"))
    with zipfile.ZipFile(io.BytesIO(stream)) as archive:
        assert len(archive.infolist()) == 66_001
        assert archive.read("dog/7.jpg") == files["dog/7.jpg"]
    assert b"PK\x06\x06" in stream[-200:]


def test_unknown_mime_is_refused(fs):
    assert fs.refusal(request_for(["empty"], ".rar")) == "EINVAL"
    assert "mime" in fs.errors()


@pytest.mark.parametrize("mime", ENCODED)
def test_named_batches_are_plain_tar_only(fs, mime):
    with fails_with("EINVAL"):
        (fs.batches / "b").write_bytes(request_for(["empty"], mime))
    assert not (fs.batches / "b.tar").exists()
