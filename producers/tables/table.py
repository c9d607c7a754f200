"""A user's table, whatever its file type, and the limits on its size."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.producers.tables.columns import spelled

MOST_ROWS = 5_000_000
MOST_BYTES = 2_000_000_000
MOST_UNPACKED_BYTES = 500_000_000

MISSING: Any = object()
"""Stands for a cell that its row lacks. An empty cell is None or empty text."""

Row = tuple[int, Sequence[Any]]
"""A row's number in its file, and some of its cells."""


class UnreadableError(LookbackError):
    """The system could not read the file. A later try may succeed."""


@dataclass(frozen=True)
class Table:
    """Each cell is as the file has it. Rows are read on demand, which may raise `LookbackError`."""

    file: str
    format: str
    header: list[str]
    rows: Callable[[Sequence[str]], Iterator[Row]]
    """Reads the given columns, from the top."""
    unit: str = "row"
    has_header: bool = True
    """If not, the columns are named by their numbers."""

    def place(self, number: int) -> str:
        return f"{self.file}, {self.unit} {number}"

    def records(self, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each row's place, and those of the columns that it has."""
        for number, cells in self.rows(columns):
            yield self.place(number), {n: cell for n, cell in zip(columns, cells, strict=True) if cell is not MISSING}

    def respelled(self, names: Sequence[str]) -> "Table":
        """The table, with these names for the columns that differ from them only in case and punctuation."""
        standard = {spelled(name): name for name in names}
        own = {standard.get(spelled(name), name): name for name in self.header}
        return replace(self, header=list(own), rows=lambda columns: self.rows([own[name] for name in columns]))

    def sample(self, columns: Sequence[str], rows: int = 200) -> dict[str, list[Any]]:
        """The first cells of each column, to tell what it holds."""
        first = [cells for _, cells in itertools.islice(self.rows(columns), rows)] if columns else []
        return {name: [None if row[at] is MISSING else row[at] for row in first] for at, name in enumerate(columns)}


def require_few_rows(path: Path, rows: int) -> None:
    if rows > MOST_ROWS:
        raise LookbackError(
            f"{path.name} has more than {MOST_ROWS:,} rows, which is the limit. Keep only the rows of these images."
        )


def require_small(path: Path, size: int, limit: int, state: str = "") -> None:
    if size > limit:
        raise LookbackError(
            f"{path.name} is larger{state} than the limit of {limit // 10**6:,} MB. "
            "Save only the names and labels of these images, as CSV."
        )
