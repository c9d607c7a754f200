"""Reads a label file: a plain table, or the export of a labeling tool."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats import label_studio
from lookback.producers.label_formats.camtrap import is_camtrap, read_camtrap
from lookback.producers.label_formats.coco import is_coco, read_coco
from lookback.producers.label_formats.cvat import read_cvat
from lookback.producers.label_formats.ground_truth import is_ground_truth, read_ground_truth
from lookback.producers.label_formats.open_images import is_open_images, read_open_images
from lookback.producers.label_formats.plain import read_plain, wanted_columns
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.cells import encodable
from lookback.producers.tables.holdout_column import held_places
from lookback.producers.tables.json_tables import json_table, read_json
from lookback.producers.tables.reader import read_table
from lookback.producers.tables.table import MOST_BYTES, Table, require_small
from lookback.producers.tables.text import explained


def read_labels(path: Path, settings: Settings, data_warnings: DataWarnings) -> LabelRows:
    """Every row, and as `reading` how they were understood. Raises `LookbackError` rather than guess."""
    reading = Reading(path.name, data_warnings)
    rows = _read(path, settings, reading)
    reading.require_not_multi_label(any(rows.labels))
    return rows


def _read(path: Path, settings: Settings, reading: Reading) -> LabelRows:
    columns, wanted = settings.columns, wanted_columns(settings.columns)
    suffix, encoding = path.suffix.lower(), settings.files.encoding
    with explained(path, encoding):
        if suffix in (".xml", ".json"):
            require_small(path, path.stat().st_size, MOST_BYTES)
        if suffix == ".xml":
            return read_cvat(path, columns.label, reading)
    if suffix != ".json":
        table = read_table(path, wanted, settings.files)
    elif is_coco(document := read_json(path, encoding)):
        return read_coco(document, columns.label, reading)
    else:
        table = json_table(path, document)
    if not table.header:
        return LabelRows.of(reading, [])
    if is_ground_truth(table, columns):
        return read_ground_truth(table, columns, settings.files, reading)
    if is_camtrap(table, columns):
        # A watched file may be read from a temporary copy, which has no media.csv beside it.
        folder = settings.labels.parent if settings.watch and settings.labels else path.parent
        return read_camtrap(table, folder, settings, reading)
    if is_open_images(table, columns):
        return read_open_images(table, reading)
    if (exported := _from_label_studio(table, columns, reading)) is not None:
        return exported
    if not settings.live:
        reading.held_places = held_places(table, columns.holdout, reading.data_warnings.add)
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
