"""The results as a chart: a panel for each state and size, with a row for each contender."""

from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]
from matplotlib.lines import Line2D  # type: ignore[import]
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter  # type: ignore[import]

from kit.bench.matrix.goals import beats_batchfs
from kit.bench.matrix.grid import (CLIENTS, CONTENDERS, MAIN_STATES, SIZES, STATES, Cell, Role,
                                   clients_label, size_label)
from kit.bench.matrix.results import Results

MARKERS = dict(zip(CLIENTS, ["o", "s", "^"]))
BLUE, ORANGE, GREY, BLACK = "#0b62c4", "#d95f02", "#8a8a8a", "#000000"
KEY = {"batchfs": BLUE, "a rival": GREY, "a rival that beats batchfs": ORANGE, "a limit": BLACK}


def draw(results: Results, path: Path) -> None:
    names = {state: [name for name in CONTENDERS
                     if any(cell.state == state for cell, each in results.series if each == name)]
             for state in MAIN_STATES}
    heights = [len(names[state]) + 1 for state in MAIN_STATES]
    # Text stays text, and the same results give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "batchfs", "font.size": 9}):
        figure = Figure(figsize=(11, 2.2 + 0.21 * sum(heights)), layout="constrained")
        rows = figure.subplots(len(MAIN_STATES), len(SIZES), sharey="row",
                               height_ratios=heights)
        for state, panels in zip(MAIN_STATES, rows):
            for size, panel in zip(SIZES.values(), panels):
                _panel(panel, results, state, size, names[state])
        figure.supxlabel("samples a second, on log scales", fontsize=9)
        figure.get_layout_engine().set(rect=(0, 0, 1, 0.96))
        figure.legend(handles=_legend(), loc="upper center", ncols=7, frameon=False)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _panel(panel: Any, results: Results, state: str, size: int, names: list[str]) -> None:
    for row, name in enumerate(names):
        for position, clients in enumerate(CLIENTS):
            cell = Cell(state, size, clients)
            if (cell, name) in results.series:
                panel.plot(results.rate(cell, name), row + (position - 1) * 0.22, MARKERS[clients],
                           color=_colour(results, cell, name), markersize=4, clip_on=False)
        if row % 2 == 0:
            panel.axhspan(row - 0.5, row + 0.5, color="#f1f1f1", linewidth=0, zorder=0)
    panel.set_title(f"{state}, {size_label(size)}", fontsize=10, fontweight="bold")
    panel.set_yticks(range(len(names)), [CONTENDERS[name].label for name in names])
    panel.set_ylim(max(len(names), 1) - 0.5, -0.5)
    panel.set_xscale("log")
    low, high = panel.get_xlim()
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 60 else (1,)))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.grid(axis="x", color="#d0d0d0", linewidth=0.5)
    panel.tick_params(axis="y", length=0)
    if size not in STATES[state].sizes:
        panel.xaxis.set_visible(False)
        panel.set_title("")
    panel.spines[["top", "right", "left"]].set_visible(False)


def _colour(results: Results, cell: Cell, name: str) -> str:
    role = CONTENDERS[name].role
    if role in (Role.BATCH, Role.OWN):
        return BLUE
    if role == Role.LIMIT:
        return BLACK
    return ORANGE if beats_batchfs(results, cell, name) else GREY


def _legend() -> list[Any]:
    colours = [Line2D([], [], color=colour, linewidth=5, label=text)
               for text, colour in KEY.items()]
    return colours + [Line2D([], [], color=GREY, marker=marker, linestyle="",
                             label=clients_label(clients)) for clients, marker in MARKERS.items()]
