"""Reads one table of a run folder as it grows: each row once, in order, and a batch at a time.

A row's position is its index in the table. Rows are only ever appended, merging keeps their order, and dropped rows
still count. So a position means the same row for good.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from lookback.core.formats.parts import dropped_rows, file_names, open_part
from lookback.core.formats.tables import SCHEMAS

logger = logging.getLogger(__name__)

_BATCH_ROWS = 4096


class TableFeed:
    def __init__(self, folder: Path, table: str, position: int = 0) -> None:
        self._folder, self._table = folder, table
        self._position = position
        """The first row that is yet to be given out."""
        self._last_name, self.rows_passed = "", 0
        """The last part that was read or skipped to its end, and how many rows the table has up to there."""

    def new_rows(self) -> Iterator[tuple[int, pa.Table]]:
        """The rows that have appeared since the last call, each batch with its first position.

        After a `MergingError`, the next call goes on where this one ended.
        """
        names = [name for name in file_names(self._folder, self._table) if name.startswith("part-")]
        if self._last_name not in names:  # It was merged into another, so the rows are counted again.
            self._last_name, self.rows_passed = "", 0
        for name in names:
            if name > self._last_name:
                yield from self._read(self._folder / self._table / name)

    def _read(self, path: Path) -> Iterator[tuple[int, pa.Table]]:
        with open_part(path, self._table) as file:
            start = self.rows_passed + dropped_rows(file)
            end = start + file.metadata.num_rows
            if start > self._position:
                if self._table == "predictions":
                    logger.warning("Rows before position %d are gone, as they were older than output.keep.", start)
                self._position = start
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False) if end > self._position else ():
                first, start = start, start + len(batch)
                if start > self._position:
                    rows = pa.Table.from_batches([batch.slice(max(self._position - first, 0))])
                    self._position = start
                    with_all_columns = [SCHEMAS[self._table].empty_table(), rows]
                    yield start - len(rows), pa.concat_tables(with_all_columns, promote_options="default")
        self._last_name, self.rows_passed = path.name, end
