"""Generated datasets whose samples carry their own number, which reader.c checks."""

import math
import random
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tarfile import BLOCKSIZE

from kit.shards import write_shard

CLASSES = 100
SHARD_SAMPLES = 10_000

_ID = struct.Struct("<Q")
_ID_MASK = 2**64 - 1
_NOISE_STARTS = 1_000_003
_LARGEST_SAMPLE = 1 << 20
# Random filler, so that no layer below can compress or share the data.
_NOISE = random.Random(0).randbytes(_NOISE_STARTS + _LARGEST_SAMPLE)


@dataclass(frozen=True)
class Layout:
    """`count` samples of `size` bytes in class folders: in shards, or loose if `per_shard` is 0."""

    count: int
    size: int
    per_shard: int
    classes: int = CLASSES

    @property
    def label(self) -> str:
        form = f"shards-of-{self.per_shard}" if self.per_shard else "loose"
        classes = "" if self.classes == CLASSES else f"-{self.classes}-classes"
        return f"{self.count}x{self.size}-{form}{classes}"

    @property
    def file_count(self) -> int:
        return math.ceil(self.count / (self.per_shard or 1))

    def paths(self, ids: Iterable[int]) -> list[bytes]:
        """Where the samples are, below a mount of the dataset."""
        if not self.per_shard:
            return [self._name(sample) for sample in ids]
        return [shard_name(sample // self.per_shard) + b"/" + self._name(sample) for sample in ids]

    def places(self, ids: Iterable[int]) -> list[bytes]:
        """SHARD/OFFSET/NUMBER for each sample, which is what an offset table knows."""
        stride = member_size(self.size)
        return [b"%b/%d/%d" % (shard_name(sample // self.per_shard),
                               sample % self.per_shard * stride + BLOCKSIZE, sample)
                for sample in ids]

    def generate(self, folder: Path) -> None:
        if self.per_shard:
            self._write_shards(folder)
        else:
            self._write_loose(folder)

    def _write_shards(self, folder: Path) -> None:
        for shard, first in enumerate(range(0, self.count, self.per_shard)):
            ids = range(first, min(first + self.per_shard, self.count))
            members = ((self._name(sample), self.content(sample)) for sample in ids)
            write_shard(folder / shard_name(shard).decode(), members)

    def _write_loose(self, folder: Path) -> None:
        for sample in range(self.count):
            path = folder / self._name(sample).decode()
            if sample < self.classes:
                path.parent.mkdir()
            path.write_bytes(self.content(sample))

    def content(self, sample: int) -> bytes:
        start = sample * 7919 % _NOISE_STARTS
        filler = _NOISE[start:start + self.size - 2 * _ID.size]
        return _ID.pack(sample) + filler + _ID.pack(sample ^ _ID_MASK)

    def _name(self, sample: int) -> bytes:
        # Classes take turns, so a shard is not in name order and the indexer has to sort it.
        return b"class-%03d/%09d.bin" % (sample % self.classes, sample)


def member_size(size: int) -> int:
    """What a sample takes in a tar, with its header."""
    return BLOCKSIZE + size + -size % BLOCKSIZE


def shard_name(shard: int) -> bytes:
    return b"shard-%06d.tar" % shard
