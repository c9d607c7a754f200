"""A recording's two tables, and how they become a data set."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lookback.core.errors import LookbackError, first_line
from lookback.core.formats.recording import FORMAT, RECORDING_FILE
from lookback.core.formats.run_file import require_known_format
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.label_formats.rows import LabelFileRow

_TIME = pa.timestamp("us", tz="UTC")
_TIMES = [("time", _TIME), ("event_time", _TIME)]
"""When the record was written to Kafka, and the time that it gave itself."""
_IMAGES = pa.schema([("id", pa.string()), *_TIMES, ("source", pa.string()), ("image", pa.large_binary())])
_LABELS = pa.schema([("id", pa.string()), *_TIMES, ("label", pa.string())])
SCHEMAS = {"images": _IMAGES, "labels": _LABELS}


def read_recording(folder: Path, settings: Settings, collector: Collector) -> Dataset:
    if settings.labels:
        raise LookbackError(f"{folder} is a recording, which has its labels. Drop --labels.")
    try:
        version = int(json.loads((folder / RECORDING_FILE).read_bytes())["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise LookbackError(f"{folder / RECORDING_FILE} is damaged ({error!r}). Restore it from a copy.") from None
    require_known_format(version, folder, FORMAT)
    for id_, time, source, image in _rows(folder, "images", ["source", "image"]):
        collector.add(Found(id_, id_, source), image or b"")
        collector.times.setdefault(id_, time)
    return collector.finish(
        [LabelFileRow(id_, label, time, id_) for id_, time, label in _rows(folder, "labels", ["label"])]
    )


def _rows(folder: Path, table: str, more: list[str]) -> Iterator[tuple[Any, ...]]:
    path, names = folder / f"{table}.parquet", ["id", "time", *more]
    try:
        with path.open("rb") as source, pq.ParquetFile(source, page_checksum_verification=True) as file:
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group).select(names).cast(pa.schema(map(SCHEMAS[table].field, names)))
                if rows["id"].null_count:
                    raise ValueError("a row has no id")
                rows = rows.set_column(1, "time", rows["time"].cast(pa.int64()))
                yield from zip(*(column.to_pylist() for column in rows.columns), strict=True)
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise LookbackError(
            f"Cannot read {path}: {first_line(error)}. Restore it from a copy, or record again."
        ) from None
