"""Mounts a source for the length of a `with` block."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kit.command import Failure

EXIT_SECONDS = 10


@dataclass(frozen=True)
class Mount:
    root: Path
    pid: int
    startup_seconds: float

    def control(self, name: str) -> Path:
        return self.root / ".batchfs" / name


@contextmanager
def mounted(batchfs: Path, source: str | Path, index: Path, *options: str) -> Iterator[Mount]:
    with ExitStack() as stack:
        # Outside every folder that is removed recursively, in case the unmount fails.
        root = Path(tempfile.mkdtemp(prefix="batchfs-mount-"))
        stack.callback(root.rmdir)
        option_list = ",".join([f"index={index}", *options])
        start = time.perf_counter()
        # Its own process group keeps Ctrl-C from the daemon, so that the unmount is orderly.
        daemon = subprocess.Popen([batchfs, "mount", source, root, "-f", "-o", option_list],
                                  stdin=subprocess.DEVNULL, start_new_session=True)
        stack.callback(_stop, daemon, root)
        while not os.path.exists(root / ".batchfs" / "ctl"):
            if daemon.poll() is not None:
                raise Failure(f"{source}: could not be mounted")
            time.sleep(0.001)
        yield Mount(root, daemon.pid, time.perf_counter() - start)


def _stop(daemon: "subprocess.Popen[bytes]", root: Path) -> None:
    if not _unmount(root):
        daemon.terminate()  # It is still indexing, or gone.
    try:
        daemon.wait(EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        daemon.kill()
        daemon.wait()
    _unmount(root)  # It may have mounted just before the signal.


def _unmount(root: Path) -> bool:
    return subprocess.run(["fusermount3", "-uz", root], stderr=subprocess.DEVNULL).returncode == 0
