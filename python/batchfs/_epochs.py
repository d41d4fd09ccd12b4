"""The order file of a directory under .batchfs/epochs/."""

from __future__ import annotations

import os
import struct
import urllib.parse
from collections.abc import Iterator, Mapping

_MAGIC = b"BFO1"
_HEADER = struct.Struct("<4sI")
_ENTRY = struct.Struct("<II")


def escape(text: str, keeping: str = "") -> str:
    """For a setting's value."""
    return urllib.parse.quote(os.fsencode(text), safe=keeping)


class OrderFile:
    """One rank's order. While it is open, the mount keeps the epoch and its version."""

    def __init__(self, mountpoint: str, settings: Mapping[str, object]) -> None:
        name = ",".join(f"{key}={value}" for key, value in settings.items() if value is not None)
        path = os.path.join(mountpoint, ".batchfs", "epochs", name)
        try:
            self._file = open(os.path.join(path, "order"), "rb", buffering=0)
        except OSError as error:
            raise OSError(error.errno, _cause(mountpoint, name) or error.strerror, path) from None
        magic, count = _HEADER.unpack(self._file.read(_HEADER.size))
        if magic != _MAGIC:
            self.close()
            raise ValueError(f"{path}: its order file is in a format that this batchfs lacks")
        self.source_sizes = list(struct.unpack(f"<{count}Q", self._file.read(8 * count)))

    def read(self, count: int) -> Iterator[tuple[int, ...]]:
        """The source and number of each of the next `count` samples, or of those that are left."""
        data = b""
        while more := self._file.read(count * _ENTRY.size - len(data)):
            data += more
        return _ENTRY.iter_unpack(data)

    def close(self) -> None:
        self._file.close()


def _cause(mountpoint: str, name: str) -> str:
    try:
        with open(os.path.join(mountpoint, ".batchfs", "errors"), "rb") as file:
            log = os.fsdecode(file.read())
    except OSError:
        return ""
    _, found, rest = log.rpartition(f"epochs/{name}: ")
    return rest.partition("\n")[0] if found else ""
