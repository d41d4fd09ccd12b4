"""Draws names from a mount of any size, in bounded memory and time."""

import math
import random
import time
from collections.abc import Iterator

from kit.mount import Mount

LIST_SECONDS = 10
PATH_MAX = 4096


def draw(mount: Mount, wanted: int) -> list[bytes]:
    """Up to `wanted` names, shuffled, from as much of the list as can be read in time."""
    kept: list[bytes] = []
    share = 1.0
    for names in _listing(mount):
        kept += random.sample(names, math.ceil(len(names) * share))
        if len(kept) > 2 * wanted:
            kept = random.sample(kept, len(kept) // 2)
            share /= 2
    # A manifest takes a path one byte longer than open() does.
    kept = [name for name in kept if len(name) < PATH_MAX]
    return random.sample(kept, min(wanted, len(kept)))


def _listing(mount: Mount) -> Iterator[list[bytes]]:
    deadline = time.monotonic() + LIST_SECONDS
    unfinished = b""
    with mount.control("list0").open("rb") as listing:
        while time.monotonic() < deadline and (chunk := listing.read(1 << 20)):
            *names, unfinished = (unfinished + chunk).split(b"\0")
            yield names
