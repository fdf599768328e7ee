"""What a run measured, how each figure is judged, and the JSON that keeps it."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    greatest: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        return Spread(statistics.median(values), min(values), max(values))


@dataclass(frozen=True)
class Row:
    """One figure. The first column is judged: by its ratio to the best other one, or alone."""

    label: str
    unit: str
    lower_is_better: bool
    rounds: dict[str, list[float]]  # by column
    target: float | None = None
    x: float | None = None  # its place in a plot

    def median(self, column: str) -> float:
        return statistics.median(self.rounds[column])

    @property
    def best_other(self) -> str | None:
        best = min if self.lower_is_better else max
        return best(list(self.rounds)[1:], key=self.median, default=None)

    @property
    def result(self) -> Spread:
        """Figures drift, so a ratio is taken within each round."""
        ours = next(iter(self.rounds.values()))
        if self.best_other is None:
            return Spread.of(ours)
        return Spread.of([a / b for a, b in zip(ours, self.rounds[self.best_other], strict=True)])

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        result = self.result.median
        return result <= self.target if self.lower_is_better else result >= self.target


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)

    def write(self, file: Path) -> None:
        tables = [
            {**asdict(table), "rows": [with_verdict(row) for row in table.rows]}
            for table in self.tables.values()
        ]
        file.write_text(json.dumps({"machine": self.machine, "tables": tables}) + "\n")

    @staticmethod
    def read(files: Iterable[Path]) -> "Results":
        """A later file's tables replace those of an earlier one."""
        results = Results()
        for file in files:
            try:
                document = json.loads(file.read_text())
                results.machine = document["machine"]
                for table in document["tables"]:
                    rows = [Row(**without_verdict(row)) for row in table["rows"]]
                    results.tables[table["name"]] = Table(**{**table, "rows": rows})
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{file} does not hold a run's results: {error!r}") from None
        return results


def with_verdict(row: Row) -> dict[str, Any]:
    verdict = {"against": row.best_other, **asdict(row.result), "met": row.met}
    return {**asdict(row), "verdict": verdict}


def without_verdict(row: dict[str, Any]) -> dict[str, Any]:
    return {key: row[key] for key in row if key != "verdict"}


def format_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
