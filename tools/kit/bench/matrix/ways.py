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
from kit.bench.matrix.crowd import run_together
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
class Site:
    bench: Workbench
    dataset: Dataset
    route: Route | None  # To the dataset's copy in S3, if that is to be read.
    options: Sequence[str]  # For batchfs's mounts.


@dataclass(frozen=True)
class Job:
    ids: Sequence[int]
    clients: int
    seconds: float
    again: bool = False

    @property
    def passes(self) -> str:
        return "again" if self.again else "once"


Read = Callable[[Job], Turn]


@dataclass(frozen=True)
class Way:
    form: Callable[[Workbench, int], Dataset]
    open: Callable[[Site], AbstractContextManager[Read]]
    # Warm turns keep to this many samples, where warming all of them would take too long.
    warm_samples: int | None = None
    first_reads: bool = False  # Even a warm turn has a new mount, and reads nothing twice.
    steady: bool = False  # Its rate does not grow as a first epoch goes on.


def _loader(site: Site, way: str, mount: Mount | None,
            naming: Callable[[Layout, Sequence[int]], list[bytes]] = Layout.paths) -> Read:
    layout = site.dataset.layout
    start = [site.bench.programs.helper("loader"), way,
             mount.root if mount else site.dataset.folder]

    def read(job: Job) -> Turn:
        threads = REQUESTS // job.clients if site.route else 1
        return run_together(
            lambda listing: [*start, listing, layout.size, job.seconds, job.passes, threads],
            naming(layout, job.ids), job.clients, mount.pid if mount else None)

    return read


@contextmanager
def _batchfs(way: str, site: Site) -> Iterator[Read]:
    with (site.route.mount(site.dataset.folder, site.bench.scratch, *site.options) if site.route
          else site.bench.mount(site.dataset, *site.options)) as mount:
        yield _loader(site, way, mount)


@contextmanager
def _loose(site: Site) -> Iterator[Read]:
    yield _loader(site, "files", None)


@contextmanager
def _table(site: Site) -> Iterator[Read]:
    yield _loader(site, "table", None, Layout.places)


@contextmanager
def _squashfuse(site: Site) -> Iterator[Read]:
    [image] = site.dataset.files()
    with other_mounts.squashfuse(image) as mount:
        yield _loader(site, "files", mount)


@contextmanager
def _ratarmount(site: Site) -> Iterator[Read]:
    [tar] = site.dataset.files()
    with other_mounts.ratarmount(tar) as mount:
        yield _loader(site, "files", mount, forms.bare_paths)


@contextmanager
def _store_mount(mounter: other_mounts.StoreMounter, site: Site) -> Iterator[Read]:
    assert site.route
    with mounter(site.route, site.dataset, site.bench.scratch) as mount:
        by_file = forms.is_loose(site.dataset)
        yield (_loader(site, "files", mount) if by_file
               else _loader(site, "table", mount, Layout.places))


@contextmanager
def _gets(site: Site) -> Iterator[Read]:
    assert site.route
    layout, environment = site.dataset.layout, site.route.environment
    start = [site.bench.programs.helper("fetcher"), "gets",
             f"{site.route.endpoint}/{BUCKET}/{layout.label}"]
    yield lambda job: run_together(
        lambda listing: [*start, listing, layout.size, REQUESTS // job.clients, 2],
        layout.paths(job.ids), job.clients, environment=environment)


@contextmanager
def _webdataset(site: Site) -> Iterator[Read]:
    of_tests = TOOLS.parent / "loaders"  # tools/test-loaders makes this one.
    python = (of_tests / "bin/python" if (of_tests / "complete").exists()
              else conda_program("python", "webdataset"))
    start = [python, "-I", Path(__file__).with_name("webdataset_client.py")]
    urls = [os.fsencode(url) for url in _shard_urls(site)]
    size = site.dataset.layout.size
    yield lambda job: run_together(
        lambda listing: [*start, listing, size, job.seconds, job.passes], urls, job.clients)


def _shard_urls(site: Site) -> list[str]:
    if not site.route:
        return list(map(str, site.dataset.files()))
    s3, port = site.route.s3, int(site.route.endpoint.rpartition(":")[2])
    signer = S3(s3.name, port, s3.keys, s3.region)
    return ["pipe:" + shlex.join(["curl", "-q", "-sf", "--noproxy", "*", signer.presign(
        BUCKET, f"{site.dataset.folder.name}/{shard.name}")]) for shard in site.dataset.files()]


@contextmanager
def _ready(poll_us: int, site: Site) -> Iterator[Read]:
    def read(job: Job) -> Turn:
        threads = min(job.clients, len(os.sched_getaffinity(0)))
        numbers = [str(number) for number in (site.dataset.layout.size, threads, poll_us)]
        with mounted_by(lambda root: [site.bench.programs.helper("ready"), root, *numbers],
                        "bench-ready") as mount:
            return _loader(site, "ready", mount)(job)

    yield read


@contextmanager
def _fio(direct: bool, site: Site) -> Iterator[Read]:
    yield lambda job: fio.random_reads(site.dataset, len(job.ids), job.clients, job.seconds, direct)


_STREAM = partial(_batchfs, "stream")
_RCLONE = partial(_store_mount, other_mounts.rclone_mount)
_S3FS = partial(_store_mount, other_mounts.s3fs)

WAYS = {
    "stream": Way(forms.shards, _STREAM),
    "direct": Way(forms.shards, partial(_batchfs, "library")),
    "first": Way(forms.shards, partial(_batchfs, "files"), first_reads=True),
    "loose": Way(forms.loose, _loose),
    "table": Way(forms.shards, _table),
    "squashfuse": Way(forms.image, _squashfuse, warm_samples=10_240),
    "ratarmount": Way(forms.one_tar, _ratarmount, warm_samples=10_240),
    "webdataset": Way(forms.shards, _webdataset, first_reads=True, steady=True),
    "gets": Way(forms.objects, _gets, steady=True),
    "rclone-files": Way(forms.objects, _RCLONE, steady=True),
    "rclone-ranges": Way(forms.shards, _RCLONE),
    "s3fs-files": Way(forms.objects, _S3FS, steady=True),
    "s3fs-ranges": Way(forms.shards, _S3FS),
    "fuse": Way(forms.shards, partial(_ready, 0), warm_samples=1_024),
    "fuse-polling": Way(forms.shards, partial(_ready, POLL_US), warm_samples=1_024),
    "fio-direct": Way(forms.shards, partial(_fio, True)),
    "fio-buffered": Way(forms.shards, partial(_fio, False)),
    "large-index": Way(lambda bench, size: bench.shards(size, 10_000_000), _STREAM,
                       warm_samples=512_000),
    "small-index": Way(lambda bench, size: bench.shards(size, 100_000), _STREAM),
    "spread-index": Way(lambda bench, size: bench.shards(size, 100_000, per_shard=100), _STREAM),
}
