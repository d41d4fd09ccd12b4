"""Indexing warm shards against listing them with tar.

Both sides are whole commands, from start to exit: `batchfs index` into an empty folder, and one
`tar tf` for each shard in turn, into /dev/null.
"""

from kit.bench.figure import AtMost, Figure
from kit.bench.workbench import KIB, Workbench, seconds_to_run


def measure(bench: Workbench) -> list[Figure]:
    return [_compare(bench, 10, AtMost(2)), _compare(bench, 1, None)]


def _compare(bench: Workbench, kib: int, target: AtMost | None) -> Figure:
    shards = bench.shards(kib * KIB)
    listings = [["tar", "tf", str(shard)] for shard in shards.files()]
    index, tar = bench.interleave(lambda: bench.index_seconds(shards),
                                  lambda: seconds_to_run(*listings))
    return Figure(f"indexing warm shards of {kib} KiB samples vs `tar tf`", "s", index, tar, target)
