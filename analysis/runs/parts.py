"""Finds a run's Parquet parts, and names any that cannot be read."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from lookback.core.errors import DamagedRunError
from lookback.core.formats.parts import (
    KEPT_WHOLE,
    MergingError,
    dropped_rows,
    is_stub,
    lacks_columns,
    open_part,
    part_numbers,
    part_paths,
    read_part,
    require_intact,
)
from lookback.core.formats.run_file import read_run_file
from lookback.core.formats.tables import FORMAT_1_COLUMNS, SCHEMAS

logger = logging.getLogger(__name__)


class Part(NamedTuple):
    path: Path
    rows: int
    is_old: bool = False
    """Whether the part lacks a column that a later version added."""
    dropped: int = 0
    """The rows that retention has dropped, if this is their stub."""


def find_parts(folder: Path, table: str, finished: bool) -> list[Part]:
    """A table's parts, oldest first. Each one's footer is checked."""
    parts = []
    for path in part_paths(folder, table):
        with open_part(path, table) as file:
            parts.append(Part(path, file.metadata.num_rows, lacks_columns(file, table), dropped_rows(file)))
    if finished:
        _compare_with_written(folder, table, parts)
    return parts


def require_same_span(folder: Path, parts: dict[str, list[Part]]) -> None:
    """Retention drops the same checkpoints from every table, but from one table after another."""
    stubs = (part.path for found in parts.values() for part in found[:1] if is_stub(part.path))
    through = max((part_numbers(stub)[1] for stub in stubs), default=0)
    for table in parts.keys() - KEPT_WHOLE if through else ():
        if any(part.rows and part_numbers(part.path)[1] <= through for part in parts[table]):
            raise MergingError(folder / table)


def _compare_with_written(folder: Path, table: str, parts: list[Part]) -> None:
    """Part numbers may be skipped, so only the count in `run.json` shows that a part is gone."""
    rows = read_run_file(folder).get("rows") or {}
    if not parts and (table in rows or table in FORMAT_1_COLUMNS):  # An old run may predate a table.
        raise DamagedRunError(f"{folder / table} is missing or has no Parquet parts. Restore it from a copy.")
    found = sum(part.rows for part in parts)
    written = rows.get(table, found)
    counts = f"{folder / table} has {found:,} rows, and the run wrote {written:,}"
    if found < written:
        raise DamagedRunError(f"{counts}, so a part is missing. Restore it from a copy.")
    if found > written:
        logger.warning("%s. The others are counted too; remove any part that was copied in by mistake.", counts)


def read_parts(parts: list[Part], table: str) -> pa.Table:
    pieces = [read_part(part.path, table) for part in parts]
    return pa.concat_tables(pieces, promote_options="default") if pieces else SCHEMAS[table].empty_table()


def require_readable(parts: dict[str, list[Part]]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda pair: require_intact(*pair), [(p.path, table) for table in parts for p in parts[table]]))
