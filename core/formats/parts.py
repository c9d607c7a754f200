"""The names of a run's Parquet parts, and how a part of any format is checked and read."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import DamagedRunError, LookbackError, first_line
from lookback.core.formats.tables import SCHEMAS, columns_written


def part_name(table: str, first: int, last: int | None = None) -> str:
    """The path, within the run folder, of the part that holds one checkpoint's rows or a range of them.

    >>> part_name("labels", 2), part_name("labels", 2, 42)
    ('labels/part-00000002.parquet', 'labels/part-00000002-00000042.parquet')
    """
    return f"{table}/part-{first:08d}{'' if last is None else f'-{last:08d}'}.parquet"


def part_numbers(path: str | Path) -> tuple[int, int]:
    """The first and last checkpoint in a part. A file that the learner did not name counts as the empty part 0."""
    numbers = [int(piece) for piece in Path(path).stem.split("-")[1:] if piece.isdecimal()] or [0]
    return numbers[0], numbers[-1]


def table_of(name: str) -> str:
    return name.partition("/")[0]


def part_names(folder: Path) -> set[str]:
    """The files of all tables that are named as the learner names its parts."""
    return {str(path.relative_to(folder)) for path in folder.glob("*/part-*.parquet")}


def part_paths(folder: Path, table: str) -> list[Path]:
    """Every file that a reader of this table meets, oldest first."""
    return sorted(path for path in (folder / table).glob("*.parquet") if not path.name.startswith("."))


@contextlib.contextmanager
def open_part(path: Path, table: str) -> Iterator[pq.ParquetFile]:
    """Open a part and check its columns. An error while it is open names the file as damaged."""
    try:
        with path.open("rb") as source, pq.ParquetFile(source, page_checksum_verification=True) as file:
            _check_columns(path, table, file.schema_arrow)
            yield file
    except PermissionError:
        raise LookbackError(f"Cannot read {path}: permission denied. Ask its owner for access.") from None
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedRunError(f"{path} is damaged ({first_line(error)}). Restore it from a copy.") from None


def read_part(path: Path, table: str) -> pa.Table:
    """A part's rows, with nulls in the columns that were added since it was written."""
    with open_part(path, table) as file:
        return pa.concat_tables([SCHEMAS[table].empty_table(), file.read()], promote_options="default")


def lacks_columns(file: pq.ParquetFile, table: str) -> bool:
    """Whether a column was added to the table since this part was written."""
    return not set(SCHEMAS[table].names) <= set(file.schema.names)


def _check_columns(path: Path, table: str, found: pa.Schema) -> None:
    schema, written = SCHEMAS[table], columns_written(table, found)
    if written > len(schema):
        raise LookbackError(f"{path} has columns that this Lookback does not know. Upgrade Lookback.")
    types = dict(zip(found.names, found.types, strict=True))
    if missing := sorted(set(schema.names[:written]) - types.keys()):
        raise ValueError(f"it has no column {missing[0]}")
    for name, kind in zip(schema.names, schema.types, strict=True):
        if types.get(name, kind) != kind:
            raise ValueError(f"its column {name} holds {types[name]}, not {kind}")
