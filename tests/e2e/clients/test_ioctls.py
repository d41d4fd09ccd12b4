"""The daemon's side of <batchfs/control.h>, on a descriptor that cannot write."""

import errno
import os

import pytest

from support import protocol
from support.data import write_files
from support.streams import RAW, fails_with, manifest, raw_entries, request, tar_entries


@pytest.fixture
def ctl(fs):
    with open(fs.control / "ctl", "rb", buffering=0) as file:
        yield file


def exact(*entries):
    return b"".join(os.fsencode(f"{path}\0{span}\0") for path, span in entries)


def stream_of(ctl, data, flags=0):
    size, _ = protocol.send(ctl, data, flags)
    stream = os.pread(ctl.fileno(), size + 1, 0)
    assert len(stream) == size
    return stream


def test_manifest_in_many_pieces_gives_the_stream_that_a_write_does(fs, ctl):
    data = manifest("dog/7.jpg") * 5000
    for flags in 0, protocol.AHEAD:
        assert stream_of(ctl, data, flags) == fs.stream(data)
    assert protocol.send(ctl, data)[1] == 5000


def test_start_drops_an_unended_manifest_and_no_bytes_are_an_empty_one(ctl):
    protocol.send_piece(ctl, b"missing\n", 0)
    assert tar_entries(stream_of(ctl, b"empty")) == [("empty", b"")]
    assert tar_entries(stream_of(ctl, b"")) == []


def test_exact_names_are_neither_special_nor_forgiven(mount, source):
    files = write_files(source, {"#a": b"1", "{b": b"22", "c\td\n": b"333", "e": b"4444"})
    data = exact(*((name, "") for name in files), ("e", "1\t2"), (" e", ""), ("", ""))
    with open(mount(source).control / "ctl", "rb") as ctl:
        found = raw_entries(stream_of(ctl, data, protocol.EXACT | protocol.CONTINUE))
        assert found == [*files.values(), b"44", -errno.ENOENT, -errno.EISDIR]
        assert protocol.entry_failure(ctl, 0) == ""
        assert protocol.entry_failure(ctl, 5) == "entry 6:  e: no such file in the dataset"
        with fails_with("EINVAL"):
            protocol.entry_failure(ctl, 7)


def test_bad_requests_fail_and_leave_the_descriptor_usable(ctl):
    with fails_with("ENODATA"):
        protocol.places(ctl, 1)
    with fails_with("EINVAL"):
        protocol.send_piece(ctl, b"", 1 << 20)
    with fails_with("EINVAL"):
        protocol.send_piece(ctl, b"", 0, size=protocol.PIECE + 1)
    with fails_with("ENOTTY"):
        protocol.ask(ctl, 200, 8)
    with fails_with("EINVAL"):
        protocol.send(ctl, b"big\0", protocol.EXACT)
    with fails_with("ENOENT"):
        protocol.send(ctl, b"big\nmissing")
    assert protocol.failure(ctl) == "line 2: missing: no such file in the dataset"
    with fails_with("ENOENT"):
        protocol.places(ctl, 1)
    assert protocol.send(ctl, b"big")[1] == 1 and protocol.failure(ctl) == ""


@pytest.mark.parametrize("options", [[], [RAW]], ids=["tar", "raw"])
def test_places_cover_every_payload_with_its_bytes(files, ctl, options):
    names = [name for name in files if name != "big"] * 6
    stream = stream_of(ctl, manifest(*options, *names, "big\t5\t70"))
    payloads = []
    for place in protocol.places(ctl, len(stream)):
        with open(protocol.path_of(ctl, place.file), "rb") as file:
            payloads.append(os.pread(file.fileno(), place.size, place.offset))
        assert stream.startswith(payloads[-1], place.stream_offset)
        assert (place.payload_offset, place.payload_size) == (place.stream_offset, place.size)
    assert payloads == [files[name] for name in names if files[name]] + [files["big"][5:75]]


def test_places_come_with_the_answer_to_a_manifest(mount, source):
    files = write_files(source, {"a": b"one", "b": b"", "c": b"three"})
    with open(mount(source).control / "ctl", "rb", buffering=0) as ctl:
        local_files, places = protocol.send_for_places(ctl, manifest(RAW, *files))
        assert (local_files, [place.size for place in places]) == (3, [3, 5])
        assert places == protocol.places(ctl, 1)


def test_compressed_streams_have_no_places_and_strange_numbers_no_paths(ctl):
    assert protocol.send(ctl, request({"objname": "big"}, mime=".tgz")) == (0, 1)
    assert protocol.places(ctl, 1) == []
    assert protocol.path_of(ctl, 1) == ""


def test_links0_lists_the_symbolic_links(mount, source):
    write_files(source, {"d/file": b"x"})
    (source / "d/link").symlink_to("file")
    (source / "#up").symlink_to("d")
    assert (mount(source).control / "links0").read_bytes() == b"./#up\0d/link\0"
