"""The join's rule over state in SQLite, for a live run in one process. Waiting images take no memory."""

import sqlite3

import msgpack

from lookback.core.events import Image, Label
from lookback.processors.join import Case, Join, Output, Seen
from lookback.processors.state_entries import from_facts, to_facts

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS join_cases (id TEXT UNIQUE NOT NULL, since INTEGER, facts BLOB)",
    "CREATE INDEX IF NOT EXISTS join_cases_since ON join_cases (since)",
)
_EXPIRED_AT_ONCE = 200
_TOMBSTONE = Seen(0, 0, "")


class DiskJoin:
    """It never commits. The caller does, in one transaction with what became of the outputs.

    It is given a label only after its image. So a label with no image is too late, and no tombstone need be stored.
    """

    def __init__(self, wait: int, database: sqlite3.Connection) -> None:
        self._rule, self._database = Join(wait, live=True), database
        for statement in _SCHEMA:
            database.execute(statement)

    def join(self, event: Image | Label, now: int) -> list[Output]:
        case = self._load(event.id)
        outputs = (
            self._rule.on_image(case, event, now) if isinstance(event, Image) else self._rule.on_label(case, event, now)
        )
        self._save(event.id, case)
        return outputs

    def expire(self, now: int) -> list[Output]:
        """Some of what has waited too long. Call it often."""
        horizon = self._rule.horizon(now)
        query = "SELECT id FROM join_cases WHERE since < ? ORDER BY since LIMIT ?"
        outputs: list[Output] = []
        for (id_,) in self._database.execute(query, [horizon.images, _EXPIRED_AT_ONCE]).fetchall():
            outputs += self._rule.expire(id_, case := self._load(id_), horizon)
            self._save(id_, case)
        return outputs

    def _load(self, id_: str) -> Case:
        row = self._database.execute("SELECT facts FROM join_cases WHERE id = ?", [id_]).fetchone()
        case = from_facts(dict(msgpack.unpackb(row[0], use_list=False))) if row else Case()
        case.tombstone = None if case.image else _TOMBSTONE
        return case

    def _save(self, id_: str, case: Case) -> None:
        case.tombstone = None
        if facts := to_facts(case):
            since = min(value[0] for value in facts.values())
            row = [id_, since, msgpack.packb(list(facts.items()))]
            self._database.execute("REPLACE INTO join_cases VALUES (?, ?, ?)", row)
        else:
            self._database.execute("DELETE FROM join_cases WHERE id = ?", [id_])
