"""A first epoch on four nodes, during which a node and then a store process are killed.

The cluster is that of `peers`, with caches of 30%, so that the store is needed to the end. A node
gets SIGKILL after a third of the epoch, and its own reader stops there. The fullest volume server
gets it after two thirds, and is started again for the next round. Failures are totals over all
rounds.
"""

from kit.bench.figure import AtMost, Figure
from kit.bench.peers import CACHE_SHARE
from kit.bench.workbench import MIB, Workbench
from kit.cluster import nodes
from kit.cluster.epoch import Outcome, run_epoch


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(nodes.SAMPLE_SIZE, nodes.SAMPLES, nodes.SHARD_SAMPLES)

    def epoch() -> Outcome:
        victim = store.seaweed.fullest()
        with nodes.cluster_over(store, CACHE_SHARE) as cluster:
            outcome = run_epoch(cluster, bench.shuffler, [cluster.kill_node, victim.kill])
        victim.start()
        return outcome

    with nodes.store_of(bench.programs, shards, bench.scratch) as store:
        [rounds] = bench.interleave(epoch, warm_up=False)
    batches = sum(len(outcome.batch_seconds) + outcome.failed_batches for outcome in rounds)
    title = "a node and a store process killed"
    return [
        Figure(f"{title}: failed, of {batches:,}", "batches",
               [sum(outcome.failed_batches for outcome in rounds)], target=AtMost(0)),
        Figure(f"{title}: wrong", "samples",
               [sum(outcome.wrong_samples for outcome in rounds)], target=AtMost(0)),
        Figure(f"{title}: the slowest batch", "s",
               [max(outcome.batch_seconds, default=0) for outcome in rounds]),
        Figure(f"{title}: from the store after that", "MiB",
               [outcome.store_size_after_faults / MIB for outcome in rounds]),
    ]
