"""Turns Debian's Fashion-MNIST into PNG images and labels in tar shards."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from kit.command import generate_once
from kit.programs import REPOSITORY
from kit.shards import write_shard

PACKAGE = Path("/usr/share/datasets/fashion-mnist")
CREDIT = ("Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research), "
          "MIT licence")
SPLITS = {"train": "train", "test": "t10k"}
SHARD_IMAGES = 10_000
SIDE = 28
IMAGES_HEADER_SIZE = 16
LABELS_HEADER_SIZE = 8


def shards() -> Path:
    return generate_once(REPOSITORY / "build" / "fashion-mnist", _convert) / "shards"


def pixels_and_labels(split: str) -> tuple[bytes, bytes]:
    return (_unpack(f"{SPLITS[split]}-images-idx3-ubyte.gz")[IMAGES_HEADER_SIZE:],
            _unpack(f"{SPLITS[split]}-labels-idx1-ubyte.gz")[LABELS_HEADER_SIZE:])


def _convert(folder: Path) -> None:
    (folder / "CREDIT").write_text(f"{CREDIT}.\nConverted from Debian's dataset-fashion-mnist.\n")
    (folder / "shards").mkdir()
    for split in SPLITS:
        pixels, labels = pixels_and_labels(split)
        for shard, first in enumerate(range(0, len(labels), SHARD_IMAGES)):
            images = range(len(labels))[first:first + SHARD_IMAGES]
            write_shard(folder / "shards" / f"{split}-{shard:06}.tar",
                        _members(pixels, labels, images))


def _unpack(name: str) -> bytes:
    return gzip.decompress((PACKAGE / name).read_bytes())


def _members(pixels: bytes, labels: bytes, images: range) -> Iterator[tuple[bytes, bytes]]:
    area = SIDE * SIDE
    for image in images:
        yield b"%05d.cls" % image, b"%d" % labels[image]
        yield b"%05d.png" % image, _png(pixels[image * area:(image + 1) * area])


def _png(pixels: bytes) -> bytes:
    grey_8_bit = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 0, 0, 0, 0)
    # Each row starts with its filter type, and 0 is none.
    rows = b"".join(b"\0" + pixels[start:start + SIDE] for start in range(0, len(pixels), SIDE))
    chunks = [_chunk(b"IHDR", grey_8_bit), _chunk(b"IDAT", zlib.compress(rows)), _chunk(b"IEND")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def _chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
