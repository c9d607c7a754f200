"""A run's tables in DuckDB, as they stood at one moment.

Each table has a view, in which classes have today's names. Nearly every measure reads one more view, `scored`, which
has one row per image:

    key         a hash of its id, which is the same in every run
    position    its index in the stream, from 0
    tick, predicted, blind, model_version            as in `predictions`
    estimate, novelty, unknown                       likewise
    unfamiliar  whether its novelty is above `UNFAMILIAR`
    source                                           likewise, but empty if none was given
    truth, task                                      as in `truth`
    label, delay_s                                   from the image's standing label, if it has one
    expiries    its rows in `expired`, as an image
    expired     whether its wait ended with no label, and it still has none
    actual      what it is scored against: the truth in a replay, else the label. Null if there is none

`scored` is built from `predictions`. A label or truth row therefore counts only once its prediction has been written.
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
import pyarrow as pa

from lookback.analysis.runs.missing_parts import require_no_gap
from lookback.analysis.runs.parts import Part, find_parts, read_parts, require_readable, require_same_span
from lookback.analysis.runs.renames import Rename, renamed_sql, renames_in
from lookback.core.errors import LookbackError
from lookback.core.events import UNFAMILIAR
from lookback.core.formats.parts import MergingError
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import SCHEMAS

_FEW_ROWS = 20_000
_MEMORY_LIMIT = "1300MB"
_MOST_THREADS = 4  # Each thread needs its own share of the memory limit.

# Ten million rows fit in memory, and join much faster, with names as enums and ids as 64-bit hashes.
# Among that many ids, the chance that any two share a hash is 3 in a million.
# Left to itself, DuckDB may build its hash table from the wide side of a join.
_JOINED = f"""
CREATE TYPE class_name AS ENUM (
    SELECT DISTINCT coalesce(name, '') FROM (
        SELECT DISTINCT predicted FROM predictions UNION ALL SELECT DISTINCT blind FROM predictions
        UNION ALL SELECT DISTINCT label FROM labels UNION ALL SELECT DISTINCT label FROM truth UNION ALL SELECT ''
    ) AS names(name) ORDER BY 1
);
CREATE TYPE source_name AS ENUM (
    SELECT DISTINCT source FROM predictions WHERE source IS NOT NULL UNION SELECT '' ORDER BY 1
);
SET disabled_optimizers = 'join_order,build_side_probe_side';
CREATE TEMP TABLE joined AS
WITH images AS (
    SELECT hash(id) AS key, position, tick, coalesce(source, '')::source_name AS source, model_version,
        predicted::class_name AS predicted, blind::class_name AS blind, coalesce(unknown, false) AS unknown,
        try_cast(estimate AS DECIMAL(9, 8)) AS estimate, try_cast(novelty AS DECIMAL(9, 8)) AS novelty,
        numbered.novelty > {UNFAMILIAR} AS unfamiliar
    FROM numbered
), truths AS (
    SELECT hash(id) AS key, label::class_name AS truth, task::INT AS task FROM truth
), revised AS (
    SELECT hash(id) AS key, max(revision) AS highest FROM labels WHERE revision > 0 GROUP BY key
), standing AS (
    SELECT key, label, delay_s
    FROM (SELECT hash(id) AS key, label::class_name AS label, delay_s, revision FROM labels)
    LEFT JOIN revised USING (key) WHERE revision = coalesce(highest, 0)
), expired_images AS (
    SELECT hash(id) AS key, count(*)::INT AS expiries FROM expired WHERE kind = 'image' GROUP BY key
)
SELECT images.*, truth, task, label, delay_s, coalesce(expiries, 0) AS expiries
FROM images LEFT JOIN truths USING (key) LEFT JOIN standing USING (key) LEFT JOIN expired_images USING (key);
RESET disabled_optimizers;
"""
_ABOUT_IMAGES = {"labels": "false", "asks": "false", "expired": "kind <> 'image'"}
"""The tables whose rows may be about a dropped image, each with a condition for the rows that stay in any case."""
_IMAGES_BEFORE = """
SELECT asked.tick, coalesce(images, 0) AS images FROM (SELECT unnest($1::BIGINT[]) AS tick) asked
ASOF LEFT JOIN (SELECT tick, max(position) + 1 AS images FROM scored GROUP BY tick) seen ON asked.tick > seen.tick
"""


class Database:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, parts: dict[str, list[Part]], run_file: dict[str, Any]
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
        connection.execute(_JOINED)
        actual = "truth" if self.has_truth else "label"
        derived = f"{actual} AS actual, expiries > 0 AND label IS NULL AS expired"
        connection.execute(f"CREATE TEMP VIEW scored AS SELECT *, {derived} FROM joined")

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
        found = {row["tick"]: row["images"] for row in self.rows(_IMAGES_BEFORE, list(set(ticks)))} if ticks else {}
        return [found[tick] for tick in ticks]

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
def open_database(folder: Path, finished: bool) -> Iterator[Database]:
    parts = {table: find_parts(folder, table, finished) for table in SCHEMAS}
    require_same_span(folder, parts)
    # Check the parts first: DuckDB ignores checksums, and does not always name the file that it fails on.
    require_readable(parts)
    with tempfile.TemporaryDirectory(prefix="lookback-") as scratch, _connect(Path(scratch, "spill")) as connection:
        linked = _set_aside(folder, parts, Path(scratch))
        try:
            database = Database(connection, linked, read_run_file(folder))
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


def _scan(table: str, parts: list[Part], options: str = "") -> str:
    if not parts:
        return f"empty_{table}"
    # DuckDB guesses a table's size from the first file, so empty parts are left out.
    paths = ", ".join(_quoted(glob.escape(str(part.path))) for part in [part for part in parts if part.rows] or parts)
    scan = f"read_parquet([{paths}], hive_partitioning = false{options}"
    if any(part.is_old for part in parts):  # The empty table adds the columns that no part has.
        return f"(FROM empty_{table} UNION ALL BY NAME FROM {scan}, union_by_name = true))"
    return f"{scan})"


def _numbered(parts: list[Part], renames: list[Rename]) -> str:
    """The predictions with their positions. Parts hold them in stream order, so no sort is needed."""
    if not parts:
        return "SELECT *, 0 AS position FROM predictions"
    starts = accumulate((part.rows for part in parts), initial=0)
    values = ", ".join(f"({_quoted(part.path.name)}, {start})" for part, start in zip(parts, starts, strict=False))
    scan = _scan("predictions", parts, ", filename = true, file_row_number = true")
    return f"""
        SELECT *, start + file_row_number AS position FROM ({renamed_sql("predictions", scan, renames)})
        JOIN (VALUES {values}) starts(part, start) ON part = parse_filename(filename)
    """


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
