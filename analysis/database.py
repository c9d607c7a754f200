"""A run's tables in DuckDB, as they stood at one moment.

Beside a view for each table there is `scored`, which nearly every measure reads. It has one row per image:

    position    its place in the stream, from 0
    tick, source, predicted, blind, model_version    as in `predictions`
    truth, task                                      as in `truth`
    label, delay_s                                   of the label that stands, if one does
    expired     whether it waited in vain
    actual      what it is scored against: the truth in a replay, else the label

It starts from `predictions`, so a row that is published just before its prediction counts only once both are there.
"""

import contextlib
import glob
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from lookback.analysis.parts import Part, find_parts, require_readable
from lookback.core.errors import LookbackError
from lookback.core.tables import SCHEMAS

_MEMORY_LIMIT = "1GB"
_MOST_THREADS = 4  # Each needs its own share of the memory limit.

_JOINED = """
CREATE TEMP TABLE joined AS
WITH revised AS (SELECT id, max(revision) AS revision FROM labels WHERE revision > 0 GROUP BY id),
standing AS (
    SELECT id, label, delay_s FROM labels LEFT JOIN revised USING (id)
    WHERE labels.revision = coalesce(revised.revision, 0)
)
SELECT position, tick, source, predicted, blind, model_version, truth.label AS truth, task::INT AS task,
    standing.label, delay_s, gone.id IS NOT NULL AS expired
FROM numbered LEFT JOIN truth USING (id) LEFT JOIN standing USING (id)
LEFT JOIN (SELECT DISTINCT id FROM expired WHERE kind = 'image') gone USING (id)
"""


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, parts: dict[str, list[Part]]) -> None:
        self._connection = connection
        self.counts = {table: sum(part.rows for part in found) for table, found in parts.items()}
        """The rows of each table."""
        self.has_truth = self.counts["truth"] > 0
        for table, found in parts.items():
            if found:
                connection.execute(f"CREATE VIEW {table} AS FROM {_scan(found)}")
            else:
                connection.register(table, SCHEMAS[table].empty_table())
        connection.execute(f"CREATE VIEW numbered AS {_numbered(parts['predictions'])}")
        connection.execute(_JOINED)
        actual = "truth" if self.has_truth else "label"
        connection.execute(f"CREATE TEMP VIEW scored AS SELECT *, {actual} AS actual FROM joined")

    def rows(self, query: str, *parameters: object) -> list[dict[str, Any]]:
        result = self._connection.execute(query, parameters)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def row(self, query: str) -> dict[str, Any]:
        (only,) = self.rows(query)
        return only

    def arrow(self, query: str) -> pa.Table:
        return pa.table(self._connection.sql(query))


@contextlib.contextmanager
def open_database(folder: Path, finished: bool) -> Iterator[Database]:
    parts = {table: find_parts(folder, table, finished) for table in SCHEMAS}
    with tempfile.TemporaryDirectory(prefix="lookback-") as spill, duckdb.connect(config=_config(spill)) as connection:
        connection.execute("SET enable_progress_bar = false")
        (threads,) = connection.execute("SELECT current_setting('threads')").fetchall()[0]
        connection.execute(f"SET threads = {min(threads, _MOST_THREADS)}")
        try:
            yield Database(connection, parts)
        except duckdb.OutOfMemoryException as error:
            raise LookbackError(
                f"Reading {folder} needs more temporary space than {Path(spill).parent} has. "
                "Set TMPDIR to a folder on a larger disk."
            ) from error
        except (duckdb.Error, UnicodeDecodeError):
            # DuckDB does not always say which file it was reading. If all are sound, the mistake is ours.
            for table, found in parts.items():
                require_readable(found, table)
            raise


def _config(spill: str) -> dict[str, Any]:
    return {
        "memory_limit": _MEMORY_LIMIT,
        "temp_directory": spill,
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }


def _scan(parts: list[Part], options: str = "") -> str:
    # DuckDB takes every path as a pattern, and would take a folder named `label=cat` as a column.
    paths = ", ".join(_quoted(glob.escape(str(part.path.absolute()))) for part in parts)
    return f"read_parquet([{paths}], hive_partitioning = false{options})"


def _numbered(parts: list[Part]) -> str:
    """The predictions with their positions. Parts hold them in stream order, so no sort is needed."""
    if not parts:
        return "SELECT *, 0 AS position FROM predictions"
    starts = accumulate((part.rows for part in parts), initial=0)
    values = ", ".join(f"({_quoted(part.path.name)}, {start})" for part, start in zip(parts, starts, strict=False))
    return f"""
        SELECT *, start + file_row_number AS position FROM {_scan(parts, ", filename = true, file_row_number = true")}
        JOIN (VALUES {values}) starts(part, start) ON part = parse_filename(filename)
    """


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
