"""Publish a very large dataset in shares, mount it with little memory, and print the costs.

The shards come from a server on loopback that generates them, so only the index takes any disk.
Samples have 16 bytes, which a tar stores in 1 KiB. Every sample that is read is checked."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from kit import programs
from kit.bench import machine
from kit.bench.synthetic import Layout
from kit.command import Failure, progress, run_main, temporary_folder
from kit.generator import generating
from kit.scale.report import render
from kit.scale.steps import SAMPLE_SIZE, Costs, Run


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/scale", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shards", type=int, default=10_000, help="(default: 10,000)")
    parser.add_argument("--per-shard", type=int, default=10_000, metavar="SAMPLES",
                        help="(default: 10,000)")
    parser.add_argument("--shares", type=int, default=20,
                        help="of the scan, which run one after another (default: 20)")
    parser.add_argument("--memory", type=int, default=1024, metavar="MIB",
                        help="the daemon's cgroup limit, or 0 for none (default: 1,024)")
    parser.add_argument("--dir", type=Path,
                        help="keep the run here, and go on with one that was stopped")
    parser.add_argument("--seconds", type=float,
                        help="with --dir, start no further step after this long")
    programs.add_option(parser)
    arguments = parser.parse_args()
    if min(arguments.shards, arguments.per_shard, arguments.shares) < 1 or arguments.memory < 0:
        parser.error("counts must be above 0")
    if arguments.seconds is not None and not arguments.dir:
        parser.error("--seconds needs --dir")
    return arguments


def list_steps(run: Run, shares: int) -> dict[str, Callable[[], Costs]]:
    steps: dict[str, Callable[[], Costs]] = {
        f"share {number}": partial(run.publish, "--part", f"{number}/{shares}")
        for number in range(shares)}
    return {**steps, "join": run.join, "first sample": run.first_sample, "epoch": run.epoch,
            "batches": run.batches, "one more shard": run.add_shard}


def main() -> None:
    arguments = parse_arguments()
    built = programs.prepare(arguments.batchfs, "bench")
    layout = Layout(arguments.shards * arguments.per_shard, SAMPLE_SIZE, arguments.per_shard)
    settings = [arguments.shards, arguments.per_shard, arguments.shares, arguments.memory]
    start = time.monotonic()
    with ExitStack() as stack:
        folder = (arguments.dir or stack.enter_context(temporary_folder())).resolve()
        record = folder / "run.json"
        state = (json.loads(record.read_text()) if record.exists()
                 else {"settings": settings, "port": 0, "costs": {}})
        if state["settings"] != settings:
            raise Failure(f"{folder}: holds a run with other settings")
        store = stack.enter_context(generating(built, folder / "store", layout, port=state["port"]))
        state["port"] = store.port
        run = Run(store, layout, folder, arguments.memory)
        for name, step in list_steps(run, arguments.shares).items():
            if name in state["costs"]:
                continue
            progress(f"running: {name}")
            state["costs"][name] = step()
            record.with_suffix(".new").write_text(json.dumps(state, indent=1))
            record.with_suffix(".new").replace(record)
            if arguments.seconds is not None and time.monotonic() - start >= arguments.seconds:
                progress("stopped; run the same command to go on")
                return
        print(render(state["costs"], layout))
        limit = f"{arguments.memory:,} MiB" if arguments.memory else "none"
        print(f"\n{layout.count:,} samples in {layout.file_count:,} shards. "
              f"The daemon's memory limit: {limit}.\nMachine: {machine.describe(folder)}.")


if __name__ == "__main__":
    run_main("scale", main)
