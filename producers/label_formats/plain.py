"""Reads the labels of a plain table: a row for each label, with the image's name and perhaps a time."""

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.settings.files import ColumnSettings, FileSettings
from lookback.producers.label_formats.rows import NO_CLASS, LabelRows, Reading, lacks_label
from lookback.producers.tables.cells import as_classes, as_name, is_no
from lookback.producers.tables.columns import (
    FILE_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    LABEL_TIME_NAMES,
    TIME_NAMES,
    Column,
    spelled,
)
from lookback.producers.tables.layout import Layout, find_layout, folder_column, in_folders, warn_of_labels_beside
from lookback.producers.tables.row_checks import require_no_better_names
from lookback.producers.tables.table import MISSING, Table
from lookback.producers.tables.time_column import TimeColumn

_PRESENCE_NAMES = ("confidence", "present", "ispresent", "presence", "verified", "isverified")
_MOST_REMEMBERED = 20_000


def wanted_columns(columns: ColumnSettings) -> dict[str, Column]:
    names = (*FILE_NAMES, *ID_NAMES, "name")
    return {
        "name": Column("the image's name", names, columns.id, "--id-column", required=True),
        "label": Column("the label", LABEL_NAMES, columns.label, "--label-column", required=True),
        "time": Column("the label's time", (*LABEL_TIME_NAMES, *TIME_NAMES), columns.time, "--time-column"),
    }


def read_plain(table: Table, wanted: Mapping[str, Column], files: FileSettings, reading: Reading) -> LabelRows:
    layout = find_layout(table, wanted)
    if not wanted["name"].named:
        require_no_better_names(table, layout.chosen["name"], [*layout.chosen.values(), *layout.classes])
    if (folder := folder_column(table, layout)) and _tells_apart(table, folder, layout.chosen["name"]):
        layout = layout._replace(folders=[folder])
    reading.format = table.format + ("" if table.has_header else ", with no header")
    reading.columns = layout.describe(wanted)
    rows = _rows(table, layout, files, reading)
    _warn_of_absences(table, layout, reading)
    warn_of_labels_beside(table, layout, reading.data_warnings.add)
    return rows


def _rows(table: Table, layout: Layout, files: FileSettings, reading: Reading) -> LabelRows:
    """This loop sees every row, so usual cells take a short way: names in ASCII, and labels that came before."""
    chosen, numbers = layout.chosen, array("I")
    label_columns = layout.classes or [chosen["label"]]
    end = 1 + len(label_columns)
    columns = [chosen["name"], *label_columns, *layout.folders, *([chosen["time"]] if "time" in chosen else [])]
    names: list[str] = []
    labels: list[str | None] = []
    known: dict[Any, str | None] = {}
    denials: set[Any] = set()

    def place(index: int) -> str:
        return table.place(numbers[index])

    times = TimeColumn(files, place) if "time" in chosen else None
    for number, cells in table.rows(columns):
        name, cell = cells[0], cells[1]
        if not (type(name) is str and name.isascii() and name[:1].isalnum() and name[-1].isalnum()):
            name = None if name is MISSING else as_name(name, table.place(number))
        key = repr(cells[1:end]) if end > 2 else cell if type(cell) is str else (repr(cell),)  # True would equal 1.
        if (label := known.get(key, MISSING)) is MISSING:
            where = table.place(number)
            if all(one is MISSING for one in cells[1:end]):
                reading.leave_out(lacks_label(label_columns[0]), f"{where}: {name or ''}")
                continue
            classes = as_classes(layout.marked(cells[1:end], where) if layout.classes else cell, where)
            label = reading.one_class(classes, where)
            if len(classes) < 2 and len(known) < _MOST_REMEMBERED:
                known[key] = label
            if layout.denies_all(cells[1:end]):
                denials.add(key)
        if denials and key in denials:
            reading.data_warnings.add(NO_CLASS, table.place(number))
        if name is None:
            if label is None:
                continue
            raise LookbackError(
                f"{table.place(number)} has the label {label!r} but nothing under {chosen['name']!r}. "
                "Name its image, or delete the row."
            )
        if layout.folders:
            name = in_folders(cells[end : end + len(layout.folders)], name, table.place(number))
        names.append(name)
        labels.append(label)
        numbers.append(number)
        if times:
            times.add(None if cells[-1] is MISSING else cells[-1])
    where_prefix = table.place(0).removesuffix("0")  # So that the rows do not keep the table in memory.
    return LabelRows(reading, names, labels, times.finish() if times else None, lambda i: f"{where_prefix}{numbers[i]}")


def _tells_apart(table: Table, folder: str, name: str) -> bool:
    """Whether one name comes with two folders. If none does, the names alone fit the photos wherever they lie now."""
    folders: dict[str, Any] = {}
    rows = (cells for _, cells in table.rows([name, folder]) if cells[0] and cells[0] is not MISSING)
    return any(folders.setdefault(str(file), above) != above for file, above in rows)


def _warn_of_absences(table: Table, layout: Layout, reading: Reading) -> None:
    used: Sequence[str] = [*layout.chosen.values(), *layout.classes]
    for column in (name for name in table.header if spelled(name) in _PRESENCE_NAMES and name not in used):
        heading = f"Rows whose {column!r} is 0 or false, which are labels all the same (delete any that deny the class)"
        for number, (cell,) in table.rows([column]):
            if is_no(cell):
                reading.data_warnings.add(heading, table.place(number))
