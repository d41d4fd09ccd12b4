"""64 readers check every byte of batches and files on two mounts, while readers are killed, the
store stalls and restarts, peers die and return, caches are damaged, their disk fills, and the
dataset is changed and refreshed. The exit status is 1 after a wrong byte, a failed read, a hang, a
crash, or growth of a mount's memory or descriptors. It needs root, to mount a small disk."""

import argparse
import math
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from kit import programs
from kit.command import Failure, progress, run_main
from kit.soak import growth
from kit.soak.faults import MIB, Fault, Striker, all_faults
from kit.soak.rig import Rig, rig_of
from kit.table import markdown, number

WATCH_SECONDS = 0.25
PROGRESS_SECONDS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32),
                        help="for the readers' and the faults' choices (default: a new one)")
    programs.add_option(parser)
    arguments = parser.parse_args()
    if not 0.5 <= arguments.minutes < math.inf:
        parser.error("--minutes must be at least 0.5, for every fault to have its turn")
    return arguments


def watch(rig: Rig, strikers: Sequence["Future[None]"]) -> None:
    time.sleep(WATCH_SECONDS)
    for node in rig.nodes:  # First, since a crash fails everything else too.
        node.check()
    rig.crowd.check()
    for striker in strikers:
        if striker.done():
            striker.result()


def measure(rig: Rig, strikers: Sequence["Future[None]"], seconds: float) -> list[growth.Series]:
    measured = [growth.series_for(mount.name, seconds) for mount in rig.mounts]
    start = reported = time.monotonic()
    while (now := time.monotonic()) < start + seconds:
        watch(rig, strikers)
        for mount, own in zip(rig.mounts, measured):
            for series, value in zip(own, mount.usage()):
                series.values.append(value)
        if now > reported + PROGRESS_SECONDS:
            reported = now
            held = (", ".join(f"{series.values[-1]:.0f}" for series in own) for own in measured)
            progress(f"{now - start:.0f} s: {rig.crowd.total('size') // MIB:,} MiB checked; "
                     f"each mount's MiB, descriptors and files: {'; '.join(held)}")
    return [series for own in measured for series in own]


def soak(rig: Rig, faults: Sequence[Fault], seconds: float, seed: int) -> list[growth.Series]:
    ending = threading.Event()
    rig.crowd.start()
    with ThreadPoolExecutor(len(faults)) as pool:
        try:
            strikers = [pool.submit(fault.repeat, Striker(rig, random.Random(seed + turn), ending))
                        for turn, fault in enumerate(faults, 1)]
            measured = measure(rig, strikers, seconds)
        finally:
            ending.set()
            rig.board.is_ending = True
    while not rig.crowd.has_ended():
        watch(rig, strikers)
    watch(rig, strikers)
    for node in rig.nodes:
        node.finish()
    return measured


def conclude(rig: Rig, faults: Sequence[Fault], measured: Sequence[growth.Series]) -> None:
    needed = {"batches": rig.crowd.total("batches"), "files": rig.crowd.total("files"),
              **{fault.label: fault.count for fault in faults}}
    counts = {"MiB checked": rig.crowd.total("size") // MIB, **needed,
              "ESTALE between a change and its refresh": rig.crowd.total("stale"),
              "seconds of the longest read": max(tally.longest for tally in rig.board.readers)}
    print(markdown(["", "count"], [[label, number(count)] for label, count in counts.items()]))
    print()
    print(markdown(growth.HEADER, [series.row() for series in measured]))
    if grown := [series.label for series in measured if series.has_grown]:
        raise Failure(f"growth: {'; '.join(grown)}")
    if missing := [label for label, count in needed.items() if count == 0]:
        raise Failure(f"the run proves too little, with no {', '.join(missing)}")
    print("\nNo wrong byte, failed read, hang, crash or growth.")


def main() -> None:
    arguments = parse_arguments()
    built = programs.prepare(arguments.batchfs, "servers")
    faults = all_faults()
    progress(f"starting the store and the nodes; --seed {arguments.seed}")
    with rig_of(built, arguments.seed) as rig:
        conclude(rig, faults, soak(rig, faults, 60 * arguments.minutes, arguments.seed))


if __name__ == "__main__":
    run_main("soak", main)
