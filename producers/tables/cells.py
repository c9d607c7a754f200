"""Turns one cell of a user's table into a name or a class."""

import ast
import contextlib
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any
from uuid import UUID

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.kafka.wire import class_name

UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula whose result was not saved."""

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|UNCALCULATED)!)")
_PADDING = re.compile(r"^[\s\0\u200b\ufeff]+|[\s\0\u200b\ufeff]+$")
_LIST = re.compile(r"""\[\s*(['"\d].{0,5000})?]|\(['"].{0,5000}\)|\{['"].{0,5000}}""", re.DOTALL)
_MARKS = dict.fromkeys(("1", "true", "yes", "x"), True) | dict.fromkeys(("0", "false", "no", ""), False)
_NO_BREAK_SPACES = str.maketrans("\xa0\u202f", "  ")


def plain(cell: Any, place: str) -> Any:
    """A cell without its padding, and None if it is empty."""
    if isinstance(cell, Decimal):
        cell = int(cell) if cell.is_finite() and cell == int(cell) else float(cell)
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if not isinstance(cell, str):
        return cell
    text = _PADDING.sub("", cell) if len(cell) < 10_000 else cell.strip()
    if _SPREADSHEET_ERROR.fullmatch(text):
        what = "a formula with no saved result" if text == UNCALCULATED else f"the spreadsheet error {text}"
        raise LookbackError(f"{place} holds {what}. Put it right in the spreadsheet, and save the file again.")
    return text or None


def encodable(text: str) -> str:
    """JSON can spell half a character, which UTF-8 cannot. It becomes an escape, as in a photo's id."""
    return text.encode(errors="backslashreplace").decode()


def as_name(cell: Any, place: str) -> str | None:
    """An id, a path or a source. Text is never taken for a number.

    >>> [as_name(cell, "row 1") for cell in (" 007 ", 7, 7.0, "")]
    ['007', '7', '7', None]
    """
    value = plain(cell, place)
    if value is None:
        return None
    if isinstance(value, str | UUID):
        return unicodedata.normalize("NFC", encodable(str(value)))
    if type(value) is int or (isinstance(value, float) and value.is_integer() and abs(value) < 1e15):
        return str(int(value))
    raise LookbackError(f"{place} has {value!r:.60} where a name belongs. Store that column as text.")


def as_classes(cell: Any, place: str) -> list[str]:
    """Every class in a cell, which may hold a list, or the text that pandas writes for one.

    >>> [as_classes(cell, "row 1") for cell in ("['cat']", "['cat' 'dog']", [3, 3], "[]", "[unsure]")]
    [['cat'], ['cat', 'dog'], ['3'], [], ['[unsure]']]
    """
    if isinstance(cell, str) and _LIST.fullmatch(text := cell.strip()):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = ast.literal_eval(re.sub(r"(?<=[^\s,])'\s+'", "', '", text))  # NumPy writes no commas.
            cell = list(parsed) if isinstance(parsed, list | tuple | set) else cell
    names = (as_class(item, place) for item in (cell if isinstance(cell, list) else [cell]))
    return list(dict.fromkeys(name for name in names if name is not None))


def is_mark(cell: Any) -> bool:
    return _mark(cell) is not None


def is_no(cell: Any) -> bool:
    """Whether a cell says 0, false or no. An empty one says nothing."""
    return _mark(cell) is False and cell is not None and cell == cell and str(cell).strip() != ""


def as_mark(cell: Any, place: str, column: str) -> bool:
    """Whether a cell in the column of one class says that the image has it."""
    if (mark := _mark(cell)) is None:
        raise LookbackError(
            f"{place} has {cell!r:.60} under {column!r}, where a column for each class has 0 or 1. "
            "Correct it, or name the one column that holds the class with --label-column."
        )
    return mark


def _mark(cell: Any) -> bool | None:
    """
    >>> [_mark(cell) for cell in (1, "1.0", " TRUE", "0,00", None, 0.9)]
    [True, True, True, False, False, None]
    """
    if isinstance(cell, str) and cell in _MARKS:
        return _MARKS[cell]
    text = "" if cell is None or cell != cell else str(cell)[:50].strip().casefold()  # NaN differs from itself.
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return _MARKS.get(text)


def as_class(cell: Any, place: str) -> str | None:
    value = plain(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell, place)
    if value == []:
        return None
    if isinstance(value, str):
        value = value.translate(_NO_BREAK_SPACES)
        if re.search(r"[\0-\x1f]", value):
            raise LookbackError(
                f"{place} has a line break or control code in its label {value!r:.60}. Give each image one plain class."
            )
    try:
        return class_name(value)
    except BadRecordError as error:
        raise LookbackError(f"{place}: {error}. Give each image one class, stored as text.") from None
