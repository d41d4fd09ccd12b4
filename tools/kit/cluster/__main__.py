"""Start a replicated SeaweedFS and several batchfs nodes that share their caches, all on loopback.
Each node reads shuffled epochs, and every byte is checked. The exit status is 1 if a batch failed
or held a wrong byte."""

import argparse
import math
import random
from pathlib import Path

from kit import programs
from kit.bench.synthetic import Layout
from kit.bench.workbench import Dataset
from kit.cluster import nodes
from kit.cluster.epoch import Outcome, run_epoch
from kit.command import Failure, generate_once, progress, run_main, temporary_folder
from kit.table import markdown, number

HEADER = ["epoch", "nodes at its end", "samples/s", "slowest batch, s", "from the store / dataset",
          "hits, %", "failed batches", "wrong samples"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/cluster", description=__doc__)
    parser.add_argument("--nodes", type=int, default=nodes.NODES, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=nodes.SAMPLES,
                        help="of 10 KiB each (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--cache-share", type=float, metavar="FRACTION",
                        help="how much of the dataset each node's cache holds (default: all of it)")
    parser.add_argument("--kill-node", action="store_true",
                        help="send a node SIGKILL during the first epoch")
    parser.add_argument("--kill-store", action="store_true",
                        help="and then the fullest volume server; give --cache-share too, or the "
                             "nodes may have no more need of the store by then")
    programs.add_option(parser)
    arguments = parser.parse_args()
    if min(arguments.samples, arguments.epochs, arguments.nodes - arguments.kill_node) < 1:
        parser.error("--samples, --epochs and the nodes that stay alive must be above 0")
    if not 0 <= (arguments.cache_share or 0) < math.inf:
        parser.error("--cache-share must be 0 or more")
    return arguments


def generate(samples: int, scratch: Path) -> Dataset:
    layout = Layout(samples, nodes.SAMPLE_SIZE, nodes.SHARD_SAMPLES)
    return Dataset(layout, generate_once(scratch / layout.label, layout.generate))


def row(epoch: int, cluster: nodes.Cluster, outcome: Outcome) -> list[str]:
    dataset = cluster.store.dataset
    return [*map(number, (
        epoch, len(cluster.alive), outcome.size / dataset.layout.size / outcome.seconds,
        max(outcome.batch_seconds, default=0), outcome.store_size / dataset.size,
        outcome.hit_percent, outcome.failed_batches, outcome.wrong_samples))]


def exercise(cluster: nodes.Cluster, arguments: argparse.Namespace) -> None:
    faults = ([cluster.kill_node] * arguments.kill_node
              + [cluster.store.seaweed.fullest().kill] * arguments.kill_store)
    shuffler = random.Random(0)
    rows, flaws = [], 0
    for epoch in range(1, arguments.epochs + 1):
        progress(f"epoch {epoch}")
        outcome = run_epoch(cluster, shuffler, faults if epoch == 1 else [])
        rows.append(row(epoch, cluster, outcome))
        flaws += outcome.failed_batches + outcome.wrong_samples
    print(markdown(HEADER, rows))
    if flaws:
        raise Failure("a batch failed or held wrong bytes")
    print("\nNo batch failed, and every byte was right.")


def main() -> None:
    arguments = parse_arguments()
    built = programs.prepare(arguments.batchfs, "servers")
    with temporary_folder() as scratch:
        dataset = generate(arguments.samples, scratch)
        progress("starting the store and the nodes")
        with (nodes.store_of(built, dataset, scratch) as store,
              nodes.cluster_over(store, arguments.cache_share, arguments.nodes) as cluster):
            exercise(cluster, arguments)


if __name__ == "__main__":
    run_main("cluster", main)
