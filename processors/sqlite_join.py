"""The join's rule over state in SQLite, for a live run in one process. Waiting images take no memory."""

import sqlite3

import msgpack

from lookback.core.events import Image, Label
from lookback.processors.join import JoinState, LiveJoin, Output, Seen
from lookback.processors.state_entries import from_entries, to_entries

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS join_cases (id TEXT UNIQUE NOT NULL, since INTEGER, facts BLOB)",
    "CREATE INDEX IF NOT EXISTS join_cases_since ON join_cases (since)",
)
_EXPIRED_AT_ONCE = 200
_TOMBSTONE = Seen(0, 0, "")


class SqliteJoin:
    """The caller commits the database, in one transaction with whatever it made of the outputs.

    The caller gives a label only after its image. So a label with no image is too late, and no tombstone is stored.
    """

    def __init__(self, wait: int, database: sqlite3.Connection) -> None:
        self._rule, self._database = LiveJoin(wait), database
        for statement in _SCHEMA:
            database.execute(statement)

    def join(self, event: Image | Label, now: int) -> list[Output]:
        state = self._load(event.id)
        outputs = (
            self._rule.on_image(state, event, now)
            if isinstance(event, Image)
            else self._rule.on_label(state, event, now)
        )
        self._save(event.id, state)
        return outputs

    def holds(self, id_: str) -> bool:
        """Whether the image still waits, so that a label which is given before the next `expire` joins it."""
        return self._load(id_).image is not None

    def expire(self, now: int) -> list[Output]:
        """Expire some of what has waited too long. Call this often."""
        horizon = self._rule.horizon(now)
        query = "SELECT id FROM join_cases WHERE since < ? ORDER BY since LIMIT ?"
        outputs: list[Output] = []
        for (id_,) in self._database.execute(query, [horizon.images, _EXPIRED_AT_ONCE]).fetchall():
            outputs += self._rule.expire(id_, state := self._load(id_), horizon)
            self._save(id_, state)
        return outputs

    def _load(self, id_: str) -> JoinState:
        row = self._database.execute("SELECT facts FROM join_cases WHERE id = ?", [id_]).fetchone()
        state = from_entries(dict(msgpack.unpackb(row[0], use_list=False))) if row else JoinState()
        state.tombstone = None if state.image else _TOMBSTONE
        return state

    def _save(self, id_: str, state: JoinState) -> None:
        state.tombstone = None
        if entries := to_entries(state):
            since = min(value[0] for value in entries.values())
            row = [id_, since, msgpack.packb(list(entries.items()))]
            self._database.execute("REPLACE INTO join_cases VALUES (?, ?, ?)", row)
        else:
            self._database.execute("DELETE FROM join_cases WHERE id = ?", [id_])


def forget_waiting(database: sqlite3.Connection, ids: list[str]) -> None:
    """Drop what the join holds of these images, if it keeps its state in this database."""
    if database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'join_cases'").fetchone():
        database.executemany("DELETE FROM join_cases WHERE id = ?", zip(ids))
