"""A table as CSV, Markdown and LaTeX. Names come from outside, so each format keeps them as text."""

import re
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

from lookback.analysis.report.latex import tabulars
from lookback.analysis.report.page import Table
from lookback.analysis.text import printable

_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_CONTROL_OR_BIDI = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""The characters that CSV spells out. They include lone surrogates, which UTF-8 cannot hold.

All other characters are kept, so that a name in the CSV still matches the name in the run's tables.
"""
_MARKDOWN = re.compile(r"[\\`*_{}\[\]|!#$~@]|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def as_csv(table: Table) -> str:
    """Numbers are unrounded, and shares run from 0 to 1."""
    keys = [key for column in table.columns for key in column.keys]
    rows: list[list[Any]] = [keys, *([row.get(key) for key in keys] for row in table.rows)]
    return "".join(",".join(map(_field, row)) + "\n" for row in rows)


def _field(value: Any) -> str:
    """One CSV field. Before Python 3.12, the csv module cannot quote all text while leaving a null unquoted."""
    if value is None:
        return ""
    return str(value) if isinstance(value, Number) else '"' + _without_formula(str(value)).replace('"', '""') + '"'


def _without_formula(value: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = _CONTROL_OR_BIDI.sub(lambda found: printable(found[0]), value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_markdown(table: Table) -> str:
    heading, *rows = _cells(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES))
    rule = ["---" if column.kind == "text" else "---:" for column in table.columns]
    comment = f"<!-- {printable(table.caption).translate(_ENTITIES)} -->\n\n"
    return comment + "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, rule, *rows))


def as_latex(table: Table) -> str:
    is_text = [column.kind == "text" for column in table.columns]
    return f"% {printable(table.caption)}\n{tabulars(list(_cells(table, str)), is_text, not table.in_one_piece)}\n"


def _cells(table: Table, escape: Callable[[str], str]) -> Iterable[list[str]]:
    yield [escape(printable(column.title)) for column in table.columns]
    for row in table.rows:
        yield [escape(column.show(row)) for column in table.columns]


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
