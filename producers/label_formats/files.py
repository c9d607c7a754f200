"""Reads a label file: a plain table, or the export of a labeling tool."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats import label_studio
from lookback.producers.label_formats.plain import read_plain, wanted_columns
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.cells import encodable
from lookback.producers.tables.reader import read_table
from lookback.producers.tables.table import Table

__all__ = ["LabelFileRow", "read_labels"]


def read_labels(path: Path, settings: Settings, data_warnings: DataWarnings) -> LabelRows:
    """Every row, and as `reading` how they were understood. Raises `LookbackError` rather than guess."""
    reading = Reading(path.name, data_warnings)
    rows = _read(path, settings, reading)
    reading.require_not_multi_label(any(rows.labels))
    return rows


def _read(path: Path, settings: Settings, reading: Reading) -> LabelRows:
    columns, wanted = settings.columns, wanted_columns(settings.columns)
    table = read_table(path, wanted, settings.files)
    if not table.header:
        return LabelRows.of(reading, [])
    if (exported := _from_label_studio(table, columns, reading)) is not None:
        return exported
    return read_plain(table, wanted, settings.files, reading)


def _from_label_studio(table: Table, columns: ColumnSettings, reading: Reading) -> LabelRows | None:
    """The rows of a Label Studio export, or None if the table is not one."""
    found: Iterable[label_studio.StudioLabel]
    records = (cells for _, cells in table.records(table.header))
    try:
        if "data" in table.header and {"annotations", "completions"} & set(table.header):
            found = label_studio.labels_from_json(list(records), columns, reading.data_warnings)
        elif label_studio.is_csv_export(table.header):
            texts = ({name: _as_text(cells.get(name)) for name in table.header} for cells in records)
            found = label_studio.labels_from_csv(texts, columns, reading.data_warnings)
        else:
            return None
    except LookbackError as error:
        raise type(error)(str(error) if table.file in str(error) else f"{table.file}: {error}") from None
    reading.format, reading.columns = "an export of Label Studio", "each image's latest choice"
    rows = (LabelFileRow(one.name, one.label, one.time, encodable(f"{table.file}, {one.place}")) for one in found)
    return LabelRows.of(reading, rows, from_studio=True)


def _as_text(cell: Any) -> str:
    return "" if cell is None else json.dumps(cell) if isinstance(cell, dict | list) else str(cell)
