"""libbatchfs's direct mode against the same samples as loose files, all in the page cache.

One C client reads both into the same buffer. That holds either a whole batch, as a loader's does,
or one sample, and then stays in the processor's cache. Each turn is a new process that reads 4 GB,
or four epochs, so it pays for its own first touch of the shards.
"""

from functools import partial

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, MIB, SAMPLES, Workbench
from kit.reader import BATCH_SAMPLES, run_client

EPOCHS = 4


def measure(bench: Workbench) -> list[Figure]:
    return (_compare(bench, "10 KiB", 10 * KIB, SAMPLES, None)
            + _compare(bench, "100 KiB", 100 * KIB, SAMPLES // 10, AtLeast(1.2))
            + _compare(bench, "1 MiB", MIB, SAMPLES // 100, AtLeast(1.2)))


def _compare(bench: Workbench, label: str, size: int, count: int,
             target: AtLeast | None) -> list[Figure]:
    loose, shards = bench.loose(size, count), bench.shards(size, count, per_shard=count // 10)

    def rate(mode: str, room: int) -> float:
        root, dataset = (loose.folder, loose) if mode == "files" else (mount.root, shards)
        return run_client(bench.programs.helper("direct"), mode, root,
                          bench.shuffled(dataset, EPOCHS * count), (size, room)).rate

    with bench.mount(shards) as mount:
        direct, files, direct_one, files_one = bench.interleave(
            *(partial(rate, mode, room) for room in (BATCH_SAMPLES, 1)
              for mode in ("direct", "files")))
    title = f"{label} direct vs loose files, warm"
    return [Figure(f"{title}, into a batch's buffer", RATE, direct, files, target),
            Figure(f"{title}, into one sample's", RATE, direct_one, files_one, target)]
