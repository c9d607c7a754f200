"""Where people take images from the queue, and leave their answers. Any number of processes may use it at once.

The desk is a database of its own in the run folder, since only the learner may write the checkpoint. The learner reads
what is new, and passes each answer on as an ordinary label.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lookback.core import times
from lookback.core.asking.listing import Listing, Offer, Reason
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import require_known_format

DESK_FILE = "desk.sqlite"
MOST_AT_ONCE = 5000
_FORMAT = 1
_ON_ITS_WAY = 600 * times.SECOND
"""An image that still waits this long after its answer is asked for again, as when that answer was rejected."""
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS handouts (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER, reason TEXT, person TEXT, predicted TEXT,
        labels INTEGER, stretch INTEGER, stretch_images INTEGER, chance REAL, is_shown INTEGER, dealt INTEGER)""",
    "CREATE INDEX IF NOT EXISTS handouts_id ON handouts (id)",
    "CREATE TABLE IF NOT EXISTS leases (id TEXT PRIMARY KEY, person TEXT, until INTEGER) WITHOUT ROWID",
    """CREATE TABLE IF NOT EXISTS answers (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, time INTEGER, label TEXT, person TEXT, key TEXT UNIQUE)""",
    "CREATE INDEX IF NOT EXISTS answers_id ON answers (id)",
)
_AMONG = "id IN (SELECT value FROM json_each(?))"


class Handout(NamedTuple):
    number: int
    id: str
    time: int
    reason: Reason
    person: str | None
    predicted: str | None
    labels: int
    """The model's answer, and the number of labels that stood, when the image was handed out."""
    stretch: int | None
    stretch_images: int | None
    chance: float | None
    """These three are an audit's draw. They are None if the audit is only handed out again."""
    is_shown: bool
    dealt: int
    """How many images have been shown to people, this one included."""

    @classmethod
    def of(cls, offer: Offer, number: int, time: int, person: str | None, labels: int, dealt: int) -> "Handout":
        draw = offer.draw or (None, None, None)
        return cls._make(
            [number, offer.id, time, offer.reason, person, offer.predicted, labels, *draw, offer.is_shown, dealt]
        )


class Given(NamedTuple):
    """An answer as a person gives it. The same `key` twice is one answer, and a `label` of None withdraws."""

    key: str
    id: str
    label: str | None
    after: int = 0
    """The time of the label that stands, which the answer must follow even if a clock is wrong."""


class Answer(NamedTuple):
    number: int
    id: str
    time: int
    label: str | None
    person: str | None
    key: str


