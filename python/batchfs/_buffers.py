"""Memory for batches. A fresh buffer costs a fault and a clearing for each page, and the kernel
pins huge pages faster than small ones, so large buffers are mapped and used again."""

from __future__ import annotations

import collections
import contextlib
import mmap
import sys
from typing import Any

_HUGE_PAGE = 2 << 20
_SMALLEST_MAPPED = _HUGE_PAGE // 2
_LARGEST_KEPT = 256 << 20


class Buffers:
    """Threads need no lock: a block belongs to whoever popped it."""

    def __init__(self, most_kept: int = 3) -> None:
        self._blocks: collections.deque[mmap.mmap] = collections.deque(maxlen=most_kept)

    def take(self, size: int) -> memoryview:
        if size < _SMALLEST_MAPPED:
            return memoryview(bytearray(size))
        block = self._find(size) or _map(size)
        view = memoryview(block)[:size]
        if size <= _LARGEST_KEPT:
            self._blocks.append(block)
        return view

    def clear(self) -> None:
        self._blocks.clear()

    def _find(self, size: int) -> mmap.mmap | None:
        with contextlib.suppress(IndexError):
            for _ in range(len(self._blocks)):
                block = self._blocks.popleft()
                if size <= len(block) <= 2 * size and not _is_viewed(block):
                    return block
                self._blocks.append(block)
        return None


def writable_bytes(out: Any) -> memoryview:
    """The memory of a caller's buffer, array or tensor, whatever its shape and type."""
    torch = sys.modules.get("torch")
    if torch and isinstance(out, torch.Tensor):
        if out.device.type != "cpu":
            raise ValueError(f"out is on {out.device}; give a CPU tensor, pinned for a GPU")
        if not out.is_contiguous():
            raise ValueError("out must be contiguous")
        out = out.detach().view(-1).view(torch.uint8).numpy()
    if getattr(getattr(out, "dtype", None), "kind", None) in ("m", "M"):
        out = out.view("i8")  # NumPy gives no buffer of dates and times
    try:
        view = memoryview(out)
    except TypeError:
        raise TypeError(f"out is a buffer, array or tensor, not {type(out).__name__}") from None
    if view.readonly:
        raise TypeError("out is read-only")
    if getattr(getattr(out, "dtype", None), "hasobject", False):
        raise TypeError("out holds Python objects, and not bytes")
    if not view.c_contiguous:
        raise ValueError("out must be contiguous")
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def _is_viewed(block: mmap.mmap) -> bool:
    """Python refuses to resize a mapping while anything still has a view of it."""
    try:
        block.resize(len(block))
    except (BufferError, OSError):
        return True
    return False


def _map(size: int) -> mmap.mmap:
    block = mmap.mmap(-1, size + -size % _HUGE_PAGE, mmap.MAP_PRIVATE)
    # Kernels, and builds of Python, may lack it.
    with contextlib.suppress(OSError, AttributeError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
