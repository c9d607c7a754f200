"""Reads labels in the layout of Open Images, where a row with a confidence of 0 says that the class is absent."""

import re
from collections.abc import Iterator

from lookback.core.settings.files import ColumnSettings
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows, Reading, one_per_image
from lookback.producers.tables.cells import as_class, as_name, is_no
from lookback.producers.tables.columns import spelled
from lookback.producers.tables.table import Table

_COLUMNS = _ID, _LABEL, _CONFIDENCE = "ImageID", "LabelName", "Confidence"
_DOUBTED = "Rows whose Confidence is under 0.5, which are labels all the same (delete any that you doubt)"


def is_open_images(table: Table, columns: ColumnSettings) -> bool:
    names = set(table.respelled([*_COLUMNS, "Source"]).header) - {"Source"}
    is_unflagged = all(
        spelled(given or name) == spelled(name) for given, name in ((columns.id, _ID), (columns.label, _LABEL))
    )
    return is_unflagged and (names == set(_COLUMNS) or set(_COLUMNS) <= set(table.header))


def read_open_images(table: Table, reading: Reading) -> LabelRows:
    def rows() -> Iterator[LabelFileRow]:
        for place, cells in table.respelled(_COLUMNS).records(_COLUMNS):
            name, label = as_name(cells.get(_ID), place), as_class(cells.get(_LABEL), place)
            if name is None:
                reading.leave_out(f"Rows with no {_ID}", place)
            elif is_no(cells.get(_CONFIDENCE)):
                reading.leave_out("Rows whose Confidence is 0, which say that the class is absent", f"{place}: {name}")
                yield LabelFileRow(name, None, None, place)
            else:
                if re.fullmatch(r"0?\.[0-4]\d*", str(cells.get(_CONFIDENCE))):
                    reading.data_warnings.add(_DOUBTED, f"{place}: {name}")
                yield LabelFileRow(name, label, None, place)

    reading.format = "labels of Open Images"
    reading.columns = f"{_ID!r} for the image's name, {_LABEL!r} for the label"
    return one_per_image(reading, rows())
