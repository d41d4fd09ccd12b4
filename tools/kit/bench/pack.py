"""Packing cold loose files against `tar cf`.

The files' data is evicted before each turn, as in `cold`. Both write to the same disk. batchfs's
time includes its checksums, its index and syncing it all; tar's output is not synced.
"""

from collections.abc import Callable
from pathlib import Path

from kit.bench.disk import evict
from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, Dataset, Workbench, seconds_to_run
from kit.command import temporary_folder

FILES = 200_000


def measure(bench: Workbench) -> list[Figure]:
    loose = bench.loose(10 * KIB, FILES)

    def rate(command: Callable[[Path], list[str | Path]]) -> float:
        with temporary_folder(bench.scratch) as output:
            evict(loose.folder)
            return loose.layout.count / seconds_to_run(command(output / "packed"))

    packs, tars = bench.interleave(
        lambda: rate(lambda output: [bench.programs.batchfs, "pack", loose.folder, output]),
        lambda: rate(lambda output: ["tar", "cf", output, "-C", loose.folder, "."]),
        warm_up=False,
    )
    title = f"packing {loose.layout.count:,} cold 10 KiB files vs `tar cf`"
    return [Figure(title, "files/s", packs, tars, AtLeast(2)), _checking(bench, loose)]


def _checking(bench: Workbench, loose: Dataset) -> Figure:
    with temporary_folder(bench.scratch) as output:
        packed = Dataset(loose.layout, output / "packed")
        seconds_to_run([bench.programs.batchfs, "pack", loose.folder, packed.folder])
        with bench.mount(packed) as checked, bench.mount(packed, "checksums=off") as unchecked:
            on, off = bench.interleave(lambda: bench.rate("raw", checked.root, packed, FILES),
                                       lambda: bench.rate("raw", unchecked.root, packed, FILES))
    return Figure("10 KiB stream from a pack, warm, vs checksums=off", RATE, on, off)
