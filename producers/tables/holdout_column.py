"""Finds the rows that `columns.holdout` sets aside, and points out a column of splits that is not used."""

import shlex
from collections.abc import Callable
from typing import Any

from lookback.producers.tables.cells import as_mark, is_mark
from lookback.producers.tables.columns import Column, spelled
from lookback.producers.tables.table import MISSING, Table

_SPLIT_NAMES = ("split", "set", "subset", "dataset", "partition", "phase", "usage")
_HELD_WORDS = ("test", "holdout", "val", "dev", "eval")
"""In order of preference. A value has only to hold one, as "PublicTest" and "validation" do."""
_HELD_MARKS = {"isvalid": True, "isval": True, "istest": True, "istrain": False, "istrainingimage": False}


def held_places(table: Table, holdout: str | None, warn: Callable[[str, str], None]) -> set[str]:
    """The places of the rows for the holdout set. It is empty if this table lacks the column."""
    if not holdout:
        _warn_of_splits(table, warn)
        return set()
    name, _, values = holdout.rpartition("=")
    columns, wanted = Column("", (), name, "").candidates(table.header)[:1], set(map(_text, values.split(",")))
    return (
        {table.place(number) for number, (cell,) in table.rows(columns) if _text(cell) in wanted} if columns else set()
    )


def _warn_of_splits(table: Table, warn: Callable[[str, str], None]) -> None:
    for name in (name for name in table.header if spelled(name) in (*_SPLIT_NAMES, *_HELD_MARKS)):
        values = sorted({_text(cell) for _, (cell,) in table.rows([name])} - {""})
        if (mark := _HELD_MARKS.get(spelled(name))) is None:
            held = [value for word in _HELD_WORDS for value in values if word in value]
        else:
            held = [value for value in values if is_mark(value) and as_mark(value, "", "") == mark]
        if held and len(values) > 1:
            remedy = f"to hold some out, add --set {shlex.quote(f'columns.holdout={name}={held[0]}')}"
            warn("Columns of splits that are not used, so all their rows are in the stream", f"{name} ({remedy})")


def _text(cell: Any) -> str:
    return "" if cell is None or cell is MISSING else str(cell).strip().casefold()
