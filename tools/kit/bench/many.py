"""The stream from very many shards or loose files, against few, with warm 1 KiB samples.

Both shard counts hold the same samples. An untimed pass over each whole dataset warms it, and
finds the daemon's peak number of descriptors.
"""

import resource

from kit.bench.figure import RATE, AtMost, Figure
from kit.bench.watch import descriptors, peak
from kit.bench.workbench import KIB, SAMPLES, Dataset, Workbench

SHARDED_SAMPLES = 200_000
LOOSE_FILES = 1_000_000


def measure(bench: Workbench) -> list[Figure]:
    many_shards = bench.shards(KIB, SHARDED_SAMPLES, per_shard=2)
    few_shards = bench.shards(KIB, SHARDED_SAMPLES)
    many_files, few_files = bench.loose(KIB, LOOSE_FILES), bench.loose(KIB, 1_000)
    return (_compare(bench, "shards", many_shards, few_shards, SHARDED_SAMPLES)
            + _compare(bench, "loose files", many_files, few_files, LOOSE_FILES))


def _compare(bench: Workbench, kind: str, many: Dataset, few: Dataset, whole: int) -> list[Figure]:
    with bench.mount(many) as large, bench.mount(few) as small:
        held = peak(descriptors, large.pid, lambda: bench.rate("raw", large.root, many, whole))
        limit, _ = resource.prlimit(large.pid, resource.RLIMIT_NOFILE)
        bench.rate("raw", small.root, few, whole)
        rates, baseline = bench.interleave(lambda: bench.rate("raw", large.root, many, SAMPLES),
                                           lambda: bench.rate("raw", small.root, few, SAMPLES),
                                           warm_up=False)
    source = f"{many.layout.file_count:,} {kind}"
    return [
        Figure(f"1 KiB stream from {source} vs {few.layout.file_count:,}", RATE, rates, baseline),
        Figure(f"daemon's peak descriptors, {source}", "descriptors", [held], target=AtMost(limit)),
    ]
