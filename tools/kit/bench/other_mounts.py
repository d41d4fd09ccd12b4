"""The other FUSE file systems, each with every cache that it has."""

import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from kit.bench.store import CONNECTIONS
from kit.bench.workbench import Dataset
from kit.command import generate_once, temporary_folder
from kit.mount import Mount, mounted_by
from kit.programs import from_conda
from kit.rclone import rclone, remote_of
from kit.route import BUCKET, Route

KERNEL_CACHES = "kernel_cache,entry_timeout=3600,attr_timeout=3600"

StoreMounter = Callable[[Route, Dataset, Path], AbstractContextManager[Mount]]


def squashed(loose: Dataset) -> Path:
    """An image with no compression and no fragments, so that nothing extra is read."""
    def squash(folder: Path) -> None:
        subprocess.run(["mksquashfs", loose.folder, folder / "image", "-noI", "-noD", "-noF",
                        "-no-xattrs", "-no-fragments", "-no-duplicates"],
                       stdout=subprocess.DEVNULL, check=True)

    return generate_once(loose.folder.with_name(f"{loose.folder.name}-squashfs"), squash) / "image"


def squashfuse(image: Path) -> AbstractContextManager[Mount]:
    return mounted_by(lambda root: ["squashfuse_ll", "-f", image, root], image)


def ratarmount(tar: Path) -> AbstractContextManager[Mount]:
    program = from_conda("ratarmount", "ratarmount")

    def mounted_with(folder: Path) -> AbstractContextManager[Mount]:
        return mounted_by(lambda root: [program, "-f", "-d", "0", "-o", KERNEL_CACHES,
                                        "--index-file", folder / "index.sqlite", tar, root], tar)

    def index(folder: Path) -> None:
        with mounted_with(folder):
            pass

    return mounted_with(generate_once(tar.parent.with_name(f"{tar.parent.name}-ratarmount"), index))


def rclone_mount(route: Route, dataset: Dataset, scratch: Path) -> AbstractContextManager[Mount]:
    return _listed(route, dataset, scratch, lambda cache, root: [
        *rclone(route), "mount", remote_of(dataset.folder), root, "--read-only",
        "--vfs-cache-mode=full", f"--cache-dir={cache}", "--vfs-fast-fingerprint", "--no-checksum",
        "--dir-cache-time=1h", "--attr-timeout=1h"])


def s3fs(route: Route, dataset: Dataset, scratch: Path) -> AbstractContextManager[Mount]:
    return _listed(route, dataset, scratch, lambda cache, root: [
        "s3fs", f"{BUCKET}:/{dataset.folder.name}", root, "-f", "-o",
        f"url={route.endpoint},use_path_request_style,ro,use_cache={cache},{KERNEL_CACHES},"
        "enable_noobj_cache,logfile=/dev/null"])


@contextmanager
def _listed(route: Route, dataset: Dataset, scratch: Path,
            command: Callable[[Path, Path], list[str | Path]]) -> Iterator[Mount]:
    """A mount with an empty cache, whose tree has been walked so that reads pay for no listing."""
    keys = {"AWSACCESSKEYID": route.s3.keys.access, "AWSSECRETACCESSKEY": route.s3.keys.secret}
    with temporary_folder(scratch) as cache, mounted_by(
        lambda root: command(cache, root), dataset.folder.name, route.environment | keys
    ) as mount:
        folders = [path.name for path in dataset.folder.iterdir() if path.is_dir()]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(os.listdir, (mount.root / name for name in [".", *folders])))
        yield mount
