"""Finds circles of includes in src/: among units, and among the folders of one folder.

A unit is a header with its sources. A source without a header of its name belongs to the header
that it includes first, if that lies beside it.
"""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from sources import ROOT, includes

SRC = ROOT / "src"

Graph = dict[Path, set[Path]]


def unit_of(file: Path) -> Path:
    header = file.with_suffix(".hpp")
    if not header.exists():
        first = next((included for _, included in includes(file)), header)
        header = first if first.parent == file.parent else header
    return header.with_suffix("")


def siblings_above(left: Path, right: Path) -> tuple[Path, Path]:
    """The two entries of the deepest folder that holds both units, each holding or being one."""
    folder = next(parent for parent in left.parents if right.is_relative_to(parent))
    return folder / left.relative_to(folder).parts[0], folder / right.relative_to(folder).parts[0]


def circles_in(graph: Graph) -> Iterator[list[Path]]:
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield circle
            graph[circle[0]].discard(circle[1])


def violations(files: Iterable[Path]) -> Iterator[str]:
    graph: Graph = defaultdict(set)
    for file in files:
        if not file.is_relative_to(SRC):
            continue
        for _, header in includes(file):
            if header.is_relative_to(SRC) and unit_of(header) != unit_of(file):
                user, used = siblings_above(unit_of(file), unit_of(header))
                graph[user].add(used)
    for circle in circles_in(graph):
        yield "a circle of includes: " + " -> ".join(str(each.relative_to(SRC)) for each in circle)
