"""Reads a batch of synthetic samples and compares every byte."""

import io
import struct
from collections.abc import Sequence

from kit.bench.synthetic import Layout
from kit.reader import nul_ended


def wrong_samples(ctl: io.FileIO, layout: Layout, ids: Sequence[int]) -> int:
    """How many samples differ from what was generated. A failed batch raises OSError."""
    header = struct.pack(f"<4sI{len(ids)}q", b"BFS1", len(ids), *[layout.size] * len(ids))
    size = len(header) + len(ids) * layout.size
    ctl.write(nul_ended([b"#format=raw", *layout.paths(ids)]))
    stream = b"".join(iter(lambda: ctl.read(size), b""))
    if len(stream) != size or not stream.startswith(header):
        return len(ids)
    return sum(not stream.startswith(layout.content(sample), len(header) + position * layout.size)
               for position, sample in enumerate(ids))
