"""Making data cold or warm, and checking that it was cold."""

import os
import resource
from pathlib import Path

BLOCK_SIZE = 512  # The unit of ru_inblock.


def evict(folder: Path) -> None:
    """Drop the data pages of every file below. Pages that a process has mapped stay."""
    os.sync()
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(folder: Path) -> None:
    """Bring every file below into the page cache."""
    for path in folder.rglob("*"):
        if path.is_file():
            path.read_bytes()


def disk_bytes() -> int:
    """What child processes that have exited took from the disk."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * BLOCK_SIZE
