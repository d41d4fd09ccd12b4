"""libbatchfs's direct mode against the same samples as loose files, all in the page cache.

One C client reads both, into a buffer that holds a whole batch, as a loader's does. Each turn is a
new process that reads a dataset of 1 GB twice. The library shares large reads with helper threads
and the baseline has one thread, so the library is also measured without them. The last baseline
keeps nothing: it reads every file to the same place, which stays in the processor's cache.
At 10 KiB the library chooses the stream.
"""

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, MIB, SAMPLES, Workbench
from kit.reader import BATCH_SAMPLES, run_client

EPOCHS = 2


def measure(bench: Workbench) -> list[Figure]:
    return (_compare(bench, "10 KiB", 10 * KIB, SAMPLES, None)
            + _compare(bench, "100 KiB", 100 * KIB, SAMPLES // 10, AtLeast(1.2))
            + _compare(bench, "1 MiB", MIB, SAMPLES // 100, AtLeast(1.2)))


def _compare(bench: Workbench, label: str, size: int, count: int,
             target: AtLeast | None) -> list[Figure]:
    loose, shards = bench.loose(size, count), bench.shards(size, count, per_shard=count // 10)

    def rate(mode: str, room: int = BATCH_SAMPLES) -> float:
        root, dataset = (loose.folder, loose) if mode == "files" else (mount.root, shards)
        return run_client(bench.programs.helper("direct"), mode, root,
                          bench.shuffled(dataset, EPOCHS * count), (size, room)).rate

    with bench.mount(shards) as mount:
        direct, files, unaided, stream, overwriting = bench.interleave(
            lambda: rate("direct"), lambda: rate("files"), lambda: rate("no-threads"),
            lambda: rate("stream"), lambda: rate("files", room=1))
    title = f"{label} libbatchfs vs loose files, warm"
    return [
        Figure(title, RATE, direct, files, target),
        Figure(f"{title}, BATCHFS_NO_THREADS", RATE, unaided, files),
        Figure(f"{title}, BATCHFS_NO_DIRECT", RATE, stream, files),
        Figure(f"{title}, each read to the same place", RATE, direct, overwriting),
    ]
