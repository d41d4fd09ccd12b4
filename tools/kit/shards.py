"""Writes ustar shards. Headers come from a template, as tarfile is too slow for millions."""

import functools
import tarfile
from collections.abc import Iterable
from pathlib import Path

NAME_SIZE = 100
CHECKSUM_START = 148
CHECKSUM_END = 156


def write_shard(path: Path, members: Iterable[tuple[bytes, bytes]]) -> None:
    """Write (name, content) pairs. A name has at most 100 bytes."""
    with path.open("wb", buffering=1 << 20) as shard:
        for name, content in members:
            before, checksum, after, padding = _blank_member(len(content))
            shard.write(b"%b%b%06o\0 %b%b%b" % (
                name.ljust(NAME_SIZE, b"\0"), before, checksum + sum(name), after, content, padding
            ))
        shard.write(bytes(2 * tarfile.BLOCKSIZE))


@functools.cache
def _blank_member(size: int) -> tuple[bytes, int, bytes, bytes]:
    """A nameless header, split round its checksum, and the padding that follows the content."""
    member = tarfile.TarInfo("")
    member.size = size
    header = member.tobuf(tarfile.USTAR_FORMAT)
    checksum = int(header[CHECKSUM_START:CHECKSUM_END].rstrip(b"\0 "), 8)
    padding = bytes(-size % tarfile.BLOCKSIZE)
    return header[NAME_SIZE:CHECKSUM_START], checksum, header[CHECKSUM_END:], padding
