"""Samples' keys, and finding a dataset's items by them."""

from __future__ import annotations

import array
import bisect
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from batchfs._shared import SharedBytes

_INDEX_BITS = 32


def key_of(path: str) -> str:
    """The path up to the first dot of its base name."""
    dot = path.find(".", path.rfind("/") + 1)
    return path if dot < 0 else path[:dot]


def listed_names(column: Iterable[Any], what: str) -> list[str]:
    """Paths or keys from a list, an array or a column of a table."""
    if isinstance(column, (str, bytes, os.PathLike)):
        raise TypeError(f"{what} is a list, not the one name {column!r}")
    if getattr(column, "ndim", 1) != 1:
        raise TypeError(f"{what} is one column, not a whole table")
    names = []
    for position, name in enumerate(column):
        if not isinstance(name, (str, bytes, os.PathLike)):
            raise TypeError(f"{what}[{position}] is {name!r}, and not text; pandas keeps names "
                            "such as 007 and NA if it is given dtype=str and keep_default_na=False")
        names.append(os.fsdecode(name))
    if not names:
        raise ValueError(f"{what} is empty")
    return names


def indices_by(paths: Iterable[str]) -> Sequence[int]:
    """The positions of the paths, in the order of their bytes."""
    encoded = list(map(os.fsencode, paths))
    return array.array("q", sorted(range(len(encoded)), key=encoded.__getitem__))


class OrderCheck:
    """Notes whether the paths that it is shown come in the order of their bytes."""

    def __init__(self) -> None:
        self.is_sorted = True
        self._last = b""

    def see(self, path: bytes) -> None:
        self.is_sorted &= self._last <= path
        self._last = path


class KeyTable:
    """Each item's index below its key's hash, sorted, in memory that workers share."""

    def __init__(self, keys: Iterable[str]) -> None:
        entries = sorted(_hash(key) << _INDEX_BITS | index for index, key in enumerate(keys))
        self._memory = SharedBytes.of([array.array("Q", entries).tobytes()])

    def candidates(self, key: str) -> Iterator[int]:
        """In order. Some may have another key with the same hash."""
        entries = self._memory.view.cast("Q")
        first = _hash(key) << _INDEX_BITS
        for position in range(bisect.bisect_left(entries, first), len(entries)):
            index = entries[position] - first
            if index >> _INDEX_BITS:
                return
            yield index


def _hash(key: str) -> int:
    return zlib.crc32(os.fsencode(key))
