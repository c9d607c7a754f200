"""The images that the HTTP intake has accepted or seen predicted, whatever their source, and what became of each."""

import asyncio
import contextlib
import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from posixpath import splitext
from typing import NamedTuple

import orjson

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError
from lookback.core.events import REPEATED, Rejection
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Partition, TopicInfo
from lookback.producers.label_formats.matching import Matcher, as_uploaded

SCHEMA = """
CREATE TABLE IF NOT EXISTS images (
    id TEXT NOT NULL UNIQUE, stem TEXT NOT NULL, seen INTEGER NOT NULL,
    digest INTEGER, posted INTEGER, prediction BLOB, reason TEXT, detail TEXT
);
CREATE INDEX IF NOT EXISTS images_by_stem ON images (stem);
CREATE TABLE IF NOT EXISTS reused (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON images BEGIN DELETE FROM reused WHERE id = old.id; END;
CREATE TABLE IF NOT EXISTS label_times (id TEXT NOT NULL UNIQUE, time INTEGER NOT NULL, seen INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS offsets (topic_id TEXT, partition INTEGER, next INTEGER, PRIMARY KEY (topic_id, partition))
"""


class Known(NamedTuple):
    digest: int | None
    """Of the bytes, if the image came through this intake."""
    posted: int | None
    """The time that it was posted with."""
    prediction: bytes | None
    """As on the topic."""
    reason: str | None
    """Why the learner rejected it."""
    detail: str | None

    @property
    def time(self) -> int | None:
        """The image's time, as the join has it."""
        if self.prediction:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return times.parse_time(orjson.loads(self.prediction)["time"])
        return self.posted

    @property
    def is_overtaken(self) -> bool:
        """Whether another source's image got to the learner before the one posted. Only the time tells them apart."""
        return self.posted not in (None, self.time)


def file_key(name: str) -> str:
    """A file's name as Label Studio stores an upload, which ids are looked up by.

    >>> file_key("cam 1/Café (2).jpg")
    'café_2.jpg'
    """
    file = unicodedata.normalize("NFC", name.replace("\\", "/").rpartition("/")[2])
    return as_uploaded(file.strip())


def stem_key(name: str) -> str:
    return splitext(file_key(name))[0]


