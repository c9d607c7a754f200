"""Opens a table in CSV, xlsx, JSON, JSON Lines or Parquet."""

from collections.abc import Mapping
from pathlib import Path

from lookback.core.errors import LookbackError
from lookback.core.settings.files import FileSettings
from lookback.producers.tables.columns import Column
from lookback.producers.tables.delimited import delimited_table
from lookback.producers.tables.json_tables import json_lines_table, json_table, read_json
from lookback.producers.tables.table import MOST_BYTES, Table, require_small
from lookback.producers.tables.text import explained

DELIMITED = (".csv", ".tsv", ".txt")
JSON_LINES = (".jsonl", ".ndjson", ".manifest")


def read_table(path: Path, wanted: Mapping[str, Column], files: FileSettings, with_images: bool = False) -> Table:
    """`wanted` tells the header from any title above it. A table that may hold images may have any size in bytes."""
    suffix = path.suffix.lower()
    with explained(path, files.encoding):
        if path.is_dir():
            raise LookbackError(f"{path} is a folder. Give the file in it that has the labels.")
        if suffix in (".parquet", ".pq"):
            from lookback.producers.tables.parquet import parquet_table  # Arrow takes 60 MB.

            return parquet_table(path, with_images)
        if suffix in (".xlsx", ".xlsm"):
            from lookback.producers.tables.workbooks import workbook_table  # openpyxl is slow to import.

            return workbook_table(path, wanted, files.sheet)
        if suffix not in (*DELIMITED, *JSON_LINES, ".json"):
            raise LookbackError(
                f"{path} is not a kind of table that Lookback reads. "
                "Give a .csv, .tsv, .txt, .xlsx, .json, .jsonl or .parquet file, and unpack any archive. "
                "CVAT's .xml goes to --labels."
            )
        if not with_images:
            require_small(path, path.stat().st_size, MOST_BYTES)
        if suffix in DELIMITED:
            return delimited_table(path, wanted, files.encoding)
        if suffix in JSON_LINES:
            return json_lines_table(path, files.encoding)
        return json_table(path, read_json(path, files.encoding))
