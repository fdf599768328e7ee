"""Results as Markdown, padded so that they also read well on a terminal."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from harness.results import Results, Row, Table
from harness.speed import SWEEP_TARGET

BLOCK = re.compile(r"(<!-- bench: (\S+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def format_number(value: float) -> str:
    return f"{value:.3g}" if value < 999.5 else f"{value:,.0f}"


def format_result(row: Row) -> str:
    result = row.result
    text = format_number(result.median) + ("x" if row.best_other else "")
    if result.least != result.greatest:
        text += f" ({format_number(result.least)} to {format_number(result.greatest)})"
    return text


def format_target(row: Row) -> str:
    if row.target is None:
        return ""
    bound = f"{'≤' if row.lower_is_better else '≥'} {row.target:g}{'x' if row.best_other else ''}"
    return f"{bound}, {'met' if row.met else '**missed**'}"


def lay_out(cells: Sequence[Sequence[str]]) -> list[str]:
    """Leaves out the columns that have only a heading."""
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    ruled = [[column[0], "-" * len(column[0]), *column[1:]] for column in padded]
    return [f"| {' | '.join(line)} |" for line in zip(*ruled, strict=True)]


def format_table(table: Table, with_targets: bool = True) -> str:
    compared = [row for row in table.rows if row.best_other]
    names = list(dict.fromkeys(name for row in compared for name in row.rounds))
    heading = "measured"
    if names:
        heading = f"{names[0]} ÷ {names[1] if len(names) == 2 else 'best peer'}"
    cells = [[table.title, *names, heading, "target"]]
    for row in table.rows:
        medians = [format_number(row.median(name)) if name in row.rounds else "" for name in names]
        label = ", ".join(filter(None, [row.label, row.unit]))
        target = format_target(row) if with_targets else ""
        cells.append([label, *medians, format_result(row), target])
    return "\n".join([*lay_out(cells), *(f"\n{note}" for note in table.notes)]) + "\n"


def format_slow_sizes(rows: Sequence[Row]) -> str:
    runs = [list(run) for met, run in itertools.groupby(rows, lambda row: row.met) if not met]
    ends = (dict.fromkeys([run[0].label, run[-1].label]) for run in runs)
    return ", ".join(" to ".join(labels) for labels in ends) or "none"


def summarize_sweeps(results: Results) -> str:
    """The worst size of each sweep, and all at which Weft is clearly slower."""
    cells = [["sweep", "worst size", "weft ÷ best peer", f"sizes below {SWEEP_TARGET}x its speed"]]
    for table in results.tables.values():
        rows = [row for row in table.rows if row.best_other]
        if table.name.startswith("sweep-") and rows:
            pick = max if rows[0].lower_is_better else min
            worst = pick(rows, key=lambda row: row.result.median)
            cells.append([table.title, worst.label, format_result(worst), format_slow_sizes(rows)])
    return "".join(f"{line}\n" for line in lay_out(cells))


def format_blocks(results: Results, with_targets: bool = True) -> dict[str, str]:
    blocks = {"machine": "".join(f"- {key}: {text}\n" for key, text in results.machine.items())}
    blocks |= {name: format_table(table, with_targets) for name, table in results.tables.items()}
    if summary := summarize_sweeps(results):
        blocks["sweeps"] = summary
    return blocks


def update_page(page: Path, results: Results) -> list[str]:
    """Refills the page's blocks. Returns the names of those that the results have nothing for."""
    blocks = format_blocks(results, with_targets=False)
    text = page.read_text()
    names = [match[2] for match in BLOCK.finditer(text)]
    if not names:
        raise ValueError(f"{page} has no lines <!-- bench: TABLE --> and <!-- /bench -->")

    def refill(match: re.Match[str]) -> str:
        return f"{match[1]}\n{blocks[match[2]]}\n{match[3]}" if match[2] in blocks else match[0]

    page.write_text(BLOCK.sub(refill, text))
    return [name for name in names if name not in blocks]