class ImageIndex:
    def __init__(self, database: sqlite3.Connection, keep: int, clock: Clock) -> None:
        """An id is forgotten `keep` microseconds after it came, by the steady clock."""
        self.on_images: Callable[[Iterable[str]], None] = lambda _: None
        """Called with ids that may be new."""
        self._database, self._keep, self._clock = database, keep, clock
        if newest := database.execute("SELECT seen FROM images ORDER BY rowid DESC LIMIT 1").fetchone():
            clock.resume(newest[0])
        self._topic_ids: dict[str, str] = {}
        self._waiting: dict[str, set[asyncio.Event]] = {}

    def find(self, id_: str) -> Known | None:
        query = "SELECT digest, posted, prediction, reason, detail FROM images WHERE id = ?"
        return Known(*found) if (found := self._database.execute(query, [id_]).fetchone()) else None

    def match(self, name: str) -> str:
        """The id of the image that Label Studio calls so. Raises `BadRecordError`, as `Matcher.match` does."""
        if self.find(name):
            return name
        matcher, stems = Matcher(), [stem_key(name), file_key(name)]  # The name may lack the extension.
        for (id_,) in self._database.execute("SELECT id FROM images WHERE stem IN (?, ?)", stems):
            matcher.add(id_)
        return matcher.match(name, from_studio=True)

    def add(self, id_: str, digest: int, time: int) -> None:
        """Give a new id to these bytes."""
        with self._database:
            self._database.execute(
                "INSERT INTO images (id, stem, seen, digest, posted) VALUES (?, ?, ?, ?, ?)",
                [id_, stem_key(id_), self._clock.steady(), digest, time],
            )
        self.on_images([id_])

    def remove(self, id_: str) -> None:
        """Free the id of an image that the learner has not spoken of."""
        with self._database:
            self._database.execute("DELETE FROM images WHERE id = ? AND prediction IS NULL AND reason IS NULL", [id_])

    def set_reused(self, id_: str, is_reused: bool) -> None:
        """Note whether the last image under this id was another than its first."""
        with self._database:
            self._database.execute(
                "REPLACE INTO reused VALUES (?)" if is_reused else "DELETE FROM reused WHERE id = ?", [id_]
            )

    def is_reused(self, id_: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM reused WHERE id = ?", [id_]).fetchone())

    def label_times(self, ids: Sequence[str]) -> list[int]:
        """A time for each new label. It is later than the id's last, even if the clock has been set back."""
        query = (
            "REPLACE INTO label_times SELECT :id, max(:wall, coalesce(max(time) + 1, :wall)), :now "
            "FROM label_times WHERE id = :id RETURNING time"
        )
        clocks = {"wall": self._clock.wall(), "now": self._clock.steady()}
        with self._database:
            self._forget_oldest("label_times", 2 * len(ids))
            return [self._database.execute(query, clocks | {"id": id_}).fetchone()[0] for id_ in ids]

    async def outcome(self, id_: str, wait_s: float) -> Known | None:
        """What is known of an image, once the learner has spoken or the time is up."""
        known = self.find(id_)
        if not wait_s or (known and (known.prediction or known.reason)):
            return known
        spoken = asyncio.Event()
        self._waiting.setdefault(id_, set()).add(spoken)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await spoken.wait()
        finally:
            self._waiting[id_].remove(spoken)
            if not self._waiting[id_]:
                del self._waiting[id_]
        return self.find(id_)

    def wake(self, ids: Iterable[str] | None = None) -> None:
        """End the waits for these images, or for all."""
        for id_ in self._waiting if ids is None else ids:
            for spoken in self._waiting.get(id_, ()):
                spoken.set()

    def resume(self, topics: Sequence[TopicInfo], first: dict[Partition, int]) -> dict[Partition, int]:
        """Where to read from. What was learned from other topics, such as a wiped broker's, is dropped."""
        self._topic_ids = {topic.name: topic.id for topic in topics}
        stored = {(id_, number): next_ for id_, number, next_ in self._database.execute("SELECT * FROM offsets")}
        if {id_ for id_, _ in stored} - set(self._topic_ids.values()):
            self._database.executescript("BEGIN; DELETE FROM images; DELETE FROM offsets; COMMIT")
        offsets = {p: max(offset, stored.get((self._topic_ids[p[0]], p[1]), 0)) for p, offset in first.items()}
        with self._database:
            self._save(offsets)
        return offsets

    def take(self, records: Sequence[wire.Incoming], predictions_topic: str) -> None:
        """Note predictions and rejections. The first prediction of an id stands."""
        if not records:
            return
        now = self._clock.steady()
        rows: list[tuple[str, str, int, bytes | None, str | None, str | None]] = []
        for record in records:
            if record.topic != predictions_topic:
                if (
                    (rejection := _image_rejection(record))
                    and rejection.id
                    and self._ends_the_wait(rejection.id, rejection)
                ):
                    rows.append((rejection.id, stem_key(rejection.id), now, None, rejection.reason, rejection.detail))
            elif record.key and record.value and _is_prediction(record.value):
                id_ = record.key.decode(errors="replace")
                rows.append((id_, stem_key(id_), now, record.value, None, None))
        with self._database:
            self._database.executemany(
                "INSERT INTO images (id, stem, seen, prediction, reason, detail) VALUES (?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET prediction = excluded.prediction, reason = excluded.reason, "
                "detail = excluded.detail, seen = excluded.seen WHERE prediction IS NULL",
                rows,
            )
            self._save({(record.topic, record.partition): record.offset + 1 for record in records})
            self._forget_oldest("images", 2 * len(records))
        ids = [row[0] for row in rows]
        self.wake(ids)
        self.on_images(ids)

    def _ends_the_wait(self, id_: str, rejection: Rejection) -> bool:
        """Whether the image that is known here under this id will get no prediction."""
        if rejection.reason not in ("conflict", REPEATED):
            return True
        # The learner remembers ids for longer. It may know one that was posted here as new.
        known = self.find(id_)
        return known is not None and known.posted == rejection.time

    def _forget_oldest(self, table: str, most: int) -> None:
        """Rows are in order of arrival, so the oldest need no index of their own."""
        self._database.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} ORDER BY rowid LIMIT ?) AND seen < ?",
            [most, self._clock.steady() - self._keep],
        )

    def _save(self, offsets: dict[Partition, int]) -> None:
        rows = [(self._topic_ids[topic], number, offset) for (topic, number), offset in offsets.items()]
        self._database.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", rows)


def _is_prediction(value: bytes) -> bool:
    """Another producer's record may be no JSON, and would then be passed on to callers as it is."""
    try:
        wire.event_time(orjson.loads(value)["time"])
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return False
    return True


def _image_rejection(record: wire.Incoming) -> Rejection | None:
    """The notice in this record, if it is the learner's about an image."""
    try:
        rejection = wire.read_rejection(record)
    except BadRecordError:
        return None
    return (
        rejection
        if isinstance(rejection.id, str) and (rejection.kind, rejection.stage) == ("image", "learner")
        else None
    )
