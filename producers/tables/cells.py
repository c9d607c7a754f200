"""Turns one cell of a user's table into a name or a class."""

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
