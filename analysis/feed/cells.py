"""One row as one line of CSV or JSON. This imports little, so that `lookback queue` starts quickly."""

import re
from typing import Any

import orjson

from lookback.analysis.text import printable

_FORMULA = re.compile(r"\s*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_CONTROL_OR_BIDI = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def csv_line(row: dict[str, Any]) -> bytes:
    return (",".join(map(_csv_cell, row.values())) + "\n").encode()


def _csv_cell(value: Any) -> str:
    r"""Text is quoted and a null is empty. A spreadsheet runs text that starts like a formula, unless ' comes first.

    >>> print(*map(_csv_cell, ["=1+1", "-1", "a\nb", 0.5, True, None]), sep=",")
    "'=1+1","-1","a\nb",0.5,true,
    """
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    return '"' + inert(value).replace('"', '""') + '"'


def inert(value: str) -> str:
    text = _CONTROL_OR_BIDI.sub(lambda found: printable(found[0]), value)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def json_line(row: dict[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)
