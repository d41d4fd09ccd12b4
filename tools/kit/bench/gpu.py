"""Batches into GPU memory, against a bare pinned copy, per-sample transfers and cuFile.

PinnedLoader reads warm shuffled batches, and each goes to the GPU in one asynchronous transfer. The
bare copy sends one pinned buffer of a batch's size as often, and reads nothing. Per-sample
transfers take each batch from `fs.get`, and send each sample by itself. cuFile reads each 1 MiB
sample from its shard straight into GPU memory, with O_DIRECT, so from the disk. Both ends of every
sample are brought back and checked, and each run is timed until they are back.

PYTHON names an interpreter whose PyTorch has CUDA; the default is python3. With no GPU the section
is skipped. BENCH_DEVICE=cpu runs the same code with copies in memory and with pread for cuFile,
which tries the section and says nothing about a GPU.
"""

import json
import os
import subprocess
from functools import partial
from typing import IO

from kit.bench.figure import RATE, AtLeast, Figure
from kit.bench.workbench import MIB, Dataset, Workbench
from kit.command import Failure, progress
from kit.programs import REPOSITORY

IMAGE_SIZE = 115_000
LIBRARY = "src/client/libbatchfs.so.0"
PROBE = "import sys, torch; sys.exit(sys.argv[1] != 'cpu' and not torch.cuda.is_available())"


def measure(bench: Workbench) -> list[Figure]:
    python, device = os.environ.get("PYTHON", "python3"), os.environ.get("BENCH_DEVICE", "cuda")
    if subprocess.run([python, "-c", PROBE, device], stderr=subprocess.DEVNULL).returncode != 0:
        progress(f"gpu: skipped, since {python} has no PyTorch that finds a GPU; PYTHON names "
                 "another interpreter")
        return []
    where = "into GPU memory" if device != "cpu" else "with no GPU, into other memory"
    return [*_compare(bench, python, device, bench.shards(IMAGE_SIZE, 20_000), f"115 KB {where}"),
            *_compare(bench, python, device, bench.shards(MIB, 2_000, 250), f"1 MiB {where}")]


def _compare(bench: Workbench, python: str, device: str, dataset: Dataset,
             title: str) -> list[Figure]:
    layout = dataset.layout
    environment = {**os.environ, "PYTHONPATH": f"{REPOSITORY / 'python'}:{REPOSITORY / 'tools'}",
                   "BATCHFS_LIBRARY": str(bench.programs.batchfs.parent / LIBRARY)}
    ids = range(layout.count)
    with bench.mount(dataset) as mount, subprocess.Popen(
            [python, "-m", "kit.bench.gpu_client"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            text=True, env=environment) as client:
        assert client.stdin and client.stdout
        ask = partial(_ask, client.stdin, client.stdout)
        ask({"root": str(mount.root), "folder": str(dataset.folder), "size": layout.size,
             "device": device, "paths": list(map(os.fsdecode, layout.paths(ids))),
             "places": list(map(os.fsdecode, layout.places(ids)))})
        baselines = {"bare": "a bare pinned copy", "samples": "per-sample transfers"}
        if layout.size >= MIB:
            if refusal := ask("try_cufile"):
                progress(f"gpu: cuFile is left out: {refusal}")
            else:
                baselines["cufile"] = "cuFile" if device != "cpu" else "pread in cuFile's place"
        ours, *theirs = bench.interleave(
            *(partial(lambda way: float(ask(way)), way) for way in ["batches", *baselines]))
    return [Figure(f"{title} vs {name}", RATE, ours, rates,
                   AtLeast(0.8) if way == "bare" and device != "cpu" else None)
            for (way, name), rates in zip(baselines.items(), theirs)]


def _ask(questions: IO[str], answers: IO[str], question: object) -> str:
    print(json.dumps(question), file=questions, flush=True)
    answer = answers.readline()
    if not answer:
        raise Failure("gpu: the client has failed; see above")
    return answer.strip()
