"""The orders of epochs, from the code that docs/reference/epochs.md prints."""

import functools
import os
import struct
from fractions import Fraction

from support.manual import example
from support.streams import tar_entries

DOCUMENTED = {}
exec(example("docs/reference/epochs.md", "WORD ="), DOCUMENTED)
exec(example("docs/reference/epochs.md", "def windowed"), DOCUMENTED)
exec(example("docs/reference/epochs.md", "def mixed"), DOCUMENTED)


def samples_of(names):
    groups = {}
    for name in sorted(names, key=os.fsencode):
        folder, slash, base = name.rpartition("/")
        groups.setdefault(folder + slash + base.partition(".")[0], []).append(name)
    return list(groups.values())


def by_place(samples, stored):
    """The packed samples, then the loose. `stored` has each file's (shard or None, place, size)."""
    shards, loose = {}, []
    for sample in samples:
        shard, place, size = stored[max(sample, key=lambda name: stored[name][2])]
        (shards.setdefault(shard, []) if shard and size else loose).append((place, sample))
    packed = [pair for shard in shards.values() for pair in sorted(shard, key=lambda pair: pair[0])]
    return [sample for _, sample in packed], [sample for _, sample in loose]


def documented(sources, stored, seed, window=None, block=None, lanes=None, weights=(), count=0):
    """The whole job's order. Each source is a list of samples, as `samples_of` gives them."""
    if window:
        block = block or DOCUMENTED["default_block"](window)
        lanes = lanes or DOCUMENTED["default_lanes"](window, block)

    def order_of(samples, key, part):
        if not window:
            return [samples[DOCUMENTED["shuffled"](key, len(samples), p)]
                    for p in range(len(samples))]
        packed, loose = by_place(samples, stored)
        sizes = [sum(512 + -(-stored[name][2] // 512) * 512 for name in each) for each in packed]
        places = DOCUMENTED["windowed"](key, sizes, len(samples), part, block, lanes)
        return list(map((packed + loose).__getitem__, places))

    if not weights:
        return order_of(sources[0], seed, window)
    weights = list(map(Fraction, weights))

    @functools.cache
    def one_pass(source, number):
        return order_of(sources[source], DOCUMENTED["draw"](seed, source, number),
                        window and window * weights[source] // sum(weights))

    draws = (DOCUMENTED["mixed"](seed, weights, count, lanes or 1, p) for p in range(count))
    return [one_pass(source, number // len(sources[source]))[number % len(sources[source])]
            for source, number in draws]


def read_order(epoch):
    """The size of each source, and (source, sample) for each entry of the epoch's order file."""
    data = (epoch / "order").read_bytes()
    magic, count = struct.unpack_from("<4sI", data)
    assert (magic, len(data)) == (b"BFO1", (epoch / "order").stat().st_size)
    entries = struct.iter_unpack("<II", data[8 + 8 * count:])
    return list(struct.unpack_from(f"<{count}Q", data, 8)), list(entries)


def read_shards(epoch):
    return [entry for shard in sorted(epoch.iterdir()) for entry in tar_entries(shard.read_bytes())]
