"""Reads one table of a run folder as it grows: each row once, in order, and a batch at a time.

A row's position is its index in the table. Rows are only ever appended, and compaction keeps their order, so a position
means the same row for good.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.parts import open_part, part_numbers
from lookback.core.formats.run_file import STAGING
from lookback.core.formats.tables import SCHEMAS

_BATCH_ROWS = 4096


class CompactingError(LookbackError):
    """The table's parts are being merged, so some of its rows may be out of sight. A later try may succeed."""


class TableFeed:
    def __init__(self, folder: Path, table: str, position: int = 0) -> None:
        self._folder, self._table = folder, table
        self._position = position
        """The first row that is yet to be given out."""
        self._last_name, self.rows_passed = "", 0
        """The last part that was read or skipped to its end, and how many rows the table has up to there."""

    def new_rows(self) -> Iterator[tuple[int, pa.Table]]:
        """The rows that have appeared since the last call, each batch with its first position.

        After a `CompactingError`, the next call goes on where this one ended.
        """
        names = self._settled_names()
        if self._last_name not in names:  # It was merged into another, so the rows are counted again.
            self._last_name, self.rows_passed = "", 0
        for name in names:
            if name > self._last_name:
                path = self._folder / self._table / name
                try:
                    yield from self._read(path)
                except DamagedRunError:
                    if os.path.lexists(path):
                        raise
                    raise self._compacting() from None

    def _read(self, path: Path) -> Iterator[tuple[int, pa.Table]]:
        with open_part(path, self._table) as file:
            start, end = self.rows_passed, self.rows_passed + file.metadata.num_rows
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False) if end > self._position else ():
                first, start = start, start + len(batch)
                if start > self._position:
                    rows = pa.Table.from_batches([batch.slice(max(self._position - first, 0))])
                    self._position = start
                    with_all_columns = [SCHEMAS[self._table].empty_table(), rows]
                    yield start - len(rows), pa.concat_tables(with_all_columns, promote_options="default")
        self._last_name, self.rows_passed = path.name, end

    def _settled_names(self) -> list[str]:
        """The parts in order, with none missing between them.

        Part numbers may be skipped, so names do not show a gap. A compaction stages its merged parts before it deletes
        any. So if the first listing fell into one, either a merged part is still staged, or the second listing has it.
        """
        while True:
            names = self._names()
            if any((self._folder / STAGING).glob(f"{self._table}-part-*-*")):
                raise self._compacting()
            again = self._names()
            if again[: len(names)] == names and not any(map(_is_merged, again[len(names) :])):
                return names

    def _names(self) -> list[str]:
        folder = self._folder / self._table
        try:
            names = os.listdir(folder)  # noqa: PTH208 - A long run has too many parts to make a Path of each.
        except FileNotFoundError:  # The run is just beginning.
            return []
        except OSError as error:
            raise LookbackError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
        return sorted(name for name in names if name.startswith("part-") and name.endswith(".parquet"))

    def _compacting(self) -> CompactingError:
        return CompactingError(
            f"The parts of {self._folder / self._table} are being merged. Wait for `lookback compact` to end. "
            "If it was interrupted, run it again."
        )


def _is_merged(name: str) -> bool:
    first, last = part_numbers(name)
    return first != last
