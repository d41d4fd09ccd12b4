"""Requests as a manifest in the exact syntax, where no character of a name is special."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from typing import Any, Union

Path = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Request = Union[Path, tuple[Path, int, int]]
"""A path, or (path, start, length), where a length of -1 runs to the end."""


def listed(requests: Iterable[Request]) -> list[Request]:
    if isinstance(requests, (str, bytes, os.PathLike)):
        raise TypeError(f"expected a list of paths, not the one path {requests!r}")
    return list(requests)


def path_of(request: Request) -> Path:
    return request[0] if isinstance(request, (tuple, list)) else request


def encode(requests: list[Request], prefixes: Iterable[bytes]) -> bytes:
    """An absolute path loses its prefix here, as the daemon may know the mount by another name."""
    plain = _join_plain(requests)
    if plain is not None:
        return plain
    return b"".join([_encode_one(request, prefixes) for request in requests])


def _join_plain(paths: list[Any]) -> bytes | None:
    """The usual batch, of relative paths that are all of one type, needs no loop."""
    try:
        if paths and isinstance(paths[0], bytes):
            manifest = b"\0\0".join(paths) + b"\0\0"
        else:
            manifest = os.fsencode("\0\0".join(paths) + "\0\0")
    except TypeError:
        return None
    is_relative = not manifest.startswith(b"/") and b"\0/" not in manifest
    return manifest if is_relative and manifest.count(0) == 2 * len(paths) else None


def _encode_one(request: Request, prefixes: Iterable[bytes]) -> bytes:
    span = b""
    if isinstance(request, (tuple, list)):
        if len(request) != 3:
            raise ValueError(f"{request!r}: a range is (path, start, length)")
        start, length = operator.index(request[1]), operator.index(request[2])
        if not (0 <= start < 2**63 and -1 <= length < 2**63):
            raise ValueError(f"{request!r}: a range counts bytes, with a length of -1 for the rest")
        span = b"%d\t%d" % (start, length)
    path = os.fsencode(path_of(request))
    if b"\0" in path:
        raise ValueError(f"{path_of(request)!r}: a path cannot hold NUL")
    for prefix in prefixes:
        if (path + b"/").startswith(prefix):
            return b"%s\0%s\0" % (path[len(prefix):], span)
    return b"%s\0%s\0" % (path, span)
