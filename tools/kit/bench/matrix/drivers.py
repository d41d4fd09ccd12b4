"""How each contender is set up, and how its clients read."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kit.bench import other_mounts
from kit.bench.matrix import fio, forms
from kit.bench.matrix.clients import run_together
from kit.bench.matrix.results import Turn
from kit.bench.synthetic import Layout
from kit.bench.workbench import Dataset, Workbench
from kit.mount import Mount, mounted_by
from kit.programs import conda_program
from kit.route import BUCKET, Route
from kit.servers import S3
from kit.service import TOOLS

REQUESTS = 64  # That a remote rival's clients have under way in all: batchfs's connections.
POLL_US = 50


@dataclass(frozen=True)
class Setup:
    bench: Workbench
    dataset: Dataset
    route: Route | None  # To the dataset's copy in S3, if that is to be read.
    options: Sequence[str]  # For batchfs's mounts.


@dataclass(frozen=True)
class Workload:
    ids: Sequence[int]
    clients: int
    seconds: float
    again: bool = False

    @property
    def passes(self) -> str:
        return "again" if self.again else "once"


Read = Callable[[Workload], Turn]


@dataclass(frozen=True)
class Driver:
    form: Callable[[Workbench, int], Dataset]
    open: Callable[[Setup], AbstractContextManager[Read]]
    # Warm turns keep to this many samples, where warming all of them would take too long.
    warm_samples: int | None = None
    first_reads: bool = False  # Even a warm turn has a new mount, and reads nothing twice.
    steady: bool = False  # Its rate does not grow as a first epoch goes on.


def _loader(setup: Setup, mode: str, mount: Mount | None,
            naming: Callable[[Layout, Sequence[int]], list[bytes]] = Layout.paths) -> Read:
    layout = setup.dataset.layout
    start = [setup.bench.programs.helper("loader"), mode,
             mount.root if mount else setup.dataset.folder]

    def read(workload: Workload) -> Turn:
        threads = REQUESTS // workload.clients if setup.route else 1
        return run_together(
            lambda listing: [*start, listing, layout.size, workload.seconds, workload.passes,
                             threads],
            naming(layout, workload.ids), workload.clients, mount.pid if mount else None)

    return read


@contextmanager
def _batchfs(mode: str, setup: Setup) -> Iterator[Read]:
    with (setup.route.mount(setup.dataset.folder, setup.bench.scratch, *setup.options)
          if setup.route else setup.bench.mount(setup.dataset, *setup.options)) as mount:
        yield _loader(setup, mode, mount)


@contextmanager
def _loose(setup: Setup) -> Iterator[Read]:
    yield _loader(setup, "files", None)


@contextmanager
def _table(setup: Setup) -> Iterator[Read]:
    yield _loader(setup, "table", None, Layout.places)


@contextmanager
def _squashfuse(setup: Setup) -> Iterator[Read]:
    [image] = setup.dataset.files()
    with other_mounts.squashfuse(image) as mount:
        yield _loader(setup, "files", mount)


@contextmanager
def _ratarmount(setup: Setup) -> Iterator[Read]:
    [tar] = setup.dataset.files()
    with other_mounts.ratarmount(tar) as mount:
        yield _loader(setup, "files", mount, forms.bare_paths)


@contextmanager
def _store_mount(mounter: other_mounts.StoreMounter, setup: Setup) -> Iterator[Read]:
    assert setup.route
    with mounter(setup.route, setup.dataset, setup.bench.scratch) as mount:
        by_file = forms.is_loose(setup.dataset)
        yield (_loader(setup, "files", mount) if by_file
               else _loader(setup, "table", mount, Layout.places))


@contextmanager
def _gets(setup: Setup) -> Iterator[Read]:
    assert setup.route
    layout, environment = setup.dataset.layout, setup.route.environment
    start = [setup.bench.programs.helper("fetcher"), "gets",
             f"{setup.route.endpoint}/{BUCKET}/{layout.label}"]
    yield lambda workload: run_together(
        lambda listing: [*start, listing, layout.size, REQUESTS // workload.clients, 2],
        layout.paths(workload.ids), workload.clients, environment=environment)


@contextmanager
def _webdataset(setup: Setup) -> Iterator[Read]:
    of_tests = TOOLS.parent / "loaders"  # tools/test-loaders makes this one.
    python = (of_tests / "bin/python" if (of_tests / "complete").exists()
              else conda_program("python", "webdataset"))
    start = [python, "-I", Path(__file__).with_name("webdataset_client.py")]
    urls = [os.fsencode(url) for url in _shard_urls(setup)]
    size = setup.dataset.layout.size
    yield lambda workload: run_together(
        lambda listing: [*start, listing, size, workload.seconds, workload.passes], urls,
        workload.clients)


def _shard_urls(setup: Setup) -> list[str]:
    if not setup.route:
        return list(map(str, setup.dataset.files()))
    s3, port = setup.route.s3, int(setup.route.endpoint.rpartition(":")[2])
    signer = S3(s3.name, port, s3.keys, s3.region)
    return ["pipe:" + shlex.join(["curl", "-q", "-sf", "--noproxy", "*", signer.presign(
        BUCKET, f"{setup.dataset.folder.name}/{shard.name}")]) for shard in setup.dataset.files()]


@contextmanager
def _ready(poll_us: int, setup: Setup) -> Iterator[Read]:
    def read(workload: Workload) -> Turn:
        threads = min(workload.clients, len(os.sched_getaffinity(0)))
        numbers = [str(number) for number in (setup.dataset.layout.size, threads, poll_us)]
        with mounted_by(lambda root: [setup.bench.programs.helper("ready"), root, *numbers],
                        "bench-ready") as mount:
            return _loader(setup, "ready", mount)(workload)

    yield read


@contextmanager
def _fio(direct: bool, setup: Setup) -> Iterator[Read]:
    yield lambda workload: fio.random_reads(
        setup.dataset, len(workload.ids), workload.clients, workload.seconds, direct)


_STREAM = partial(_batchfs, "stream")
_RCLONE = partial(_store_mount, other_mounts.rclone_mount)
_S3FS = partial(_store_mount, other_mounts.s3fs)

DRIVERS = {
    "stream": Driver(forms.shards, _STREAM),
    "direct": Driver(forms.shards, partial(_batchfs, "library")),
    "first": Driver(forms.shards, partial(_batchfs, "files"), first_reads=True),
    "loose": Driver(forms.loose, _loose),
    "table": Driver(forms.shards, _table),
    "squashfuse": Driver(forms.image, _squashfuse, warm_samples=10_240),
    "ratarmount": Driver(forms.one_tar, _ratarmount, warm_samples=10_240),
    "webdataset": Driver(forms.shards, _webdataset, first_reads=True, steady=True),
    "gets": Driver(forms.objects, _gets, steady=True),
    "rclone-files": Driver(forms.objects, _RCLONE, steady=True),
    "rclone-ranges": Driver(forms.shards, _RCLONE),
    "s3fs-files": Driver(forms.objects, _S3FS, steady=True),
    "s3fs-ranges": Driver(forms.shards, _S3FS),
    "fuse": Driver(forms.shards, partial(_ready, 0), warm_samples=1_024),
    "fuse-polling": Driver(forms.shards, partial(_ready, POLL_US), warm_samples=1_024),
    "fio-direct": Driver(forms.shards, partial(_fio, True)),
    "fio-buffered": Driver(forms.shards, partial(_fio, False)),
    "large-index": Driver(lambda bench, size: bench.shards(size, 10_000_000), _STREAM,
                          warm_samples=512_000),
    "small-index": Driver(lambda bench, size: bench.shards(size, 100_000), _STREAM),
    "spread-index": Driver(lambda bench, size: bench.shards(size, 100_000, per_shard=100), _STREAM),
}
