"""What four nodes that share their caches take from a replicated store.

The cluster is that of tools/cluster. Every node reads all 20,000 samples of 10 KiB in its own
shuffle, and every byte is checked. Each turn has new nodes with empty caches. A proxy counts what
the store serves, and a hit is a byte that was read and that the store did not serve.
"""

from kit.bench.figure import AtLeast, AtMost, Figure
from kit.bench.workbench import MIB, Workbench
from kit.cluster import nodes
from kit.cluster.epoch import Outcome, run_epoch
from kit.command import Failure

CACHE_SHARE = 0.3


def measure(bench: Workbench) -> list[Figure]:
    shards = bench.shards(nodes.SAMPLE_SIZE, nodes.SAMPLES, nodes.SHARD_SAMPLES)

    def flawless_epoch(cluster: nodes.Cluster) -> Outcome:
        outcome = run_epoch(cluster, bench.shuffler)
        if outcome.failed_batches or outcome.wrong_samples:
            raise Failure(f"{shards.layout.label}: failed batches or wrong bytes")
        return outcome

    def served_mib() -> float:
        before = store.route.counts()
        with nodes.cluster_over(store, None) as cluster:
            flawless_epoch(cluster)
        return (store.route.counts() - before).size / MIB

    def second_epoch_hits() -> float:
        with nodes.cluster_over(store, CACHE_SHARE) as cluster:
            flawless_epoch(cluster)
            return flawless_epoch(cluster).hit_percent

    with nodes.store_of(bench.programs, shards, bench.scratch) as store:
        served, hits = bench.interleave(served_mib, second_epoch_hits, warm_up=False)
    return [
        Figure("from the store as 4 nodes read it all vs the shards' size", "MiB", served,
               [shards.size / MIB] * bench.rounds, AtMost(1.25)),
        Figure(f"hits in the second epoch, 4 caches of {CACHE_SHARE:.0%}", "%", hits,
               target=AtLeast(80)),
    ]
