"""Reads an Excel workbook's cells as the person who saved it saw them."""

import bisect
import functools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from lookback.core.errors import LookbackError
from lookback.producers.tables.cells import UNCALCULATED
from lookback.producers.tables.columns import Column
from lookback.producers.tables.headers import MOST_ROWS_ABOVE_HEADER, Header, as_names, find_header
from lookback.producers.tables.row_checks import repeats_header
from lookback.producers.tables.table import MOST_UNPACKED_BYTES, Row, Table, require_small


def workbook_table(path: Path, wanted: Mapping[str, Column], only: str | None) -> Table:
    """The table on the visible sheet that has the columns, or on the one named."""
    sheets = _read_sheets(path, only)
    headers = {title: find_header(sheet.top(), wanted) for title, sheet in sheets.items()}
    title = max(headers, key=lambda title: headers[title].rank[:2])
    kind, found = headers[title].rank[:2]
    fitting = [name for name, one in headers.items() if one.rank[0] == kind and (kind or one.rank[1] == found > 0)]
    if len(fitting) > 1:
        raise LookbackError(
            f"{path.name} has a fitting table on several sheets: {', '.join(fitting)}. "
            "Choose one with --set files.sheet=NAME."
        )
    header = headers[title]
    rows = functools.partial(sheets[title].rows, path.name, header)
    return Table(path.name, f"the sheet {title!r} of a workbook", header.names, rows, has_header=header.is_written)


class _Parser(WorkSheetParser):  # type: ignore[misc]
    """Visits only the stored cells. openpyxl's public ways make one for each place in a merged or formatted range."""

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        if cell["value"] is None and cell["data_type"] == "n" and element.find(FORMULA_TAG) is not None:
            cell["value"] = UNCALCULATED
        return cell


class _Sheet:
    def __init__(self, sheet: Any) -> None:
        self._columns: defaultdict[int, dict[int, Any]] = defaultdict(dict)
        """The filled cells, by column from 0 and then by row from 1."""
        book = sheet.parent
        digits = functools.cache(lambda style: _padded_digits(sheet, style))
        with sheet._get_source() as source:
            parser = _Parser(
                source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
            )
            for number, cells in parser.parse():
                parser.row_dimensions.clear()
                for cell in cells:
                    if (value := cell["value"]) is None:
                        continue
                    if type(value) in (int, float) and (width := digits(cell["style_id"])) and value == int(value):
                        value = str(int(value)).zfill(width)
                    self._columns[cell["column"] - 1][number] = value
        self._numbers = sorted({number for column in self._columns.values() for number in column})
        for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
            column = self._columns.get(merged.min_col - 1, {})
            if merged.min_row in column:  # A cell that spans rows gives its value to each that has other cells.
                start, end = (bisect.bisect(self._numbers, row) for row in (merged.min_row, merged.max_row))
                column |= dict.fromkeys(self._numbers[start:end], column[merged.min_row])

    def top(self) -> list[Row]:
        return [(number, self._whole(number)) for number in self._numbers[:MOST_ROWS_ABOVE_HEADER]]

    def rows(self, file: str, header: Header, columns: Sequence[str]) -> Iterator[Row]:
        place_of = {name: place for place, name in enumerate(header.names)}
        used = [self._columns.get(place_of[name], {}) for name in columns]
        folded = {name.casefold() for name in header.names if name and header.is_written}
        for number in self._numbers[bisect.bisect_left(self._numbers, header.first_row) :]:
            cells = [column.get(number) for column in used]
            may_be_header = any(isinstance(cell, str) and cell.strip().casefold() in folded for cell in cells)
            if not (
                may_be_header and repeats_header(f"{file}, row {number}", as_names(self._whole(number)), header.names)
            ):
                yield number, cells

    def _whole(self, number: int) -> list[Any]:
        cells = {place: column[number] for place, column in self._columns.items() if number in column}
        return [cells.get(place) for place in range(max(cells) + 1)]


def _read_sheets(path: Path, only: str | None) -> dict[str, _Sheet]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of dropped styles.
        try:
            parts = [part for part in zipfile.ZipFile(file).infolist() if "/media/" not in part.filename]
            require_small(path, sum(part.file_size for part in parts), MOST_UNPACKED_BYTES, ", once unpacked,")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [one for one in book.worksheets if (one.title == only if only else one.sheet_state == "visible")]
            if not sheets:
                raise LookbackError(
                    f"{path.name} has the sheets {', '.join(book.sheetnames)}. Name one of them in files.sheet."
                )
            return {sheet.title: _Sheet(sheet) for sheet in sheets}
        except Exception as error:  # A damaged file raises whatever its zip or XML reader does.
            if isinstance(error, LookbackError) or (isinstance(error, OSError) and error.errno):
                raise
            raise LookbackError(
                f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, with no password."
            ) from None


def _padded_digits(sheet: Any, style: int) -> int:
    """How many digits a style pads a number to, as when it shows 7 as 007. Otherwise 0."""
    shown = ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format
    return len(shown) if re.fullmatch("00+", shown) else 0
