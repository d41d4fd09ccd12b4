"""What an index in parts costs its readers: its size, what they fetch of it, and their time.

Every index has checksums. Sizes are of 20,000 samples like ImageNet's. What is fetched is counted
by the store, for a mount with no index and an empty cache. A rank's share is a 64th of the
published index. Its samples take 1 KiB where ImageNet's take 110, so its window of 2 GiB and its
blocks shrink in step, and it reads its order, which needs all that its shards do of the index.
A second mount has the first one's index directory. Format 1 is a local index of the same shards.
"""

import io
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from kit.bench.figure import RATE, AtLeast, AtMost, Figure
from kit.bench.imagenet_like import ImageNetLike
from kit.bench.synthetic import Layout
from kit.bench.whole_check import wrong_samples
from kit.bench.workbench import KIB, Workbench, seconds_to_run
from kit.command import Failure, generate_once, temporary_folder
from kit.generator import Generator, generating
from kit.mount import mounted
from kit.route import loopback_environment, proxied
from kit.servers import S3, Keys, web_server

TINY = 16  # With no filler, the generating store and Layout agree on every byte.
MILLION = 1_000_000
RANKS = 64
EPOCH = f"seed=1,size=1000,window=20M,block=20K,lanes=192,world={RANKS}"
MODES = {"dirs": "shards as folders", "merge": "shards merged, as in a shuffled pack"}
READS = 300_000


def measure(bench: Workbench) -> list[Figure]:
    figures = [_size(bench, mode, has_labels) for has_labels in (False, True) for mode in MODES]
    figures += [_rank(bench, mode) for mode in MODES]
    return [*figures, *_mounts(bench), _warm(bench, KIB, MILLION), _warm(bench, 10 * KIB, 100_000)]


@contextmanager
def _published(bench: Workbench, shards: Path, mode: str = "dirs") -> Iterator[Path]:
    """A folder of links to the shards, since other sections must not find a published index."""
    with temporary_folder(bench.scratch) as folder:
        for shard in shards.iterdir():
            (folder / shard.name).symlink_to(shard)
        seconds_to_run([bench.programs.batchfs, "index", folder, "--publish", "-o",
                        f"archives={mode}"])
        yield folder


def _index_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in (folder / ".batchfs").rglob("*") if path.is_file())


def _size(bench: Workbench, mode: str, has_labels: bool) -> Figure:
    samples = ImageNetLike(bench.scaled(20_000), has_labels)
    shards = generate_once(bench.data / samples.label, samples.generate)
    with _published(bench, shards, mode) as folder:
        return Figure(f"published for an image{' and its label' * has_labels}, {MODES[mode]}",
                      "bytes", [_index_bytes(folder) / samples.count], target=AtMost(40))


def _rank(bench: Workbench, mode: str) -> Figure:
    samples = ImageNetLike(bench.scaled(10_000) * 100)
    shards = generate_once(bench.data / f"{samples.label}-tiny",
                           partial(samples.generate_names, per_shard=100))
    with ExitStack() as stack:
        folder = stack.enter_context(_published(bench, shards, mode))
        home = stack.enter_context(temporary_folder(bench.scratch))
        web = stack.enter_context(web_server(home / "nginx", folder))
        route = stack.enter_context(
            proxied(bench.programs, S3("nginx", web.port, Keys("", ""), "any")))
        fetched = []
        for rank in range(bench.rounds):
            before = route.counts()
            with mounted(bench.programs.batchfs, f"{route.endpoint}/", home / str(rank),
                         "cache_size=0", environment=loopback_environment()) as mount:
                (mount.control("epochs") / f"{EPOCH},rank={rank % RANKS}" / "order").read_bytes()
            fetched.append((route.counts() - before).size / KIB)
        share = _index_bytes(folder) / RANKS / KIB
    return Figure(f"index fetched by one rank of {RANKS} over {samples.count // 100:,} "
                  f"{MODES[mode]}, vs its share", "KiB", fetched, [share] * len(fetched), AtMost(4))


def _mounts(bench: Workbench) -> list[Figure]:
    small, large = (Layout(bench.scaled(shards) * 1000, TINY, 1000) for shards in (1000, 10_000))
    with ExitStack() as stack:
        home = stack.enter_context(temporary_folder(bench.scratch))
        stores = {each: stack.enter_context(generating(bench.programs, home / each.label, each))
                  for each in (large, small)}
        for store in stores.values():
            subprocess.run(store.publishing(home / "publisher"), env=loopback_environment(),
                           stdout=subprocess.DEVNULL, check=True)
        figures = [Figure(f"fetched until the first of {layout.count:,} samples is read", "MB",
                          [_first_sample_bytes(bench, store, layout) / 1e6
                           for _ in range(bench.rounds)], target=AtMost(4))
                   for layout, store in stores.items()]
        large_ms, small_ms = bench.interleave(
            *(partial(_mount_ms, store, home / "reader") for store in stores.values()))
    title = f"second mount of {large.count:,} published samples vs {small.count:,}"
    return [*figures, Figure(title, "ms", large_ms, small_ms, AtMost(1.5))]


def _first_sample_bytes(bench: Workbench, store: Generator, layout: Layout) -> int:
    before = store.traffic()
    with (temporary_folder(bench.scratch) as own, store.mount(own) as mount,
          io.FileIO(mount.control("ctl"), "r+") as ctl):
        if wrong_samples(ctl, layout, [bench.shuffler.randrange(layout.count)]):
            raise Failure(f"{layout.label}: wrong bytes")
        fetched = store.traffic() - before
    return fetched.index_bytes + fetched.shard_bytes


def _mount_ms(store: Generator, folder: Path) -> float:
    with store.mount(folder) as mount:
        return mount.startup_seconds * 1000


def _warm(bench: Workbench, size: int, count: int) -> Figure:
    shards = bench.shards(size, count)
    batchfs, reads = bench.programs.batchfs, min(READS, count)
    with _published(bench, shards.folder) as folder, temporary_folder(bench.scratch) as index:
        seconds_to_run([*bench.index_command(shards, index), "--checksum"])
        with (mounted(batchfs, folder, index) as parted,
              mounted(batchfs, shards.folder, index) as whole):
            parted.control("list").read_bytes()
            rates = bench.interleave(*(partial(bench.rate, "raw", mount.root, shards, reads)
                                       for mount in (parted, whole)))
    return Figure(f"warm batches of {size // KIB} KiB from {shards.layout.count:,} samples vs "
                  "format 1", RATE, rates[0], rates[1], AtLeast(1 / 1.1))
