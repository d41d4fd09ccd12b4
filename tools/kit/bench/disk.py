"""Making data cold or warm, and checking that it was cold."""

import mmap
import os
import resource
from pathlib import Path

BLOCK_SIZE = 512  # The unit of ru_inblock.


def evict(folder: Path) -> None:
    """Drop the data pages of every file below. Pages that a process has mapped stay."""
    os.sync()
    for parent, _, names in os.walk(folder):
        for name in names:
            drop(os.path.join(parent, name))


def drop(path: str | bytes | Path, size: int = 0) -> None:
    """Drop the file's clean pages: all of them, or those of its first `size` bytes."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)


def warm(folder: Path) -> None:
    """Bring every file below into the page cache."""
    with open(os.devnull, "wb") as nowhere:
        for parent, _, names in os.walk(folder):
            for name in names:
                with open(os.path.join(parent, name), "rb", buffering=0) as file:
                    while os.sendfile(nowhere.fileno(), file.fileno(), None, 1 << 30):
                        pass


def touch_memory(size: int) -> None:
    """Use that much memory, and free it. A virtual machine may return free memory to its host
    within seconds, and whoever touches it next pays for getting it back."""
    if size:
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[::mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def disk_bytes() -> int:
    """What child processes that have exited took from the disk."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * BLOCK_SIZE
