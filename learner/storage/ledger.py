"""The learner's record of every id: counts each once, and keeps its prediction until its label comes.

It lives in the checkpoint's database and is committed with it, so memory does not grow with the stream.
"""

import itertools
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from lookback.core.events import EXPIRED, TOO_LATE, Rejection
from lookback.core.times import FOREVER
from lookback.learner.prediction.accuracy_estimate import Guess

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS images (
        id TEXT UNIQUE NOT NULL, digest INTEGER, predicted INTEGER, scores BLOB,
        label TEXT, label_time INTEGER, revisions INTEGER, earlier BLOB, settled INTEGER,
        sureness REAL, estimate REAL, stretch INTEGER, time INTEGER, reused INTEGER)""",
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
    time: int | None = None
    """The image's time on the scale of the ticks, from which its age is measured."""
    reused: int | None = None
    """Since when, by the wall clock, labels for this id may mean a second image that was rejected."""
    guess: Guess | None = None

    def has_seen(self, time: int, label: str | None) -> bool:
        if time == self.label_time and label == self.label:
            return True
        return self.earlier is not None and [time, label] in orjson.loads(self.earlier)

    def has_label_at(self, time: int | None) -> bool:
        return time in (self.label_time, *(seen for seen, _ in orjson.loads(self.earlier or b"[]")))

    def remember(self, time: int, label: str | None) -> None:
        self.earlier = orjson.dumps([*orjson.loads(self.earlier or b"[]"), [time, label]])


class Changes(NamedTuple):
    """Plain rows, which another thread may write."""

    images: list[tuple[object, ...]]
    rejections: dict[bytes, int]
    prune_before: int

    def write(self, database: sqlite3.Connection) -> None:
        database.executemany(
            "INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", self.images
        )
        database.executemany("INSERT OR IGNORE INTO notices VALUES (?, ?)", self.rejections.items())
        database.execute("DELETE FROM images WHERE settled < ?", (self.prune_before,))
        database.execute("DELETE FROM notices WHERE time < ?", (self.prune_before,))


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.prune_before = -FOREVER
        """What was settled before this time is dropped at the next write."""
        self._database = database
        self._unwritten: dict[str, Entry] = {}
        self._unwritten_rejections: dict[bytes, int] = {}
        self._handed: dict[str, Entry] = {}
        self._handed_rejections: dict[bytes, int] = {}
        for statement in _SCHEMA:
            database.execute(statement)

    def find(self, ids: Iterable[str]) -> dict[str, Entry]:
        """The entries of those ids that have one. Changes to them count once they are `put` back."""
        found, missing = {}, []
        for id_ in ids:
            if entry := self._unwritten.get(id_) or self._handed.get(id_):
                found[id_] = entry
            else:
                missing.append(id_)
        rest = iter(missing)
        while chunk := list(itertools.islice(rest, _IDS_PER_QUERY)):
            query = f"SELECT * FROM images WHERE id IN ({','.join('?' * len(chunk))})"
            for row in self._database.execute(query, chunk):
                entry = found[row[0]] = Entry(*row[1:9], *row[12:])
                entry.guess = None if row[9] is None else Guess(*row[9:12])
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        self._unwritten |= entries
        if self.fullness > 1:
            self.write()

    @property
    def fullness(self) -> float:
        """Above 1, the changes leave memory for the open transaction."""
        return (len(self._unwritten) + len(self._unwritten_rejections)) / _MOST_IN_MEMORY

    def is_new(self, rejection: Rejection, now: int) -> bool:
        """Whether this notice comes for the first time. It will not be new again."""
        # Any copy of a record may be the one to expire.
        reason, origin = (
            (EXPIRED, "") if rejection.reason in (EXPIRED, TOO_LATE) else (rejection.reason, rejection.origin)
        )
        key = orjson.dumps([rejection.id, rejection.kind, reason, rejection.time, origin])
        if key in self._unwritten_rejections or key in self._handed_rejections:
            return False
        if self._database.execute("SELECT 1 FROM notices WHERE key = ?", (key,)).fetchall():
            return False
        self._unwritten_rejections[key] = now
        return True

    def write(self) -> None:
        """Move all changes into the open transaction. SQLite has this wait for a commit that is under way."""
        self._take_changes().write(self._database)

    def hand_over(self) -> Changes:
        """All changes. They are still found here until `let_go` says that the database has them."""
        self._handed, self._handed_rejections = self._unwritten, self._unwritten_rejections
        return self._take_changes()

    def let_go(self) -> None:
        self._handed, self._handed_rejections = {}, {}

    def _take_changes(self) -> Changes:
        no_guess = None, None, None
        images: list[tuple[object, ...]] = [
            (id_, e.digest, e.predicted, e.scores, e.label, e.label_time, e.revisions, e.earlier, e.settled,
             *(e.guess or no_guess), e.time, e.reused)
            for id_, e in self._unwritten.items()
        ]  # fmt: skip
        changes = Changes(images, self._unwritten_rejections, self.prune_before)
        self._unwritten, self._unwritten_rejections = {}, {}
        return changes
