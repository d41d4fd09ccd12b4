"""Long work shows progress on a terminal, and nowhere else."""

import contextlib
import os
import select
import signal
import time

import pytest

from support.data import KIB, samples, write_shard
from support.programs import TIMEOUT, started

ERASE_LINE = b"\r\033[K"


def slow_stderr(command, reading, writing):
    """What the command says when it is stopped for most of the time, so that any work is long."""
    said = b""
    with open(reading, "rb", buffering=0) as output, started(*command, stderr=writing) as process:
        os.close(writing)
        deadline = time.monotonic() + 2
        while process.poll() is None and time.monotonic() < deadline:
            process.send_signal(signal.SIGSTOP)
            spoke = select.select([output], [], [], 0.06)[0]
            process.send_signal(signal.SIGCONT)
            if spoke:
                break
            time.sleep(0.004)
        # A terminal whose other end is closed gives EIO in place of an end of file.
        with contextlib.suppress(OSError):
            while piece := output.read(KIB):
                said += piece
        assert process.wait(TIMEOUT) == 0, said
    return said


@pytest.fixture(params=["index", "pack", "verify"])
def command(request, mount, tmp_path, source, large_shard):
    os.link(large_shard, source / "large.tar")
    write_shard(source, "small.tar", samples("{}", 10, KIB))
    if request.param == "verify":
        mount.reindex(source, "--checksum")
    destination = [tmp_path / "out"] if request.param == "pack" else []
    return mount.command(request.param, source, "archives=dirs") + destination


def test_progress_shows_on_a_terminal_and_is_erased(command):
    *shown, left = slow_stderr(command, *os.openpty()).split(ERASE_LINE)
    assert any(line.startswith(b"batchfs: ") and b"\n" not in line for line in shown)
    assert left == b"" or left.endswith(b"\n")


@pytest.mark.parametrize("command", ["index"], indirect=True)
def test_pipe_gets_no_progress(command):
    assert slow_stderr(command, *os.pipe()) == b""
