"""A run's costs as two tables: one of its steps, and one of the figures that have targets."""

from collections.abc import Mapping

from kit.bench.figure import AtMost, Figure
from kit.bench.figure import render as render_figures
from kit.bench.synthetic import Layout
from kit.scale.steps import RANKS, Costs
from kit.table import markdown, number

MB = 1e6
COLUMNS = {
    "samples": ("samples", 1),
    "seconds": ("seconds", 1),
    "processor seconds": ("processor_seconds", 1),
    "peak RssAnon, MiB": ("memory_mib", 1),
    "requests": ("requests", 1),
    "shards read, MB": ("shard_bytes", MB),
    "index read, MB": ("index_bytes", MB),
    "index written, MB": ("written_bytes", MB),
}


def render(costs: Mapping[str, Costs], layout: Layout) -> str:
    shares = [own for name, own in costs.items() if name.startswith("share")]
    steps = {f"{len(shares)} shares": _together(shares),
             **{name: own for name, own in costs.items() if not name.startswith("share")}}
    rows = [[name, *(number(own[key] / unit) for key, unit in COLUMNS.values())]
            for name, own in steps.items()]
    index = costs["join"]["written_bytes"]
    first = costs["first sample"]
    figures = [
        Figure("published for a sample", "bytes", [index / layout.count]),
        Figure("fetched until the first sample is read", "MB",
               [(first["index_bytes"] + first["shard_bytes"]) / MB], target=AtMost(4)),
        Figure(f"index fetched by one rank of {RANKS} vs its share", "MB",
               [costs["epoch"]["index_bytes"] / MB], [index / RANKS / MB], AtMost(4)),
    ]
    return f"{markdown(['step', *COLUMNS], rows)}\n\n{render_figures(figures)}"


def _together(shares: list[Costs]) -> Costs:
    sums = {key: sum(share[key] for share in shares) for key in shares[0]}
    return {**sums, "memory_mib": max(share["memory_mib"] for share in shares)}
