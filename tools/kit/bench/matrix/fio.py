"""fio's reads of a dataset's shards: the limits for cold data."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from kit.bench.disk import disk_bytes, touch_memory
from kit.bench.matrix.driver import Workload
from kit.bench.matrix.results import Turn
from kit.bench.synthetic import member_size
from kit.bench.workbench import MIB, Dataset
from kit.programs import Missing
from kit.reader import BATCH_SAMPLES

SHORTEST_SECONDS = 0.25  # In less, a busy disk may finish no read.
SEQUENTIAL_DEPTH = 16


def random_reads(shards: Dataset, direct: bool, workload: Workload) -> Turn:
    """Reads of a sample's size, as deep as a batch."""
    seconds = max(workload.seconds, SHORTEST_SECONDS)
    options = ["--rw=randread", f"--bs={shards.layout.size}", f"--iodepth={BATCH_SAMPLES}",
               "--iodepth_batch_submit=16", f"--iodepth_batch_complete_max={BATCH_SAMPLES}",
               "--randrepeat=0", f"--runtime={round(seconds * 1000)}ms"]
    if direct:
        # Nothing is cached, so it can go round again, and first fault its buffers in untimed.
        options += ["--direct=1", "--time_based", f"--ramp_time={round(seconds * 500)}ms"]
    else:
        options += [f"--number_ios={len(workload.ids) // workload.clients}"]
    return _run(shards, workload, options)


def sequential_reads(shards: Dataset, direct: bool, workload: Workload) -> Turn:
    """Every shard from start to end. The turn counts the samples that those bytes hold."""
    stride = member_size(shards.layout.size)
    shard_size = shards.layout.per_shard * stride
    block = min(MIB, 1 << shard_size.bit_length() - 1)
    turn = _run(shards, workload, ["--rw=read", f"--bs={block}", f"--iodepth={SEQUENTIAL_DEPTH}",
                                   "--file_service_type=sequential", f"--direct={direct:d}"])
    return replace(turn, samples=turn.samples * block // stride)


def _run(shards: Dataset, workload: Workload, options: Sequence[str]) -> Turn:
    """Each client has shards of its own, so that none reads what another has cached."""
    command = ["fio", "--output-format=json", "--readonly", "--ioengine=io_uring", "--invalidate=0",
               "--gtod_reduce=1", "--disk_util=0", "--group_reporting", *options]
    for first in range(workload.clients):
        names = ":".join(path.name for path in shards.files()[first::workload.clients])
        command += [f"--name=client-{first}", f"--filename={names}"]
    touch_memory(workload.memory)
    before = disk_bytes()
    done = subprocess.run(command, cwd=shards.folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise Missing(f"fio failed: {(done.stderr or done.stdout).strip().splitlines()[0]}")
    [group] = json.loads(done.stdout[done.stdout.index("{"):])["jobs"]
    if group["read"]["total_ios"] == 0:
        raise Missing("fio finished no read in its turn")
    cpu_seconds = (group["usr_cpu"] + group["sys_cpu"]) / 100 * group["job_runtime"] / 1000
    return Turn(group["read"]["total_ios"], max(group["read"]["runtime"], 1) / 1000, cpu_seconds,
                disk_bytes() - before, [])
