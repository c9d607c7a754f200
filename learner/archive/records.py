"""What the archive knows of one image, and the tables of the checkpoint's database that hold it."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS examples (
        slot INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER, source TEXT, digest INTEGER, size INTEGER,
        age_from INTEGER, loss REAL, label TEXT, changed INTEGER, hold INTEGER, learned TEXT, version INTEGER)""",
    "CREATE TABLE IF NOT EXISTS example_files (slot INTEGER PRIMARY KEY, data BLOB)",
    "CREATE TABLE IF NOT EXISTS example_inputs (slot INTEGER PRIMARY KEY, data BLOB)",
    """CREATE TABLE IF NOT EXISTS earlier_lessons (
        slot INTEGER, version INTEGER, learned TEXT, PRIMARY KEY (slot, version)) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS spare_inputs (slot INTEGER PRIMARY KEY, recipe TEXT, data BLOB)",
)
FILES, INPUTS = "example_files", "example_inputs"
TABLES = ("examples", FILES, INPUTS, "earlier_lessons", "spare_inputs")
UNDONE, FAILED = 1, 2
"""A rollback has undone the label. Or the present model could not learn the image, though another may."""
ROW_BYTES = 200
"""About what a record takes on disk, besides its file and its input."""
_AT_ONCE = 500


@dataclass(slots=True)
class Record:
    """The fields are the columns of `examples`, in order."""

    slot: int
    """The record's number. Later records have higher ones, and none is used twice."""
    id: str
    time: int
    """The image's event time."""
    source: str | None
    digest: int
    size: int
    """The bytes that the record counts toward the limit."""
    age_from: int
    """The image's time on the scale of the ticks."""
    loss: float | None = None
    label: str | None = None
    """The label that stands. None after a withdrawal."""
    changed: int = 0
    """When that label came or was confirmed, on the scale of the ticks."""
    hold: int = 0
    """Why the label stays out of training, if it does: `UNDONE` or `FAILED`."""
    learned: str | None = None
    """The class as which the model has learned the image."""
    version: int = 0
    """The first model version for which `learned` holds. `earlier_lessons` has the values before that."""


as_row = attrgetter(*Record.__slots__)


@dataclass
class Changes:
    """What has changed since the last write, as plain values that another thread may write."""

    rows: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    data: dict[str, dict[int, bytes]] = field(default_factory=lambda: {FILES: {}, INPUTS: {}})
    lessons: list[tuple[int, int, str | None]] = field(default_factory=list)
    removed: set[int] = field(default_factory=set)
    bytes: int = 0

    def write(self, database: sqlite3.Connection) -> None:
        _insert(database, "examples", list(self.rows.values()))
        for table, data in self.data.items():
            _insert(database, table, list(data.items()))
        _insert(database, "earlier_lessons", self.lessons)
        for places, slots in _chunks(sorted(self.removed)):
            for table in TABLES:
                database.execute(f"DELETE FROM {table} WHERE slot IN ({places})", slots)


def select(database: sqlite3.Connection, table: str, slots: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    for places, some in _chunks(slots):
        yield from database.execute(f"SELECT * FROM {table} WHERE slot IN ({places})", some).fetchall()


def _chunks(slots: Sequence[int]) -> Iterator[tuple[str, Sequence[int]]]:
    for start in range(0, len(slots), _AT_ONCE):
        some = slots[start : start + _AT_ONCE]
        yield ",".join("?" * len(some)), some


def _insert(database: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    # Many rows go into one statement, since the writing thread must take the interpreter's lock after each.
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        database.execute(f"INSERT OR REPLACE INTO {table} VALUES {places}", [cell for row in some for cell in row])
