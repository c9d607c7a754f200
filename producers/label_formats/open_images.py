"""Reads labels in the layout of Open Images, where a row with a confidence of 0 says that the class is absent."""

from collections.abc import Iterator

from lookback.core.settings.files import ColumnSettings
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading, one_per_image
from lookback.producers.tables.cells import as_class, as_name, is_no
from lookback.producers.tables.table import Table

_COLUMNS = _ID, _LABEL, _CONFIDENCE = "ImageID", "LabelName", "Confidence"


def is_open_images(table: Table, columns: ColumnSettings) -> bool:
    return set(_COLUMNS) <= set(table.header) and columns.id in (None, _ID) and columns.label in (None, _LABEL)


def read_open_images(table: Table, reading: Reading) -> LabelRows:
    def rows() -> Iterator[LabelFileRow]:
        for place, cells in table.records(_COLUMNS):
            name, label = as_name(cells.get(_ID), place), as_class(cells.get(_LABEL), place)
            if name is None:
                reading.leave_out(f"Rows with no {_ID}", place)
            elif is_no(cells.get(_CONFIDENCE)):
                reading.leave_out("Rows whose Confidence is 0, which say that the class is absent", f"{place}: {name}")
                yield LabelFileRow(name, None, None, place)
            else:
                yield LabelFileRow(name, label, None, place)

    reading.format = "labels of Open Images"
    reading.columns = f"{_ID!r} for the image's name, {_LABEL!r} for the label"
    return one_per_image(reading, rows())
