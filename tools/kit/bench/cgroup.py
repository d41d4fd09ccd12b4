"""A memory cgroup beneath this process's own, which bounds the page cache too."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kit.programs import Missing

EMPTYING_SECONDS = 10


@contextmanager
def memory_limit(size: int) -> Iterator[list[str]]:
    """Words that go in front of a command line, to run it in a new group with that limit."""
    own, limit_name = _own_group()
    group = own / f"batchfs-bench-{os.getpid()}"
    with ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(_remove, group)
            with (group / limit_name).open("r+") as limit:
                limit.write(str(size))
        except OSError as error:
            raise Missing(f"no cgroup with a memory limit can be made beneath {own}: "
                          f"{error.strerror}") from error
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]


def _own_group() -> tuple[Path, str]:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {line.split(":")[1]: line.split(":", 2)[2] for line in lines}
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups[""]), "memory.max"


def _remove(group: Path) -> None:
    # The children of a client outlive it by a moment.
    deadline = time.monotonic() + EMPTYING_SECONDS
    while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
        time.sleep(0.01)
    group.rmdir()
