"""Turns the class names that old rows hold into today's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

NAME_COLUMNS = {
    "predictions": ("predicted", "blind"),
    "labels": ("label", "replaces", "predicted"),
    "truth": ("label",),
    "holdout": ("label",),
    "asks": ("predicted",),
}
"""The columns that hold class names. `truth` has no tick, and counts as earlier than every rename."""


class Rename(NamedTuple):
    tick: int
    """Rows of earlier ticks have the old name."""
    old: str
    new: str


def renames_in(actions: Iterable[Mapping[str, Any]]) -> list[Rename]:
    return [Rename(row["tick"], row["subject"], row["new_name"]) for row in actions if row["action"] == "rename"]


def followed(renames: Sequence[Rename]) -> list[Rename]:
    """Each rename, with the name at which its chain ends. The first one that fits a row gives that row's name today.

    >>> [rename.new for rename in followed([Rename(1, "a", "x"), Rename(2, "b", "a"), Rename(3, "x", "b")])]
    ['b', 'a', 'b']
    """
    today: dict[str, str] = {}
    found = []
    for tick, old, new in reversed(renames):
        today[old] = today.get(new, new)
        found.append(Rename(tick, old, today[old]))
    return found[::-1]


def renamed_sql(table: str, source: str, renames: Sequence[Rename]) -> str:
    """A query for the rows of `source` under today's names. `source` has the columns of `table`."""
    if not renames or table not in NAME_COLUMNS:
        return f"FROM {source}"
    columns = []
    for column in NAME_COLUMNS[table]:
        cases = (
            f"WHEN {column} = {_literal(old)} {'' if table == 'truth' else f'AND tick < {tick:d}'} THEN {_literal(new)}"
            for tick, old, new in followed(renames)
        )
        columns.append(f"CASE {' '.join(cases)} ELSE {column} END AS {column}")
    return f"SELECT * REPLACE ({', '.join(columns)}) FROM {source}"


def renamed(table: str, rows: pa.Table, renames: Sequence[Rename]) -> pa.Table:
    """Rows of `table` under today's names."""
    if not renames or table not in NAME_COLUMNS or not len(rows):
        return rows
    first_tick = -1 if table == "truth" else pc.min(rows["tick"]).as_py()
    later = [rename for rename in renames if rename.tick > first_tick]
    for column in NAME_COLUMNS[table]:
        names = rows[column]
        for tick, old, new in later:
            fits = pc.equal(names, old)
            names = pc.if_else(fits if table == "truth" else pc.and_(fits, pc.less(rows["tick"], tick)), new, names)
        rows = rows.set_column(rows.schema.get_field_index(column), column, names)
    return rows


def _literal(name: str) -> str:
    """A name may hold any character, so it goes into SQL as hexadecimal."""
    return f"decode(from_hex('{name.encode().hex()}'))"
