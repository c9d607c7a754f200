"""Reads a label file: a table of names, classes and times, or one of Label Studio's exports."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings
from lookback.core.settings.schema import Settings
from lookback.producers.label_formats import label_studio
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.cells import as_class, as_name, encodable
from lookback.producers.tables.columns import (
    FILE_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    LABEL_TIME_NAMES,
    TIME_NAMES,
    Column,
    choose,
    describe,
)
from lookback.producers.tables.dates import read_times
from lookback.producers.tables.reader import Table, read_table
from lookback.producers.tables.row_checks import require_no_better_names, require_split

logger = logging.getLogger(__name__)


class LabelFileRow(NamedTuple):
    name: str
    """The image, as the file names it."""
    label: str | None
    """None where the cell is empty."""
    time: int | None
    place: str
    """Where the row lies, as in "labels.csv, row 7"."""
    from_studio: bool = False
    """For `Matcher.match`: Label Studio respells the names of uploads."""


def read_labels(path: Path, settings: Settings, data_warnings: DataWarnings) -> list[LabelFileRow]:
    """Every row, in the file's order. Raises `LookbackError` for a file that cannot be read safely."""
    wanted = _wanted(settings.columns)
    table = read_table(path, wanted, settings.files.sheet)
    if not table.header:
        return []
    if (exported := _from_label_studio(path, table, settings.columns, data_warnings)) is not None:
        return exported

    chosen = choose(path.name, table.header, wanted)
    records = [(place, cells) for place, cells in table.records if cells]
    if not settings.columns.id:
        require_no_better_names(path.name, [cells for _, cells in records], chosen)
    logger.info("%s: taking %s", path.name, describe(chosen, wanted))
    rows, times = [], []
    for place, cells in records:
        name, label = as_name(cells.get(chosen["name"]), place), as_class(cells.get(chosen["label"]), place)
        if name is None and label is not None:
            raise LookbackError(
                f"{place} has the label {label!r} but nothing under {chosen['name']!r}. "
                "Name its image, or delete the row."
            )
        if label is None:
            require_split(place, cells, chosen["name"], chosen["label"])
        if chosen["label"] not in cells:
            data_warnings.add_missing_label(place, cells, chosen["label"])
        elif name is not None:
            rows.append(LabelFileRow(name, label, None, place))
            times.append((place, cells.get(chosen["time"]) if "time" in chosen else None))
    return [row._replace(time=time) for row, time in zip(rows, read_times(times, settings.files), strict=True)]


def _wanted(columns: ColumnSettings) -> dict[str, Column]:
    names = (*FILE_NAMES, *ID_NAMES, "name")
    return {
        "name": Column("the image's name", names, columns.id, "--id-column", required=True),
        "label": Column("the label", LABEL_NAMES, columns.label, "--label-column", required=True),
        "time": Column("the label's time", (*LABEL_TIME_NAMES, *TIME_NAMES), columns.time, "--time-column"),
    }


def _from_label_studio(
    path: Path, table: Table, columns: ColumnSettings, data_warnings: DataWarnings
) -> list[LabelFileRow] | None:
    """The rows of a Label Studio export, or None if the table is not one."""
    found: Iterable[label_studio.StudioLabel]
    try:
        if "data" in table.header and {"annotations", "completions"} & set(table.header):
            found = label_studio.labels_from_json([cells for _, cells in table.records], columns, data_warnings)
        elif label_studio.is_csv_export(table.header):
            rows = ({name: _as_text(cells.get(name)) for name in table.header} for _, cells in table.records)
            found = label_studio.labels_from_csv(rows, columns, data_warnings)
        else:
            return None
    except LookbackError as error:
        raise LookbackError(str(error) if path.name in str(error) else f"{path.name}: {error}") from None
    logger.info("%s: taking it for an export of Label Studio", path.name)
    return [
        LabelFileRow(one.name, one.label, one.time, encodable(f"{path.name}, {one.place}"), from_studio=True)
        for one in found
    ]


def _as_text(cell: Any) -> str:
    return "" if cell is None else json.dumps(cell) if isinstance(cell, dict | list) else str(cell)
