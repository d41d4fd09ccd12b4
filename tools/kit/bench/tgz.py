"""A shuffled epoch over .tgz shards against decompressing them once, in order.

Each epoch has a fresh mount, so it pays for filling the cache. The baseline is `gzip -t`, which
writes nothing. The samples are random bytes, on which gzip is at its quickest.
"""

import gzip
import shutil
from pathlib import Path

from kit.bench.figure import AtMost, Figure
from kit.bench.workbench import KIB, SAMPLES, Dataset, Workbench, seconds_to_run
from kit.command import generate_once
from kit.mount import mounted
from kit.reader import timed_read


def measure(bench: Workbench) -> list[Figure]:
    plain = bench.shards(10 * KIB)
    label = f"{plain.layout.label}-tgz"
    folder = generate_once(bench.data / label, lambda target: _compress(plain, target))

    def epoch() -> float:
        names = [name.replace(b".tar/", b".tgz/") for name in bench.shuffled(plain, SAMPLES)]
        with mounted(bench.programs.batchfs, folder, bench.scratch / label) as mount:
            reading = timed_read(bench.programs.reader, "raw", mount.root, names,
                                 sample_size=plain.layout.size)
        return len(names) / reading.rate

    epochs, passes = bench.interleave(
        epoch, lambda: seconds_to_run(["gzip", "-t", *sorted(folder.iterdir())]))
    return [Figure("first shuffled epoch over .tgz vs `gzip -t`", "s", epochs, passes, AtMost(3))]


def _compress(plain: Dataset, target: Path) -> None:
    for shard in plain.files():
        with shard.open("rb") as tar, gzip.open(target / f"{shard.stem}.tgz", "wb", 1) as packed:
            shutil.copyfileobj(tar, packed)
