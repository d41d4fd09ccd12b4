"""The ioctls of <batchfs/control.h>, packed by hand."""

import collections
import fcntl
import os
import struct

END, START, EXACT, CONTINUE, AHEAD, PLACES = 1, 2, 4, 8, 16, 32
PIECE = 16320
MESSAGE = 8192

Place = collections.namedtuple(
    "Place",
    "stream_offset offset proof checksum payload_offset payload_size "
    "size kind file record_size skipped",
)
PLACE = struct.Struct("<6Q5I12x")


def ask(file, number, size, question=None):
    direction = 2 if question is None else 3
    data = bytearray((question or b"").ljust(size, b"\0"))
    fcntl.ioctl(file, direction << 30 | size << 16 | 0xBF << 8 | number, data)
    return bytes(data)


def _text(data):
    return os.fsdecode(data.partition(b"\0")[0])


def failure(file):
    return _text(ask(file, 1, MESSAGE))


def refresh_error(file):
    return struct.unpack_from("<i", ask(file, 2, 24 + MESSAGE))[0]


def _send(file, data, flags, size):
    return ask(file, 3, 32 + PIECE, struct.pack("<12xII12x", flags, size) + data)


def send_piece(file, data, flags, size=None):
    return struct.unpack_from("<QI", _send(file, data, flags, len(data) if size is None else size))


def send_for_places(file, data):
    """Returns the count of local files, and the first places."""
    answer = _send(file, data, START | END | PLACES, len(data))
    return struct.unpack_from("<I", answer, 20)[0], _places_in(answer[32:])


def send(file, data, flags=0):
    """Returns the stream's size and its count of entries."""
    for start in range(0, len(data), PIECE):
        send_piece(file, data[start:start + PIECE], 0 if start else START)
    return send_piece(file, b"", END | flags)


def entry_failure(file, entry):
    return _text(ask(file, 4, 8 + MESSAGE, struct.pack("<I", entry))[8:])


def _places_in(answer):
    [count] = struct.unpack_from("<I", answer, 16)
    return list(map(Place._make, PLACE.iter_unpack(answer[32:32 + count * PLACE.size])))


def places(file, stream_size):
    found, start = [], 0
    while start < stream_size:
        answer = ask(file, 5, 32 + 200 * PLACE.size, struct.pack("<Q", start))
        [start] = struct.unpack_from("<Q", answer, 8)
        found += _places_in(answer)
    return found


def path_of(file, number):
    return _text(ask(file, 6, 8 + 1024 + 15320, struct.pack("<I4xI", 1, number))[8 + 1024:])
