"""What the labeling page reads from the run's last checkpoint."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lookback.learner.model.classes import Classes
from lookback.learner.storage.checkpoint import CHECKPOINT
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.reading import read_only
from lookback.learner.storage.states import read_outline

_FILE = "SELECT data FROM images JOIN example_files USING (slot) WHERE id = ?"
_EXAMPLES = "SELECT slot, id FROM examples WHERE label = ? AND slot < ? ORDER BY slot DESC LIMIT ?"
_AFTER_EVERY_SLOT = 2**62


class Saved(NamedTuple):
    classes: Classes
    answers: int
    """The number of the last answer that the learner had passed on."""


def read_saved(folder: Path) -> Saved | None:
    """None until the first checkpoint. The other functions need there to be one."""
    if not (folder / CHECKPOINT).exists():
        return None
    with read_only(folder) as database:
        state = read_outline(database)
    if not state or not (model := state["learner"]["model"]):
        return None
    classes = Classes([], 0)
    classes.load_state_dict(model)
    return Saved(classes, (state["clerk"] or {}).get("answers", 0))


def find_entries(folder: Path, ids: Iterable[str]) -> dict[str, Entry]:
    with read_only(folder) as database:
        return Ledger(database).find(ids)


def read_file(folder: Path, id_: str) -> bytes | None:
    """An image moves between two tables when it is labeled, so one transaction looks in both."""
    with read_only(folder) as database:
        database.execute("BEGIN")
        tables = _tables(database)
        queries = {"example_files": _FILE, "waiting_images": "SELECT picture FROM waiting_images WHERE id = ?"}
        rows = (row for table, query in queries.items() if table in tables for row in database.execute(query, [id_]))
        return next((bytes(data) for (data,) in rows if data), None)


def read_examples(folder: Path, label: str, before: int | None, count: int) -> list[tuple[int, str]]:
    """The slots and ids of a class's archived images, the newest first."""
    with read_only(folder) as database:
        values = label, before or _AFTER_EVERY_SLOT, count
        return database.execute(_EXAMPLES, values).fetchall() if "examples" in _tables(database) else []


def _tables(database: sqlite3.Connection) -> set[str]:
    """A run from an earlier version lacks some, until its learner next starts."""
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
