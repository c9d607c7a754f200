"""Table rows that wait for the next checkpoint."""

from typing import Any, TypeVar

import pyarrow as pa

from lookback.core.formats.tables import ROW_TYPES, SCHEMAS

Row = TypeVar("Row", bound=tuple[Any, ...])


class Rows:
    def __init__(self) -> None:
        self._rows: dict[type, list[Any]] = {kind: [] for kind in ROW_TYPES.values()}

    def of(self, kind: type[Row]) -> list[Row]:
        """The waiting rows of one table. Append to the list to add one."""
        return self._rows[kind]

    def count(self) -> int:
        return sum(map(len, self._rows.values()))

    def drain(self) -> dict[str, pa.Table]:
        """Hand over every table that has rows, and start afresh."""
        tables = {}
        for name, kind in ROW_TYPES.items():
            if rows := self._rows[kind]:
                tables[name] = pa.table(list(zip(*rows, strict=True)), schema=SCHEMAS[name])
                rows.clear()
        return tables
