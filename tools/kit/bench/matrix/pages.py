"""Puts the tables into the manual, each between the comments that name it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kit.bench.matrix import tables
from kit.bench.matrix.results import Results
from kit.command import Failure

SPEED = "docs/reference/speed.md"
CHART = "docs/reference/speed.svg"


def _headline(results: Results) -> str:
    return f"{tables.headline(results)}\n\n![The rate of every contender in every cell]({CHART})"


BLOCKS: list[tuple[str, str, Callable[[Results], str]]] = [
    ("README.md", "headline", _headline), (SPEED, "rates", tables.compact),
    (SPEED, "goals", tables.goals), (SPEED, "cells", tables.goal_cells),
    (SPEED, "matrix", tables.full),
    *((SPEED, name, partial(tables.other_figures, name)) for name in tables.FIGURE_TABLES),
]


def rewrite(checkout: Path, results: Results) -> None:
    for name, block, table in BLOCKS:
        page = checkout / name
        opening, closing = f"<!-- tools/bench: {block} -->", "<!-- end -->"
        before, _, rest = page.read_text().partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            raise Failure(f"{page}: lacks {opening} or the {closing} after it")
        unpadded = re.sub("-{4,}", "---", re.sub(" {2,}", " ", table(results) or "Not measured."))
        page.write_text(f"{before}{opening}\n\n{unpadded}\n\n{closing}{after}")
