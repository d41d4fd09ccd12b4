"""What the sections on object storage share: the server, the routes to it and the GET baseline.

The server runs on the same processors as its clients, with its objects in the page cache. Every
dataset has a published index. A plain route has no proxy in it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kit.bench.disk import warm
from kit.bench.figure import Figure
from kit.bench.workbench import SAMPLES, Dataset, Workbench
from kit.command import generate_once, progress
from kit.reader import Reading, run_client
from kit.route import BUCKET, Route, proxied, straight
from kit.servers import s3_server

CONNECTIONS = 32
OBJECTS = 5_000  # Loose objects come slowly, and no slower for being few.
ANY_NUMBER = 1 << 30


@contextmanager
def serving(bench: Workbench, *datasets: Dataset) -> Iterator[Route]:
    home = bench.data / "s3"
    with s3_server(home) as s3:
        route = straight(bench.programs, s3)
        progress(f"the S3 server is {s3.name}")
        done = home / f"in-{s3.name}"
        generate_once(done / BUCKET, lambda _: s3.make_bucket(BUCKET))
        for dataset in datasets:
            generate_once(done / dataset.layout.label,
                          lambda _: route.publish(dataset.folder, bench.scratch))
            warm_objects(bench, dataset)
        yield route


def warm_objects(bench: Workbench, dataset: Dataset) -> None:
    warm(bench.data / "s3/objects" / BUCKET / dataset.layout.label)


def at_each_delay(bench: Workbench, datasets: list[Dataset],
                  compare: Callable[[Route], list[Figure]]) -> list[Figure]:
    figures = []
    with serving(bench, *datasets) as plain:
        for delay_ms in bench.delays_ms:
            if delay_ms == 0:
                figures += compare(plain)
                continue
            with proxied(bench.programs, plain.s3, delay_ms) as delayed:
                figures += compare(delayed)
    return figures


def gets(bench: Workbench, route: Route, loose: Dataset, reads: int = OBJECTS,
         batches: int = ANY_NUMBER) -> Reading:
    """One signed GET for each sample, with at most `batches` batches under way."""
    return run_client(bench.programs.helper("fetcher"), "gets",
                      f"{route.endpoint}/{BUCKET}/{loose.layout.label}",
                      bench.shuffled(loose, reads), (loose.layout.size, CONNECTIONS, batches),
                      route.environment)


def two_epochs(bench: Workbench, route: Route, shards: Dataset) -> tuple[float, float]:
    """The rates of a new mount's first two epochs, with no pause between them."""
    with route.mount(shards.folder, bench.scratch) as mount:
        first = bench.rate("raw", mount.root, shards, SAMPLES)
        return first, bench.rate("raw", mount.root, shards, SAMPLES)
