"""The learner's record of every id: counts each once, and keeps its prediction until its label comes.

It lives in the checkpoint's database and is committed with it, so memory does not grow with the stream.
"""

import itertools
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from lookback.core.events import EXPIRED, TOO_LATE, Image, Rejection
from lookback.core.times import FOREVER

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS images (
        id TEXT UNIQUE NOT NULL, digest INTEGER, predicted INTEGER, scores BLOB,
        label TEXT, label_time INTEGER, revisions INTEGER, earlier BLOB, settled INTEGER,
        sureness REAL, estimate REAL, stretch INTEGER, time INTEGER, reused INTEGER,
        reused_until INTEGER, file BLOB, answer TEXT, source TEXT, slot INTEGER, excess REAL)""",
    "CREATE INDEX IF NOT EXISTS images_settled ON images (settled) WHERE settled IS NOT NULL",
    "CREATE TABLE IF NOT EXISTS notices (key BLOB PRIMARY KEY, time INTEGER) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS notices_time ON notices (time)",
)
_MOST_IN_MEMORY = 20_000
_IDS_PER_QUERY = _ROWS_PER_INSERT = 500

FORGOTTEN = -1
"""The slot of an image that was erased."""


class Guess(NamedTuple):
    """What the accuracy estimate keeps with a prediction until its label comes."""

    sureness: float
    estimate: float
    block: int


@dataclass(slots=True)
class Entry:
    """The fields are the table's columns, in order, with `guess` for three of them."""

    digest: int | None
    """None for an entry that was made again from the tables, until its image comes again."""
    predicted: int | None = None
    """Format 1 kept the answer here, as an index. See `answer`."""
    scores: bytes | None = None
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
    time: int | None = None
    """The image's time on the scale of the ticks, from which its age is measured."""
    reused: int | None = None
    reused_until: int | None = None
    """The dates at which other bytes came under this id, and at which the first image then came again."""
    file: bytes | None = None
    """That first image, kept for its next label. The join may have spent its own copy on an ambiguous one."""
    answer: str | None = None
    """The class that was answered."""
    source: str | None = None
    slot: int | None = None
    """The image's place in the archive, or `FORGOTTEN`. An entry that has either is never pruned."""
    excess: float | None = None
    """How strange the image seemed to a network. Its label tells `Novelty` whether that is usual."""

    def begin_reuse(self, second: Image, wall: int) -> None:
        self.reused = min(second.time, wall) if self.reused is None else self.reused
        self.reused_until = self.file = None

    def end_reuse(self, first_again: Image, wall: int) -> None:
        """Trust labels again from this copy's date, if that lies between the conflict and now.

        Any other date does not tell when the copy was sent. Only labels dated from now on are then known to follow it.
        """
        if self.reused is not None and self.reused_until is None:
            self.reused_until = first_again.time if self.reused < first_again.time < wall else wall
            self.file = None if first_again.encoded else bytes(first_again.data)

    def is_ambiguous_at(self, time: int) -> bool:
        """Whether a label of this date may be meant for a second image.

        A first label is trusted if it is dated before that image. A correction is not, since a camera's date may be
        wrong, and it would replace a good label.
        """
        if self.reused is None or (self.reused_until is not None and time >= self.reused_until):
            return False
        return self.label_time is not None or time >= self.reused

    def set_label(self, time: int, label: str | None) -> None:
        if self.label_time is not None:
            self.remember(self.label_time, self.label)
        self.label, self.label_time = label, time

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
        # Many rows go into one statement, since this thread must take the interpreter's lock after each.
        for start in range(0, len(self.images), _ROWS_PER_INSERT):
            rows = self.images[start : start + _ROWS_PER_INSERT]
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
            database.execute(f"INSERT OR REPLACE INTO images VALUES {places}", [*itertools.chain.from_iterable(rows)])
        database.executemany("INSERT OR IGNORE INTO notices VALUES (?, ?)", self.rejections.items())
        database.execute("DELETE FROM images WHERE settled < ?", (self.prune_before,))
        database.execute("DELETE FROM notices WHERE time < ?", (self.prune_before,))


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.prune_before = -FOREVER
        """Entries that were last labeled, expired or rejected before this time are dropped at the next write."""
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
                guess = None if row[9] is None else Guess(*row[9:12])
                found[row[0]] = Entry(*row[1:9] + (guess,) + row[12:])  # noqa: RUF005
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        self._unwritten |= entries
        if self.fullness > 1:
            self.write()

    @property
    def fullness(self) -> float:
        """The unwritten changes, as a share of those that may stay in memory. Above 1, they are written."""
        return (len(self._unwritten) + len(self._unwritten_rejections)) / _MOST_IN_MEMORY

    def is_new(self, rejection: Rejection, now: int) -> bool:
        """Whether this rejection comes for the first time. The ledger then remembers it."""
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

    def rename(self, old: str, new: str) -> None:
        """This needs a ledger with no unwritten change."""
        for column in ("label", "answer"):
            self._database.execute(f"UPDATE images SET {column} = ? WHERE {column} = ?", (new, old))

    def write(self) -> None:
        """Move all changes into the open transaction. SQLite makes this wait for any commit that is under way."""
        self._take_changes().write(self._database)

    def hand_over(self) -> Changes:
        """Take all changes for a checkpoint. `find` still sees them until `release` says that the database has them."""
        self._handed, self._handed_rejections = self._unwritten, self._unwritten_rejections
        return self._take_changes()

    def release(self) -> None:
        self._handed, self._handed_rejections = {}, {}

    def _take_changes(self) -> Changes:
        no_guess = None, None, None
        images: list[tuple[object, ...]] = [
            (id_, e.digest, e.predicted, e.scores, e.label, e.label_time, e.revisions, e.earlier,
             e.settled if e.slot is None else FOREVER, *(e.guess or no_guess), e.time, e.reused, e.reused_until,
             e.file, e.answer, e.source, e.slot, e.excess)
            for id_, e in self._unwritten.items()
        ]  # fmt: skip
        changes = Changes(images, self._unwritten_rejections, self.prune_before)
        self._unwritten, self._unwritten_rejections = {}, {}
        return changes
