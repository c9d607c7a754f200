"""A run's tables in DuckDB, as they stood at one moment.

Each table has a view, in which classes have today's names. `scored.py` describes two more.
"""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from lookback.analysis.runs.missing_parts import require_no_gap
from lookback.analysis.runs.parts import Part, find_parts, read_parts, require_readable, require_same_span
from lookback.analysis.runs.renames import Rename, renamed_sql, renames_in
from lookback.analysis.runs.scored import every_image, known_images
from lookback.core.errors import LookbackError
from lookback.core.formats.parts import MergingError, open_part
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS

_FEW_ROWS = 20_000
_MEMORY_LIMIT = "1600MB"  # Enough to join a year of expired images without spilling to disk.
_MOST_THREADS = 4  # Each thread needs its own share of the memory limit.

_ABOUT_IMAGES = {"labels": "false", "asks": "false", "expired": "kind <> 'image'"}
"""The tables whose rows may be about a dropped image, each with a condition for the rows that stay in any case."""


class Database:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        parts: dict[str, list[Part]],
        run_file: dict[str, Any],
        for_summary: bool,
    ) -> None:
        self._connection, self._parts, self.run_file = connection, parts, run_file
        self.counts = {table: sum(part.rows for part in found) for table, found in parts.items()}
        """The number of rows in each table."""
        self.has_truth = self.counts["truth"] > 0
        self.dropped_images = sum(part.dropped for part in parts["predictions"])
        """How many images retention has dropped. The views then leave out the later rows about those images too."""
        renames = renames_in(self.actions)
        for table, found in parts.items():
            connection.register(f"empty_{table}", SCHEMAS[table].empty_table())
            view = renamed_sql(table, _scan(table, found), renames)
            if self.dropped_images and table in _ABOUT_IMAGES:
                kept = f"hash(id) IN (SELECT hash(id) FROM predictions) OR {_ABOUT_IMAGES[table]}"
                connection.execute(f"CREATE TABLE {table} AS FROM ({view}) WHERE {kept}")
                self.counts[table] = self.row(f"SELECT count(*) AS kept FROM {table}")["kept"]
            else:
                connection.execute(f"CREATE VIEW {table} AS {view}")
        connection.execute(f"CREATE VIEW numbered AS {_numbered(parts['predictions'], renames)}")
        has_few_labels = not self.has_truth and self.counts["labels"] < self.counts["predictions"] / 2
        connection.execute(known_images() if for_summary and has_few_labels else every_image(self.has_truth))

    @cached_property
    def actions(self) -> list[dict[str, Any]]:
        """The rows of `actions`, in the order in which they were written. DuckDB would not keep that order."""
        return list(read_parts(self._parts["actions"], "actions").drop_columns("time").to_pylist())

    @property
    def assessment(self) -> dict[str, Any] | None:
        return self.run_file.get("assessment")

    def last_values(self, table: str, *columns: str) -> dict[str, Any]:
        """These columns of the row that was written last. They are None if the table is empty."""
        rows = read_parts([part for part in self._parts[table] if part.rows][-1:], table)
        return {column: rows[column][-1].as_py() if len(rows) else None for column in columns}

    def images_before(self, ticks: Sequence[int]) -> list[int]:
        """For each of `ticks`, how many images were predicted in earlier ticks."""
        counts = np.zeros(len(ticks), np.int64)
        for part in self._parts["predictions"] if ticks else ():
            with open_part(part.path, "predictions") as file:
                counts += file.read(["tick"])["tick"].to_numpy().searchsorted(ticks)
        return list(counts.tolist())

    def rows(self, query: str, *parameters: object) -> list[dict[str, Any]]:
        result = self._connection.execute(query, parameters)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def row(self, query: str) -> dict[str, Any]:
        (only,) = self.rows(query)
        return only

    def arrow(self, query: str) -> pa.Table:
        table = pa.table(self._connection.sql(query))
        plain = [
            field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field for field in table.schema
        ]
        return table.cast(pa.schema(plain))


@contextlib.contextmanager
def open_database(folder: Path, finished: bool, for_summary: bool = False) -> Iterator[Database]:
    """With `for_summary`, `scored` may lack the images that have no class."""
    parts = {table: find_parts(folder, table, finished) for table in SCHEMAS}
    require_same_span(folder, parts)
    # Check the parts first: DuckDB ignores checksums, and does not always name the file that it fails on.
    require_readable(parts)
    with tempfile.TemporaryDirectory(prefix="lookback-") as scratch, _connect(Path(scratch, "spill")) as connection:
        linked = _set_aside(folder, parts, Path(scratch))
        try:
            database = Database(connection, linked, read_run_file(folder), for_summary)
            if not finished:
                require_no_gap(folder, parts, database.row, database.run_file)
            yield database
        except duckdb.OutOfMemoryException as error:
            raise LookbackError(
                f"Reading {folder} ran out of memory, or of temporary space in {Path(scratch).parent}. "
                "Free some, or set TMPDIR to a folder on a larger disk."
            ) from error
        except duckdb.Error:
            # A merge may have removed a part since the check above. If every part still reads, the error is a bug.
            require_readable(parts)
            raise


def _set_aside(folder: Path, parts: dict[str, list[Part]], scratch: Path) -> dict[str, list[Part]]:
    """The parts under names that DuckDB can take. It treats a path as a glob, and some names cannot be escaped.

    A live run merges its small parts every few minutes, which is too often to begin again. So those are copied.
    """
    is_live = read_run_file(folder).get("settings", {}).get("live")
    for table, found in parts.items():
        (scratch / table).mkdir()
        for part in found:
            if is_live and part.rows < _FEW_ROWS:
                try:
                    shutil.copyfile(part.path, scratch / table / part.path.name)
                except FileNotFoundError:
                    raise MergingError(part.path.parent) from None
            else:
                (scratch / table / part.path.name).symlink_to(part.path.absolute())
    return {table: [one._replace(path=scratch / table / one.path.name) for one in parts[table]] for table in parts}


def _connect(spill: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": str(spill),
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    return connection.execute("SET enable_progress_bar = false")


def _scan(table: str, parts: list[Part], columns: str = "*") -> str:
    # DuckDB guesses a table's size from the first file, so empty parts are left out.
    if not (parts := [part for part in parts if part.rows]):
        return f"empty_{table}"
    paths = ", ".join(_quoted(glob.escape(str(part.path))) for part in parts)
    scan = f"SELECT {columns} FROM read_parquet([{paths}], hive_partitioning = false"
    if any(part.is_old for part in parts):  # The empty table adds the columns that no part has.
        return f"(FROM empty_{table} UNION ALL BY NAME {scan}, union_by_name = true))"
    return f"({scan}))"


def _numbered(parts: list[Part], renames: list[Rename]) -> str:
    """The predictions with their positions. Parts hold them in stream order, so no sort is needed."""
    if not (sizes := [part.rows for part in parts if part.rows]):
        return "SELECT *, 0 AS position FROM predictions"
    position = f"{list(accumulate(sizes, initial=0))}[file_index::BIGINT + 1] + file_row_number"
    return renamed_sql("predictions", _scan("predictions", parts, f"*, {position} AS position"), renames)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
