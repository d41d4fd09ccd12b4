"""fio's random reads of a dataset's shards, as deep as a batch: the limit for cold data."""

import json
import subprocess

from kit.bench.disk import disk_bytes
from kit.bench.matrix.results import Turn
from kit.bench.workbench import Dataset
from kit.programs import Missing
from kit.reader import BATCH_SAMPLES

SHORTEST_SECONDS = 0.3  # In less, a busy disk may finish no read.


def random_reads(shards: Dataset, reads: int, clients: int, seconds: float, direct: bool) -> Turn:
    """Each client has shards of its own, so that none reads what another has cached."""
    seconds = max(seconds, SHORTEST_SECONDS)
    command = ["fio", "--output-format=json", "--readonly", "--rw=randread", "--ioengine=io_uring",
               f"--bs={shards.layout.size}", f"--iodepth={BATCH_SAMPLES}", "--invalidate=0",
               "--iodepth_batch_submit=16", f"--iodepth_batch_complete_max={BATCH_SAMPLES}",
               "--randrepeat=0", "--gtod_reduce=1", "--disk_util=0", "--group_reporting",
               f"--runtime={round(seconds * 1000)}ms"]
    if direct:
        # Nothing is cached, so it can go round again, and first fault its buffers in untimed.
        command += ["--direct=1", "--time_based", f"--ramp_time={round(seconds * 500)}ms"]
    else:
        command += [f"--number_ios={reads // clients}"]
    for first in range(clients):
        names = ":".join(path.name for path in shards.files()[first::clients])
        command += [f"--name=client-{first}", f"--filename={names}"]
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
