"""Shards whose names, sizes and times are like ImageNet's, with its classes shuffled over them."""

import os
import random
import tarfile
from dataclasses import dataclass
from pathlib import Path

from kit.bench.synthetic import member_size, shard_name
from kit.shards import write_shard

CLASSES = 1000
SHARD_SAMPLES = 1000
MEDIAN_SIZE = 105_000
LARGEST_NUMBER = 60_000
FIRST_TIME = 1_240_000_000
TIME_SPAN = 3 * 365 * 86_400


@dataclass(frozen=True)
class ImageNetLike:
    count: int
    has_labels: bool = False

    @property
    def label(self) -> str:
        return f"{self.count}-like-imagenet{'-with-labels' * self.has_labels}"

    def generate(self, folder: Path) -> None:
        """An image is a hole after its first bytes, so the shards take little disk."""
        chance = random.Random(0)
        keys = _keys(self.count, chance)
        for shard, first in enumerate(range(0, self.count, SHARD_SAMPLES)):
            with (folder / shard_name(shard).decode()).open("wb") as file:
                for key, label in keys[first:first + SHARD_SAMPLES]:
                    size = 16 + int(MEDIAN_SIZE * chance.lognormvariate(0, 0.6))
                    text = b"%d" % label
                    labels = [(f"{key}.cls", len(text), text)] * self.has_labels
                    mtime = FIRST_TIME + chance.randrange(TIME_SPAN)
                    image = f"{key}.JPEG", size, chance.randbytes(16)
                    for name, length, start in [*labels, image]:
                        header = tarfile.TarInfo(name)
                        header.size, header.mtime = length, mtime
                        file.write(header.tobuf(tarfile.USTAR_FORMAT) + start)
                        file.seek(member_size(length) - tarfile.BLOCKSIZE - len(start), os.SEEK_CUR)
                file.write(bytes(2 * tarfile.BLOCKSIZE))

    def generate_names(self, folder: Path, per_shard: int) -> None:
        """The same names, for samples of 16 bytes."""
        chance = random.Random(0)
        keys = _keys(self.count, chance)
        for shard, first in enumerate(range(0, self.count, per_shard)):
            write_shard(folder / shard_name(shard).decode(),
                        ((f"{key}.JPEG".encode(), chance.randbytes(16))
                         for key, _ in keys[first:first + per_shard]))


def _keys(count: int, chance: random.Random) -> list[tuple[str, int]]:
    """Each sample's name without its ending, and its class."""
    synsets = sorted(chance.sample(range(1_400_000, 15_100_000), CLASSES))
    draws = chance.sample(range(CLASSES * LARGEST_NUMBER), count)
    drawn = (divmod(draw, CLASSES) for draw in draws)
    return [(f"n{synsets[label]:08}_{number}", label) for number, label in drawn]
