"""Finds a run's Parquet parts, and names any that cannot be read."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import DamagedRunError, LookbackError, first_line
from lookback.core.run_file import read_run_file
from lookback.core.tables import SCHEMAS

logger = logging.getLogger(__name__)


class Part(NamedTuple):
    path: Path
    rows: int


def part_paths(folder: Path, table: str) -> list[Path]:
    return sorted(path for path in (folder / table).glob("*.parquet") if not path.name.startswith("."))


def find_parts(folder: Path, table: str, finished: bool) -> list[Part]:
    """A table's parts, oldest first. Each one's footer is checked."""
    paths = part_paths(folder, table)
    if finished and not paths:
        raise DamagedRunError(f"{folder / table} is missing or has no Parquet parts. Restore it from a copy.")
    parts = []
    for path in paths:
        with _opened(path, table) as file:
            parts.append(Part(path, file.metadata.num_rows))
    if finished:
        _compare_with_written(folder, table, sum(part.rows for part in parts))
    return parts


def _compare_with_written(folder: Path, table: str, found: int) -> None:
    """Part numbers may be skipped, so only the count in `run.json` shows that a part is gone."""
    written = (read_run_file(folder).get("rows") or {}).get(table, found)
    counts = f"{folder / table} has {found:,} rows, and the run wrote {written:,}"
    if found < written:
        raise DamagedRunError(f"{counts}, so a part is missing. Restore it from a copy.")
    if found > written:
        logger.warning("%s. The others are counted too; remove any part that was copied in by mistake.", counts)


def read_parts(parts: list[Part], table: str) -> pa.Table:
    pieces = []
    for part in parts:
        with _opened(part.path, table) as file:
            pieces.append(file.read())
    return pa.concat_tables(pieces, promote_options="permissive") if pieces else SCHEMAS[table].empty_table()


def require_readable(parts: list[Part], table: str) -> None:
    """Decode every page and test its checksum, which finds the damage that a footer does not show."""
    for part in parts:
        with _opened(part.path, table) as file:
            for batch in file.iter_batches():
                batch.validate(full=True)


@contextlib.contextmanager
def _opened(path: Path, table: str) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as source, pq.ParquetFile(source, page_checksum_verification=True) as file:
            if missing := sorted(set(SCHEMAS[table].names) - set(file.schema.names)):
                raise ValueError(f"it has no column {missing[0]}")
            yield file
    except PermissionError:
        raise LookbackError(f"Cannot read {path}: permission denied. Ask its owner for access.") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedRunError(f"{path} is damaged ({first_line(error)}). Restore it from a copy.") from None
