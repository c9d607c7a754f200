"""The learner's record of every id: counts each once, and keeps its prediction until its label comes.

It lives in the checkpoint's database and is committed with it, so memory does not grow with the stream.
"""

import itertools
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

import orjson

from lookback.core.events import EXPIRED, SetAside
from lookback.learner.estimate import Guess

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS images (
        id TEXT UNIQUE NOT NULL, digest INTEGER, predicted INTEGER, scores BLOB,
        label TEXT, label_time INTEGER, revisions INTEGER, earlier BLOB, settled INTEGER,
        sureness REAL, estimate REAL, stretch INTEGER)""",
    "CREATE INDEX IF NOT EXISTS images_settled ON images (settled) WHERE settled IS NOT NULL",
    "CREATE TABLE IF NOT EXISTS notices (key BLOB PRIMARY KEY, time INTEGER) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS notices_time ON notices (time)",
)
_MOST_IN_MEMORY = 20_000
_IDS_PER_QUERY = 500


@dataclass(slots=True)
class Entry:
    digest: int
    predicted: int | None
    """The output that the model chose."""
    scores: bytes | None
    """The prediction's log probabilities, as float32. None if the image was rejected."""
    label: str | None = None
    label_time: int | None = None
    """The time of the label that stands, which may be a withdrawal."""
    revisions: int = 0
    earlier: bytes | None = None
    """The other labels seen, as JSON, so that their redelivery is known."""
    settled: int | None = None
    """When it was last labeled, expired or rejected. Only settled entries are pruned."""
    guess: Guess | None = None

    def has_seen(self, time: int, label: str | None) -> bool:
        if time == self.label_time and label == self.label:
            return True
        return self.earlier is not None and [time, label] in orjson.loads(self.earlier)

    def has_label_at(self, time: int | None) -> bool:
        return time in (self.label_time, *(seen for seen, _ in orjson.loads(self.earlier or b"[]")))

    def remember(self, time: int, label: str | None) -> None:
        self.earlier = orjson.dumps([*orjson.loads(self.earlier or b"[]"), [time, label]])


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._unwritten: dict[str, Entry] = {}
        for statement in _SCHEMA:
            database.execute(statement)

    def find(self, ids: Iterable[str]) -> dict[str, Entry]:
        """The entries of those ids that have one. Changes to them count once they are `put` back."""
        found, missing = {}, []
        for id_ in ids:
            if entry := self._unwritten.get(id_):
                found[id_] = entry
            else:
                missing.append(id_)
        rest = iter(missing)
        while chunk := list(itertools.islice(rest, _IDS_PER_QUERY)):
            query = f"SELECT * FROM images WHERE id IN ({','.join('?' * len(chunk))})"
            for row in self._database.execute(query, chunk):
                entry = found[row[0]] = Entry(*row[1:9])
                entry.guess = None if row[9] is None else Guess(*row[9:])
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        self._unwritten |= entries
        if len(self._unwritten) > _MOST_IN_MEMORY:
            self.write()

    def is_new(self, notice: SetAside, now: int) -> bool:
        """Whether this notice comes for the first time. It will not be new again."""
        origin = "" if notice.reason == EXPIRED else notice.origin  # Any copy of a record may be the one to expire.
        key = orjson.dumps([notice.id, notice.kind, notice.reason, notice.time, origin])
        return bool(self._database.execute("INSERT OR IGNORE INTO notices VALUES (?, ?)", (key, now)).rowcount)

    def write(self) -> None:
        """Move all changes into the open transaction."""
        self._database.executemany(
            "INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    id_,
                    e.digest,
                    e.predicted,
                    e.scores,
                    e.label,
                    e.label_time,
                    e.revisions,
                    e.earlier,
                    e.settled,
                    *(e.guess or (None, None, None)),
                )
                for id_, e in self._unwritten.items()
            ),
        )
        self._unwritten.clear()

    def prune(self, before: int) -> None:
        self.write()
        self._database.execute("DELETE FROM images WHERE settled < ?", (before,))
        self._database.execute("DELETE FROM notices WHERE time < ?", (before,))
