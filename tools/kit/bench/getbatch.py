"""GetBatch from `batchfs serve`, against one GET for each sample from the S3 server behind it.

One C client makes both, on 32 kept-alive connections that it keeps busy. Each round starts a new
server with an empty cache, times a first epoch, which fills it, and then times it warm. The S3
server's objects are always warm, and no delay is added.

For latency one batch is under way at a time: as one GetBatch, or as 128 GETs over the 32
connections. The percentile is over the batches of all rounds together.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kit.bench.figure import RATE, AtLeast, AtMost, Figure, percentile
from kit.bench.store import ANY_NUMBER, CONNECTIONS, OBJECTS, gets, serving
from kit.bench.workbench import KIB, MIB, SAMPLES, Dataset, Workbench
from kit.command import temporary_folder
from kit.reader import BATCH_SAMPLES, Reading, run_client
from kit.route import BUCKET, Route, source_of
from kit.service import HOST, free_ports, running


@dataclass(frozen=True)
class Case:
    label: str
    size: int
    samples: int
    objects: int  # For the baseline, and the reads of each latency turn.
    target: AtLeast


CASES = [Case("10 KiB", 10 * KIB, SAMPLES, OBJECTS, AtLeast(15)),
         Case("1 MiB", MIB, 1_000, 1_000, AtLeast(1.7))]


def measure(bench: Workbench) -> list[Figure]:
    return [figure for case in CASES for figure in _compare(bench, case)]


def _compare(bench: Workbench, case: Case) -> list[Figure]:
    shards = bench.shards(case.size, case.samples, per_shard=case.samples // 10)
    loose = bench.loose(case.size, case.objects)
    busy_reads = max(case.samples, CONNECTIONS * BATCH_SAMPLES)

    def batched() -> list[Reading]:
        with _server(bench, route, shards) as url:
            return [_get_batches(bench, url, shards, case.samples),
                    _get_batches(bench, url, shards, busy_reads),
                    _get_batches(bench, url, shards, case.objects, batches=1)]

    def single() -> list[Reading]:
        return [gets(bench, route, loose, case.objects, batches) for batches in (ANY_NUMBER, 1)]

    with serving(bench, shards, loose) as route:
        ours, theirs = bench.interleave(batched, single, warm_up=False)
    (first, warm, lone), (busy_gets, lone_gets) = zip(*ours), zip(*theirs)
    first_rates, rates, baseline = ([reading.rate for reading in side]
                                    for side in (first, warm, busy_gets))
    latency, gets_latency = (
        1000 * percentile((seconds for reading in side for seconds in reading.batch_seconds), 95)
        for side in (lone, lone_gets))
    title = f"{case.label} GetBatch vs GETs"
    return [
        Figure(f"{title}, warm", RATE, rates, baseline, case.target),
        Figure(f"{title}, first epoch", RATE, first_rates, baseline),
        Figure(f"{title}, warm: P95 of a batch", "ms", [latency], [gets_latency], AtMost(0.5)),
    ]


def _get_batches(bench: Workbench, url: str, shards: Dataset, reads: int,
                 batches: int = ANY_NUMBER) -> Reading:
    return run_client(bench.programs.helper("fetcher"), "getbatch", url,
                      bench.shuffled(shards, reads), (shards.layout.size, CONNECTIONS, batches))


@contextmanager
def _server(bench: Workbench, route: Route, shards: Dataset) -> Iterator[str]:
    [port] = free_ports(1)
    with temporary_folder(bench.scratch) as own:
        options = f"listen={HOST}:{port},bucket={BUCKET},index={own}/index,cache={own}/cache"
        command = [str(bench.programs.batchfs), "serve", source_of(shards.folder), "-o", options]
        with running(command, own / "log", port, "/metrics", route.environment):
            yield f"http://{HOST}:{port}/v1/ml/moss/{BUCKET}"