class Desk:
    """Use one from a single thread at a time."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / DESK_FILE
        with self._explained():
            self._database = database = sqlite3.connect(self._path, 30, isolation_level=None, check_same_thread=False)
            database.execute("PRAGMA synchronous = EXTRA")
            if not (found := database.execute("PRAGMA user_version").fetchone()[0]):
                with self._transaction():
                    for statement in (*_SCHEMA, f"PRAGMA user_version = {_FORMAT}"):
                        database.execute(statement)
        require_known_format(found, self._path, _FORMAT)

    def close(self) -> None:
        self._database.close()

    def hand_out(
        self, listing: Listing, count: int, person: str | None, lease: int | None = None, alike: bool = False
    ) -> list[Offer]:
        """Up to `count` images that nobody else has. They are this person's for `lease`, by default `ask.lapse`."""
        with self._transaction():
            now, labels = times.now(), sum(listing.classes.values())
            self._database.execute("DELETE FROM leases WHERE until <= ?", [now])
            number, dealt = self._last_handout()
            offers = self._deal(listing, count, alike)
            for offer in offers:
                number, dealt = number + 1, dealt + offer.is_shown
                handout = Handout.of(offer, number, now, person, labels, dealt)
                self._database.execute(f"INSERT INTO handouts VALUES ({', '.join('?' * len(handout))})", handout)
            shown = [offer for offer in offers if offer.is_shown]
            rows = [(offer.id, person, now + (lease or listing.lapse)) for offer in shown]
            self._database.executemany("REPLACE INTO leases VALUES (?, ?, ?)", rows)
        return shown

    def peek(self, listing: Listing, count: int) -> list[Offer]:
        """What `hand_out` would give."""
        return [offer for offer in self._deal(listing, count, alike=False) if offer.is_shown]

    def extend(self, ids: Iterable[str], person: str | None, lease: int) -> None:
        """Let this person keep these images for `lease` from now. With 0 they go back into the queue."""
        with self._transaction():
            values = times.now() + lease, person, json.dumps(list(ids))
            self._database.execute(f"UPDATE leases SET until = ? WHERE person IS ? AND {_AMONG}", values)

    def leased(self) -> dict[str, str | None]:
        """The images that are handed out now, each with its person."""
        return dict(self._rows("SELECT id, person FROM leases WHERE until > ?", times.now()))

    def out(self, ids: Iterable[str], taken: int) -> set[str]:
        """The images that nobody is to be asked for: those handed out, and of `ids` those whose answer is on its way.

        `taken` is the number of the last answer that the learner has passed on.
        """
        since, answers = times.now() - _ON_ITS_WAY, self.latest_answers(ids).values()
        return self.leased().keys() | {
            one.id for one in answers if one.label and (one.number > taken or one.time > since)
        }

    def answer(self, answers: Sequence[Given], person: str | None) -> list[Answer]:
        """Save all of the answers or none, on the disk. Of two answers for one image, the later stands."""
        with self._transaction():
            for key, id_, label, after in answers:
                (last,) = self._rows("SELECT coalesce(max(time), 0) FROM answers WHERE id = ?", id_)[0]
                values = id_, max(times.now(), last + 1, after + 1), label, person, key
                if self._database.execute(
                    "INSERT OR IGNORE INTO answers VALUES (NULL, ?, ?, ?, ?, ?)", values
                ).rowcount:
                    self._database.execute("DELETE FROM leases WHERE id = ?", [id_])
            return [Answer(*self._rows("SELECT * FROM answers WHERE key = ?", given.key)[0]) for given in answers]

    def latest_answers(self, ids: Iterable[str]) -> dict[str, Answer]:
        return {answer.id: answer for answer in self.answers_for(ids)}

    def answers_for(self, ids: Iterable[str]) -> list[Answer]:
        """Every answer for these images, the oldest first."""
        rows = self._rows(f"SELECT * FROM answers WHERE {_AMONG} ORDER BY number", json.dumps(list(ids)))
        return list(map(Answer._make, rows))

    def count_answers(self) -> int:
        """This is also the number of the last one."""
        return int(self._rows("SELECT coalesce(max(number), 0) FROM answers")[0][0])

    def answers_after(self, number: int) -> list[Answer]:
        """The next answers, up to `MOST_AT_ONCE` of them."""
        return list(map(Answer._make, self._after("answers", number)))

    def handouts_after(self, number: int) -> list[Handout]:
        return list(map(Handout._make, self._after("handouts", number)))

    def times_of(self, handout: int, answer: int) -> list[int | None]:
        """These tell one desk from another that has the same numbers."""
        query = "SELECT (SELECT time FROM handouts WHERE number = ?), (SELECT time FROM answers WHERE number = ?)"
        return list(self._rows(query, handout, answer)[0])

    def _deal(self, listing: Listing, count: int, alike: bool) -> list[Offer]:
        waiting = (offer.id for offer in (*listing.chosen, *listing.audits) if offer.is_shown)
        out = self._out_with_suspects(listing, self.out(waiting, listing.answers_taken))
        audits = json.dumps([offer.id for offer in listing.audits])
        drawn = {id_ for (id_,) in self._rows(f"SELECT id FROM handouts WHERE chance IS NOT NULL AND {_AMONG}", audits)}
        return listing.deal(count, self._last_handout()[1], out, drawn, alike)

    def _out_with_suspects(self, listing: Listing, out: set[str]) -> set[str]:
        """A suspect is out if handed out as one, or after a second look. What got it its label does not count."""
        labels = {offer.id: offer.label for offer in listing.suspects}
        query = f"SELECT id, min(time) FROM handouts WHERE reason = 'suspect' AND {_AMONG} GROUP BY id"
        asked = dict(self._rows(query, json.dumps(list(labels))))
        return out - (labels.keys() - asked.keys()) | {
            id_
            for id_, answer in self.latest_answers(labels).items()
            if answer.time >= asked.get(id_, times.FOREVER)
            or (answer.number > listing.answers_taken and answer.label != labels[id_])
        }

    def _last_handout(self) -> tuple[int, int]:
        return next(iter(self._rows("SELECT number, dealt FROM handouts ORDER BY number DESC LIMIT 1")), (0, 0))

    def _after(self, table: str, number: int) -> list[Any]:
        return self._rows(f"SELECT * FROM {table} WHERE number > ? ORDER BY number LIMIT {MOST_AT_ONCE}", number)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._database.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._explained(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise LookbackError(
                f"Cannot use {self._path}: {error}. Check that its disk has room, and that you may write to the run "
                "folder. If the file is damaged, restore it from a copy."
            ) from None
