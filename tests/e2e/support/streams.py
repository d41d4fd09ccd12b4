"""Writes manifests and takes streams apart, strictly."""

import contextlib
import errno
import io
import json
import os
import struct
import tarfile

import pytest

from support.data import BLOCK, END_MARKER, KIB, MIB

RAW = "#format=raw"
CONTINUE = "#on-error=continue"


def manifest(*lines):
    return os.fsencode("".join(f"{line}\n" for line in lines))


def request(*wanted, **options):
    return json.dumps({"in": wanted, **options}).encode()


def entries(files, names):
    """What a tar stream of these names must hold."""
    return [(name, files[name]) for name in names]


def placeholder(name):
    return f"__404__/{name}", b""


def send(ctl, data):
    rest = memoryview(data)
    while rest:
        rest = rest[ctl.write(rest):]


def receive(ctl):
    return b"".join(iter(lambda: ctl.read(MIB), b""))


def exchange(ctl, data):
    send(ctl, data)
    return receive(ctl)


def tar_entries(stream):
    """(name, payload) for each member."""
    with tarfile.open(fileobj=io.BytesIO(stream), mode="r:") as archive:
        assert all(info.isreg() for info in archive)
        found = [(info.name, archive.extractfile(info).read()) for info in archive]
        # tarfile stops quietly at a damaged header or a missing end marker.
        rest = stream[archive.offset:]
    assert rest.startswith(END_MARKER) and not rest.strip(b"\0") and len(rest) % BLOCK == 0
    return found


def raw_entries(stream):
    """The payload of each entry, or its negative errno."""
    reader = io.BytesIO(stream)
    magic, count = struct.unpack("<4sI", reader.read(8))
    assert magic == b"BFS1"
    lengths = struct.unpack(f"<{count}q", reader.read(8 * count))
    assert len(stream) == reader.tell() + sum(length for length in lengths if length > 0)
    return [length if length < 0 else reader.read(length) for length in lengths]


def read_until_failure(file, expected, done=0):
    """Whether the file failed. What it gave first must be right, and it must not end early."""
    try:
        while piece := file.read(256 * KIB):
            assert piece == expected[done:done + len(piece)]
            done += len(piece)
    except OSError as error:
        assert error.errno in (errno.EIO, errno.ESTALE)
        return True
    assert done == len(expected)
    return False


@contextlib.contextmanager
def fails_with(*names):
    """Expects an OSError with one of the named codes."""
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] in names
