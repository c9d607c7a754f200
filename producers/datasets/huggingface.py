"""Reads an image data set in Hugging Face's Parquet layout: a column of image files and one of labels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.kafka.wire import class_name
from lookback.producers.datasets.dataset import UNLABELED, Dataset, Split
from lookback.producers.photos import natural_order
from lookback.producers.tables.parquet import declared_classes
from lookback.producers.tables.table import require_few_rows

_IMAGE_COLUMNS = ("image", "img")
_LABEL_COLUMNS = ("label", "labels", "fine_label")


def holds_parquet(folder: Path) -> bool:
    return bool(_shards(folder, "train"))


def read_parquet_folder(folder: Path) -> Dataset:
    """Read `train.parquet` and, if present, `test.parquet`, or shards named as `train-00000-of-00002`."""
    images: dict[str, list[bytes]] = {}
    labels: dict[str, list[str | None]] = {}
    declared: list[str] = []
    for split in ("train", "test"):
        for path in _shards(folder, split):
            files, names, classes = _read_shard(path)
            images.setdefault(split, []).extend(files)
            labels.setdefault(split, []).extend(names)
            declared += classes
    used = {name for names in labels.values() for name in names if name is not None}
    classes = [name for name in dict.fromkeys(declared + sorted(used, key=natural_order)) if name in used]
    place: dict[str | None, int] = {None: UNLABELED} | {name: n for n, name in enumerate(classes)}
    splits = {
        split: Split.numbered(split, images[split], np.array([place[name] for name in names], np.int64))
        for split, names in labels.items()
    }
    return Dataset(classes, splits["train"], splits.get("test"))


def _shards(folder: Path, split: str) -> list[Path]:
    return [*folder.glob(f"{split}.parquet")] or sorted(folder.glob(f"{split}-*.parquet"))


def _read_shard(path: Path) -> tuple[list[bytes], list[str | None], list[str]]:
    """One file's images, their classes, and the classes that it declares."""
    try:
        file = pq.ParquetFile(path)
        require_few_rows(path, file.metadata.num_rows)
        image, label = (_column(path, file.schema_arrow, names) for names in (_IMAGE_COLUMNS, _LABEL_COLUMNS))
        table = file.read([image, label])
    except (OSError, pa.ArrowException) as error:
        raise LookbackError(f"Cannot read {path}: {error} Download or copy it again.") from None
    files = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in table[image].to_pylist()]
    if files and not any(isinstance(file, bytes) for file in files):
        raise LookbackError(
            f"The column {image!r} of {path} holds no image bytes. Save the data set with its images embedded."
        )
    declared = declared_classes(file.schema_arrow, label)
    cells = table[label].to_pylist()
    try:
        names = {cell: _name(cell, declared) for cell in set(cells)}
    except (BadRecordError, IndexError, TypeError) as error:
        raise LookbackError(
            f"The column {label!r} of {path} cannot be used: {error}. Give each row one class, by name or number: "
            "Lookback does not learn multi-label data."
        ) from None
    return [file or b"" for file in files], [names[cell] for cell in cells], declared


def _column(path: Path, schema: pa.Schema, usual: tuple[str, ...]) -> str:
    present: dict[str, str] = {name.strip().lower(): name for name in schema.names}
    for name in usual:
        if name in present:
            return present[name]
    raise LookbackError(f"{path} has the columns {', '.join(schema.names)}. Name one of them {usual[0]!r}.")


def _name(cell: Any, declared: list[str]) -> str | None:
    if declared and isinstance(cell, int):
        if cell >= len(declared):
            raise IndexError(f"it has the number {cell}, but only {len(declared)} class names")
        return class_name(declared[cell]) if cell >= 0 else None  # Hugging Face writes -1 for no label.
    return class_name(cell)
