"""Table rows that wait for the next checkpoint."""

from typing import Any

import pyarrow as pa

from lookback.core.formats.tables import SCHEMAS

Row = tuple[Any, ...]
"""Values in the order of the table's columns. Times are microseconds."""


class Rows(dict[str, list[Row]]):
    def __init__(self) -> None:
        super().__init__({name: [] for name in SCHEMAS})

    def count(self) -> int:
        return sum(map(len, self.values()))

    def drain(self) -> dict[str, pa.Table]:
        """Hand over every table that has rows, and start afresh."""
        tables = {
            name: pa.table(list(zip(*rows, strict=True)), schema=SCHEMAS[name]) for name, rows in self.items() if rows
        }
        for rows in self.values():
            rows.clear()
        return tables
