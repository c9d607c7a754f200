"""Reads the wanted columns of a Parquet file, and no others."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import LookbackError
from lookback.producers.tables.table import (
    MOST_UNPACKED_BYTES,
    Row,
    Table,
    UnreadableError,
    require_few_rows,
    require_small,
)

_STATE = ", once unpacked,"
_LONG_ROW_BYTES = 10_000


class _ParquetTable(Table):
    def sample(self, columns: Sequence[str], rows: int = 200) -> dict[str, list[Any]]:
        """A column that cannot be read comes back empty: it matters only if it is used."""
        found: dict[str, list[Any]] = {name: [] for name in columns}
        for name in columns:
            with contextlib.suppress(LookbackError):
                found[name] = [cell for _, (cell,) in itertools.islice(self.rows([name]), rows)]
        return found


def parquet_table(path: Path, with_images: bool) -> Table:
    def rows(columns: Sequence[str]) -> Iterator[Row]:
        classes = {name: declared_classes(schema, name) for name in columns}
        number, unpacked = 1, 0
        with _explained(path), pq.ParquetFile(path, metadata=metadata, buffer_size=1 << 20, pre_buffer=False) as file:
            if not with_images:
                require_small(path, _stored_size(metadata, columns), MOST_UNPACKED_BYTES, _STATE)
            # Batches are small, since a value that is stored once may be long and fill every row.
            for batch in file.iter_batches(32 if with_images else 128, columns=list(classes), use_threads=False):
                arrays = [_plain(batch.column(name)) for name in columns]
                if not with_images:
                    unpacked += (size := sum(array.nbytes for array in arrays))
                    # If these rows are far too long for names and labels, assume that all are, and refuse early.
                    projected = size * metadata.num_rows // len(batch) if size > _LONG_ROW_BYTES * len(batch) else 0
                    require_small(path, max(unpacked, projected), MOST_UNPACKED_BYTES, _STATE)
                cells = [_cells(array, classes[name]) for name, array in zip(columns, arrays, strict=True)]
                yield from enumerate(zip(*cells, strict=True), number)
                number += len(batch)
        pa.default_memory_pool().release_unused()

    with _explained(path), pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    require_few_rows(path, metadata.num_rows)
    return _ParquetTable(path.name, "Parquet", schema.names, rows)


def declared_classes(schema: pa.Schema, column: str) -> list[str]:
    """The names that Hugging Face's metadata gives to a column's numbers, if any."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        return [str(name).strip() for name in feature["names"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, ValueError, OverflowError, KeyError) as error:
        kind = UnreadableError if isinstance(error, OSError) and error.errno else LookbackError
        raise kind(f"Cannot read {path} as Parquet: {error} Check the path, or write the file again.") from None


def _stored_size(metadata: pq.FileMetaData, columns: Sequence[str]) -> int:
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = [leaf for leaf, path in enumerate(paths) if path in columns or path.partition(".")[0] in columns]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(leaf).total_uncompressed_size for group in groups for leaf in leaves)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):  # Python's times cannot hold the nanoseconds that pandas writes.
        return column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _cells(column: pa.Array, classes: list[str]) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    if not classes:
        return cells
    # Hugging Face writes -1 for no label.
    return [(classes[c] if c >= 0 else None) if isinstance(c, int) and c < len(classes) else c for c in cells]
