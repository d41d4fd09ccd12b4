"""batchfs.open().get against open().read() on loose files, from Python, with warm 10 KiB samples.

Both sides run in this process, make a list of each batch's samples from ready paths, and have it
checked by the same loop, which is timed with them. The baseline is also given with
buffering=0, which is quicker. The package is the repository's own, with no libbatchfs to help it.
"""

import importlib
import struct
import sys
import time
from collections.abc import Callable, Sequence

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import KIB, Dataset, Workbench
from kit.command import Failure
from kit.programs import REPOSITORY
from kit.reader import BATCH_SAMPLES

SIZE = 10 * KIB
ENDS = struct.Struct(f"<q{SIZE - 16}xq")


def measure(bench: Workbench) -> list[Figure]:
    loose, shards = bench.loose(SIZE), bench.shards(SIZE)
    sys.path.insert(0, str(REPOSITORY / "python"))
    batchfs = importlib.import_module("batchfs")
    with bench.mount(shards) as mount, batchfs.open(mount.root, direct=False) as client:
        batched, default, unbuffered = bench.interleave(
            lambda: _rate(bench, shards, "", client.get),
            lambda: _rate(bench, loose, f"{loose.folder}/", lambda paths: _read_each(paths, -1)),
            lambda: _rate(bench, loose, f"{loose.folder}/", lambda paths: _read_each(paths, 0)))
    title = "10 KiB from Python vs `open().read()`, warm"
    return [Figure(title, RATE, batched, default, AtLeast(2.5)),
            Figure(f"{title}, with buffering=0", RATE, batched, unbuffered)]


def _read_each(paths: list[str], buffering: int) -> list[bytes]:
    samples = []
    for path in paths:
        with open(path, "rb", buffering) as file:
            samples.append(file.read())
    return samples


def _rate(bench: Workbench, dataset: Dataset, prefix: str,
          get: Callable[[list[str]], Sequence[bytes]]) -> float:
    count = dataset.layout.count
    ids = bench.shuffler.sample(range(count), count)
    paths = [prefix + path.decode() for path in dataset.layout.paths(ids)]
    start = time.perf_counter()
    for done in range(0, count, BATCH_SAMPLES):
        batch = slice(done, done + BATCH_SAMPLES)
        if list(map(ENDS.unpack, get(paths[batch]))) != [(each, ~each) for each in ids[batch]]:
            raise Failure(f"{dataset.layout.label}: wrong bytes")
    return count / (time.perf_counter() - start)
