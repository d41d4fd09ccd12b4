"""Shuffled per-file reads through a mount, against squashfuse_ll and ratarmount.

Every turn has a new mount of 10,000 warm samples of 10 KiB, and one client that opens, reads and
closes each, and then does so again in another order. Indexes are built beforehand. batchfs and
ratarmount mount the same tar, and ratarmount lets the kernel keep names and pages, as the others do
by default. The SquashFS image has no compression and no fragments, so it reads nothing extra.
"""

from contextlib import AbstractContextManager

from kit.bench import other_mounts
from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, Workbench
from kit.mount import Mount, mounted

FILES = 10_000


def measure(bench: Workbench) -> list[Figure]:
    loose = bench.loose(10 * KIB, FILES)
    [tar] = bench.shards(10 * KIB, FILES, per_shard=loose.layout.count).files()
    image = other_mounts.squashed(loose)

    def two_passes(mounting: AbstractContextManager[Mount]) -> tuple[float, float]:
        with mounting as mount:
            first = bench.rate("files", mount.root, loose, FILES)
            return first, bench.rate("files", mount.root, loose, FILES)

    turns = bench.interleave(
        lambda: two_passes(mounted(bench.programs.batchfs, tar, bench.scratch / "files")),
        lambda: two_passes(other_mounts.squashfuse(image)),
        lambda: two_passes(other_mounts.ratarmount(tar)),
    )
    (first, repeat), squashfuse, ratar = (tuple(zip(*turn)) for turn in turns)
    title = "10 KiB per-file reads vs"
    return [
        Figure(f"{title} squashfuse_ll, first pass", RATE, first, squashfuse[0], AtLeast(1.5)),
        Figure(f"{title} ratarmount, first pass", RATE, first, ratar[0], AtLeast(3)),
        Figure(f"{title} squashfuse_ll, repeat pass", RATE, repeat, squashfuse[1], AtLeast(1)),
        Figure(f"{title} ratarmount, repeat pass", RATE, repeat, ratar[1], AtLeast(1)),
    ]
