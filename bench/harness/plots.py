"""Draws latency and bandwidth by size, and tail latency by loss rate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from harness.results import Results, Table, format_size

PLACES = ("local", "fabric", "network")
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "weft", "font.size": 9}

# Each file's panels, row by row.
PLOTS = {
    "latency": [[f"sweep-{place}-latency-hot" for place in PLACES]],
    "bandwidth": [
        [f"sweep-{place}-bandwidth-{buffers}" for place in PLACES] for buffers in ("hot", "fresh")
    ],
    "loss": [["loss-tail"]],
}


def draw_panel(axes: Any, table: Table, colours: dict[str, str]) -> None:
    for name in dict.fromkeys(name for row in table.rows for name in row.rounds):
        rows = [row for row in table.rows if name in row.rounds]
        colour = colours.setdefault(name, f"C{len(colours)}")
        width = 2.2 if name == "weft" else 1.1
        xs, ys = [row.x for row in rows], [row.median(name) for row in rows]
        axes.plot(xs, ys, label=name, color=colour, linewidth=width)
    places = [row.x or 0 for row in table.rows]
    if table.name.startswith("sweep-"):
        ticks = places[:: max(1, len(places) // 4)]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [format_size(int(size)) for size in ticks])
    else:
        axes.set_xscale("symlog", linthresh=0.1, linscale=0.5)
        axes.set_xticks(places, [f"{percent:g}%" for percent in places])
        axes.set_xlim(left=0)
    if table.rows[0].lower_is_better:
        axes.set_yscale("log")
    axes.set_title(table.title, fontsize=9)
    axes.set_ylabel(table.rows[0].unit)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def draw(panels: Sequence[Sequence[Table]], file: Path) -> None:
    columns = max(map(len, panels))
    figure = Figure(figsize=(1.5 + 3.4 * columns, 3.2 * len(panels)), layout="constrained")
    colours: dict[str, str] = {}
    for line, tables in enumerate(panels):
        for column, table in enumerate(tables):
            axes = figure.add_subplot(len(panels), columns, line * columns + column + 1)
            draw_panel(axes, table, colours)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def draw_all(results: Results, folder: Path) -> None:
    """Draws those that the results have figures for."""
    matplotlib.rcParams.update(STYLE)
    for name, layout in PLOTS.items():
        panels = [[results.tables[key] for key in line if key in results.tables] for line in layout]
        if any(panels):
            folder.mkdir(parents=True, exist_ok=True)
            draw([line for line in panels if line], folder / f"{name}.svg")
