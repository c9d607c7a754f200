"""Reads an Excel workbook's cells as the person who saved it saw them."""

import re
import warnings
from pathlib import Path
from typing import Any

import openpyxl

from lookback.core.errors import LookbackError
from lookback.producers.cells import UNCALCULATED


def read_sheets(path: Path, only: str | None) -> dict[str, list[list[Any]]]:
    """The rows of each visible sheet, or of the one named, by its title."""
    values, formulas = _load(path, data_only=True), _load(path, data_only=False)
    sheets = [sheet for sheet in values.worksheets if (sheet.title == only if only else sheet.sheet_state == "visible")]
    if not sheets:
        raise LookbackError(
            f"{path.name} has the sheets {', '.join(values.sheetnames)}. Name one of them in files.sheet."
        )
    return {sheet.title: _rows(sheet, formulas[sheet.title]) for sheet in sheets}


def _load(path: Path, data_only: bool) -> Any:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # It warns of styles that it drops.
        try:
            return openpyxl.load_workbook(file, data_only=data_only, keep_links=False)
        except Exception as error:  # A damaged file raises whatever its zip or XML reader does.
            raise LookbackError(
                f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx, with no password."
            ) from None


def _rows(sheet: Any, formulas: Any) -> list[list[Any]]:
    rows = [[_shown(cell, formulas) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # A cell that spans rows speaks for each of them.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _shown(cell: Any, formulas: Any) -> Any:
    if cell.value is None:
        return UNCALCULATED if cell.data_type == "n" and formulas[cell.coordinate].data_type == "f" else None
    if cell.data_type == "n" and re.fullmatch("00+", cell.number_format) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(len(cell.number_format))  # The number 7, shown as 007.
    return cell.value
