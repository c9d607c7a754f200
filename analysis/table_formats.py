"""A table as CSV, Markdown and LaTeX. Names come from outside, so each format keeps them as text."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from typing import Any

from lookback.analysis.page import Table
from lookback.analysis.text import printable

_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_MARKDOWN = re.compile(r"[\\`*_{}\[\]|!#$~@]|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*`"}  # After a row's end, [ and * are its options.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def as_csv(table: Table) -> str:
    """Numbers are unrounded, and shares run from 0 to 1."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_inert(column.key) for column in table.columns)
    writer.writerows([_inert(row.get(column.key)) for column in table.columns] for row in table.rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_markdown(table: Table) -> str:
    heading, *rows = _cells(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text).translate(_ENTITIES))
    rule = ["---" if column.kind == "text" else "---:" for column in table.columns]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, rule, *rows))


def as_latex(table: Table) -> str:
    heading, *rows = (" & ".join(cells) + r" \\" for cells in _cells(table, lambda text: text.translate(_LATEX)))
    alignment = "".join("l" if column.kind == "text" else "r" for column in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _cells(table: Table, escape: Callable[[str], str]) -> Iterable[list[str]]:
    yield [escape(printable(column.title)) for column in table.columns]
    for row in table.rows:
        yield [escape(column.show(row)) for column in table.columns]


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
