"""The names of a run's Parquet parts, and how a part of any format is checked and read."""

import contextlib
import functools
import os
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import DamagedRunError, LookbackError, first_line
from lookback.core.formats.run_file import STAGING
from lookback.core.formats.tables import SCHEMAS, columns_written

P = ParamSpec("P")
T = TypeVar("T")

CHECKSUM, DROPPED_ROWS = "crc32", "dropped_rows"
"""Keys in a part's footer: the checksum of all its pages, and in a stub the number of rows that it stands for."""
KEPT_WHOLE = ("actions", "alerts", "alert_ends")
"""Retention spares these small tables. Renames and open alerts matter however old they are."""
_TRIES, _PAUSE_S = 50, 0.1


class MergingError(LookbackError):
    """A table's parts were merged under a reader, or are being merged. Another try may succeed."""

    def __str__(self) -> str:
        return (
            f"The parts of {self.args[0]} are being merged. Try again. If the merge was interrupted, start the run, "
            "or run `lookback compact`."
        )


def rereading(read: Callable[P, T]) -> Callable[P, T]:
    """Make a function that lists and reads parts begin again if they are merged meanwhile."""

    @functools.wraps(read)
    def again(*args: P.args, **options: P.kwargs) -> T:
        for _ in range(_TRIES - 1):
            with contextlib.suppress(MergingError):
                return read(*args, **options)
            time.sleep(_PAUSE_S)
        return read(*args, **options)

    return again


def part_name(table: str, first: int, last: int | None = None) -> str:
    """The path, within the run folder, of the part that holds one checkpoint's rows or a range of them.

    >>> part_name("labels", 2), part_name("labels", 2, 42)
    ('labels/part-00000002.parquet', 'labels/part-00000002-00000042.parquet')
    """
    return f"{table}/part-{first:08d}{'' if last is None else f'-{last:08d}'}.parquet"


def part_numbers(path: str | Path) -> tuple[int, int]:
    """The first and last checkpoint in a part. A file that the learner did not name counts as the empty part 0."""
    stem = str(path).rpartition(os.sep)[2].rpartition(".")[0]
    numbers = [int(piece) for piece in stem.split("-")[1:] if piece.isdecimal()] or [0]
    return numbers[0], numbers[-1]


def is_stub(path: str | Path) -> bool:
    """Whether this is the empty part that stands for all the parts that retention has dropped from its table."""
    first, last = part_numbers(path)
    return first == 0 < last


def dropped_rows(file: pq.ParquetFile) -> int:
    return int((file.metadata.metadata or {}).get(DROPPED_ROWS.encode(), 0))


def table_of(name: str) -> str:
    return name.partition("/")[0]


def part_names(folder: Path) -> set[str]:
    """The files of all tables that are named as the learner names its parts."""
    return {str(path.relative_to(folder)) for path in folder.glob("*/part-*.parquet")}


def part_paths(folder: Path, table: str) -> list[Path]:
    """Every file that a reader of this table meets, oldest first."""
    return [folder / table / name for name in file_names(folder, table)]


def file_names(folder: Path, table: str) -> list[str]:
    """The table's files in order, with none missing between them.

    Part numbers may be skipped, so names do not show a gap. A merge leaves one only where folders cannot be swapped,
    and it then stages its new parts first. So if the first listing fell into that, either a merged part is still
    staged, or the second listing has it.
    """
    while True:
        names = _names(folder / table)
        if any((folder / STAGING).glob(f"{table}-part-*-*")):
            raise MergingError(folder / table)
        again = _names(folder / table)
        if again[: len(names)] == names and not any(name.count("-") > 1 for name in again[len(names) :]):
            return names


def _names(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 - An old run has too many parts to make a Path of each.
    except (FileNotFoundError, NotADirectoryError):  # The run is just beginning, or is older than this table.
        return []
    except OSError as error:
        raise LookbackError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from None
    return sorted(name for name in names if name.endswith(".parquet") and not name.startswith("."))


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
        if not os.path.lexists(path):
            raise MergingError(path.parent) from None
        raise DamagedRunError(f"{path} is damaged ({first_line(error)}). Restore it from a copy.") from None


def read_part(path: Path, table: str) -> pa.Table:
    """A part's rows, with nulls in the columns that were added since it was written."""
    with open_part(path, table) as file:
        return pa.concat_tables([SCHEMAS[table].empty_table(), file.read()], promote_options="default")


def require_intact(path: Path, table: str) -> None:
    """Find the damage that a footer does not show. Without a checksum that fits, every page is decoded and tested."""
    with open_part(path, table) as file:
        if not (written := (file.metadata.metadata or {}).get(CHECKSUM.encode())) or int(written) != _checksum(path):
            for batch in file.iter_batches():
                batch.validate(full=True)


def _checksum(path: Path) -> int:
    """The CRC-32 of the bytes before the footer. The footer's length is in the four bytes before the closing mark."""
    with pa.memory_map(str(path)) as file:
        data = memoryview(file.read_buffer())
        return zlib.crc32(data[: -8 - int.from_bytes(data[-8:-4], "little")])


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
