"""Two epochs over shards in S3, against per-file reads on rclone mount and s3fs.

Every turn has a new mount and an empty cache. batchfs has one client. The others have 32, on loose
objects: 1,000 for rclone, and 300 for the slower s3fs. Their disk caches are on, and the kernel may
keep what it has seen. Their tree is walked before the clock starts, so that they pay for no
listing. The target is against whichever has the better median.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.store import CONNECTIONS, at_each_delay, two_epochs
from kit.bench.workbench import KIB, Dataset, Workbench
from kit.command import temporary_folder
from kit.mount import mounted_by
from kit.rclone import rclone, remote_of
from kit.route import BUCKET, Route

RCLONE_OBJECTS = 1_000
S3FS_OBJECTS = 300

Peer = Callable[[Route, Dataset, Path, Path], list[str | Path]]


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(10 * KIB)
    loose, fewer = bench.loose(10 * KIB, RCLONE_OBJECTS), bench.loose(10 * KIB, S3FS_OBJECTS)

    def compare(route: Route) -> list[Figure]:
        turns = bench.interleave(lambda: two_epochs(bench, route, shards),
                                 lambda: _two_epochs(bench, route, loose, RCLONE_OBJECTS, _rclone),
                                 lambda: _two_epochs(bench, route, fewer, S3FS_OBJECTS, _s3fs),
                                 warm_up=False)
        figures = []
        for position, epoch in enumerate(["first", "second"]):
            ours, *others = ([rates[position] for rates in turn] for turn in turns)
            better = max(others, key=median)
            figures += [Figure(f"{epoch} epoch vs {name}, {route.label}", RATE, ours, rates,
                               AtLeast(10) if rates is better else None)
                        for name, rates in zip(["rclone mount", "s3fs"], others)]
        return figures

    return at_each_delay(bench, [shards, loose, fewer], compare)


def _two_epochs(bench: Workbench, route: Route, loose: Dataset, reads: int,
                peer: Peer) -> tuple[float, float]:
    keys = {"AWSACCESSKEYID": route.s3.keys.access, "AWSSECRETACCESSKEY": route.s3.keys.secret}
    with temporary_folder(bench.scratch) as cache, mounted_by(
        lambda root: peer(route, loose, cache, root), loose.layout.label, route.environment | keys
    ) as mount:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(os.listdir, (mount.root / name for name in os.listdir(loose.folder))))
        first = bench.rate("files", mount.root, loose, reads, CONNECTIONS)
        return first, bench.rate("files", mount.root, loose, reads, CONNECTIONS)


def _rclone(route: Route, loose: Dataset, cache: Path, root: Path) -> list[str | Path]:
    return [*rclone(route), "mount", remote_of(loose.folder), root, "--read-only",
            "--vfs-cache-mode=full", f"--cache-dir={cache}", "--vfs-fast-fingerprint",
            "--no-checksum", "--dir-cache-time=1h", "--attr-timeout=1h"]


def _s3fs(route: Route, loose: Dataset, cache: Path, root: Path) -> list[str | Path]:
    options = [f"url={route.endpoint}", "use_path_request_style", "ro", f"use_cache={cache}",
               "kernel_cache", "entry_timeout=3600", "attr_timeout=3600", "enable_noobj_cache",
               "logfile=/dev/null"]
    return ["s3fs", f"{BUCKET}:/{loose.layout.label}", root, "-f", "-o", ",".join(options)]
