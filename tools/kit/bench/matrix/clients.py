"""Runs client processes together, and meters them. samples.h says what they read and print."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from kit.bench.matrix.results import Turn
from kit.command import Failure
from kit.reader import listed, parse_report

Command = Callable[[str], Sequence[object]]  # Given the path of a client's list.


def run_together(command: Command, names: Sequence[bytes], clients: int, daemon: int | None = None,
                 environment: Mapping[str, str] | None = None) -> Turn:
    """Deal `names` out. The clock starts once every client is ready, and stops with the last."""
    with ExitStack() as stack:
        processes = [_start(stack, command, names[first::clients], environment or os.environ)
                     for first in range(clients)]
        for process in processes:
            _read_report(process)
        metered = [process.pid for process in processes] + ([daemon] if daemon else [])
        cpu, disk = _used(metered)
        start = b"%.9f\n" % time.monotonic()
        for process in processes:
            assert process.stdin
            os.write(process.stdin.fileno(), start)
        reports = [_read_report(process) for process in processes]
        cpu_after, disk_after = _used(metered)
    readings = list(map(parse_report, reports))
    return Turn(sum(reading.samples for reading in readings),
                max(reading.seconds for reading in readings), cpu_after - cpu, disk_after - disk,
                [round(each * 1e6) for reading in readings for each in reading.batch_seconds])


def _start(stack: ExitStack, command: Command, names: Sequence[bytes],
           environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    listing = stack.enter_context(listed(names))
    process = stack.enter_context(subprocess.Popen(
        list(map(str, command(listing))), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        env={**environment, "BENCH_TOGETHER": "1"}))
    stack.callback(process.kill)
    return process


def _read_report(process: "subprocess.Popen[bytes]") -> bytes:
    """What the client prints, up to an empty line."""
    assert process.stdout
    report = b""
    while report != b"\n" and not report.endswith(b"\n\n"):
        more = os.read(process.stdout.fileno(), 1 << 16)
        if not more:
            raise Failure(f"a client failed, with exit status {process.wait()}")
        report += more
    return report


def _used(pids: Sequence[int]) -> tuple[float, int]:
    """Processor seconds and bytes from the disk, with those of threads and finished children."""
    seconds, size = 0.0, 0
    for pid in pids:
        process_clock = ~pid << 3 | 2  # As clock_getcpuclockid(3) gives; /proc counts only ticks.
        status = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children_ticks = int(status[13]) + int(status[14])
        seconds += time.clock_gettime(process_clock) + children_ticks / os.sysconf("SC_CLK_TCK")
        size += int(Path(f"/proc/{pid}/io").read_text().partition("read_bytes:")[2].split()[0])
    return seconds, size
