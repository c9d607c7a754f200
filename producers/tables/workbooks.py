"""Reads an Excel workbook's cells as the person who saved it saw them."""

import functools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import openpyxl

from lookback.core.errors import LookbackError
from lookback.producers.tables.cells import UNCALCULATED


def read_sheets(path: Path, only: str | None) -> dict[str, list[list[Any]]]:
    """The rows of each visible sheet, or of the one named, by its title."""
    values, formulas = _load(path, data_only=True), functools.cache(lambda: _load(path, data_only=False))
    sheets = [sheet for sheet in values.worksheets if (sheet.title == only if only else sheet.sheet_state == "visible")]
    if not sheets:
        raise LookbackError(
            f"{path.name} has the sheets {', '.join(values.sheetnames)}. Name one of them in files.sheet."
        )
    return {sheet.title: _rows(sheet, formulas) for sheet in sheets}


def _load(path: Path, data_only: bool) -> Any:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # openpyxl warns of dropped styles.
        try:
            return openpyxl.load_workbook(file, data_only=data_only, keep_links=False)
        except Exception as error:  # A damaged file raises whatever its zip or XML reader does.
            if isinstance(error, OSError) and error.errno:
                raise
            raise LookbackError(
                f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, with no password."
            ) from None


def _rows(sheet: Any, formulas: Callable[[], Any]) -> list[list[Any]]:
    # Only stored cells are visited: `iter_rows` would make billions to reach one that is formatted in a far corner.
    cells = {place: value for place, cell in sheet._cells.items() if (value := _shown(cell, formulas)) is not None}
    for merged in sheet.merged_cells.ranges:  # A cell that spans rows gives its value to each of them.
        if (value := cells.get((merged.min_row, merged.min_col))) is not None:
            cells |= {(row, merged.min_col): value for row in range(merged.min_row, merged.max_row + 1)}
    rows: list[list[Any]] = []
    for (row, column), value in sorted(cells.items()):
        rows += [[] for _ in range(row - len(rows))]
        rows[-1] += [*[None] * (column - 1 - len(rows[-1])), value]
    return rows


def _shown(cell: Any, formulas: Callable[[], Any]) -> Any:
    if cell.value is None:
        is_formula = cell.data_type == "n" and formulas()[cell.parent.title][cell.coordinate].data_type == "f"
        return UNCALCULATED if is_formula else None
    if cell.data_type == "n" and re.fullmatch("00+", cell.number_format) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(len(cell.number_format))  # The number 7, shown as 007.
    return cell.value
