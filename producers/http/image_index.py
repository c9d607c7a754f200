"""An index of the images that were posted here or predicted by the learner, with each one's outcome."""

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
from lookback.producers.http import prediction_pages
from lookback.producers.http.prediction_pages import Listed, Page, PredictionPages
from lookback.producers.label_formats.matching import Matcher, as_uploaded

SCHEMA = f"""
CREATE TABLE IF NOT EXISTS images (
    id TEXT NOT NULL UNIQUE, stem TEXT NOT NULL, seen INTEGER NOT NULL,
    digest INTEGER, posted INTEGER, prediction BLOB, reason TEXT, detail TEXT
);
CREATE INDEX IF NOT EXISTS images_by_stem ON images (stem);
CREATE TABLE IF NOT EXISTS reused (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS forget AFTER DELETE ON images BEGIN DELETE FROM reused WHERE id = old.id; END;
CREATE TABLE IF NOT EXISTS label_times (id TEXT NOT NULL UNIQUE, time INTEGER NOT NULL, seen INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS offsets (topic_id TEXT, partition INTEGER, next INTEGER, PRIMARY KEY (topic_id, partition));
{prediction_pages.SCHEMA}
"""


class KnownImage(NamedTuple):
    digest: int | None
    """The hash of the image's bytes, if it came through this intake."""
    posted: int | None
    """The image's time, if it came through this intake."""
    prediction: bytes | None
    """The prediction's JSON, as read from the topic."""
    reason: str | None
    """Why the learner rejected the image."""
    detail: str | None

    @property
    def time(self) -> int | None:
        """The image's time, as the join has it."""
        if self.prediction:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return times.parse_time(orjson.loads(self.prediction)["time"])
        return self.posted

    @property
    def lost_to_other_source(self) -> bool:
        """Whether the learner got another source's image with this id first. Its prediction then has another time."""
        return self.posted not in (None, self.time)


def file_key(name: str) -> str:
    """The key by which ids are looked up: the file's name, as Label Studio would rename an upload.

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
        self._pages = PredictionPages(database)
        self._news, self._is_closing = asyncio.Event(), False
        """`_news` is set, and replaced, whenever predictions come."""

    def keep_for(self, span: int) -> None:
        self._keep = span

    def find(self, id_: str) -> KnownImage | None:
        query = "SELECT digest, posted, prediction, reason, detail FROM images WHERE id = ?"
        return KnownImage(*found) if (found := self._database.execute(query, [id_]).fetchone()) else None

    def match(self, name: str) -> str:
        """The id of the image that has this name in Label Studio. Raises `BadRecordError` for none or several."""
        if self.find(name):
            return name
        matcher, stems = Matcher(), [stem_key(name), file_key(name)]  # The name may lack the extension.
        for (id_,) in self._database.execute("SELECT id FROM images WHERE stem IN (?, ?)", stems):
            matcher.add(id_)
        return matcher.match(name, from_studio=True)

    def add(self, id_: str, digest: int, time: int) -> None:
        """Record a posted image whose id is new."""
        with self._database:
            self._database.execute(
                "INSERT INTO images (id, stem, seen, digest, posted) VALUES (?, ?, ?, ?, ?)",
                [id_, stem_key(id_), self._clock.steady(), digest, time],
            )
        self.on_images([id_])

    def remove(self, id_: str) -> None:
        """Free an image's id, unless the learner has already predicted or rejected the image."""
        with self._database:
            self._database.execute("DELETE FROM images WHERE id = ? AND prediction IS NULL AND reason IS NULL", [id_])

    def set_reused(self, id_: str, is_reused: bool) -> None:
        """Record whether the latest image posted under this id differs from the first."""
        with self._database:
            self._database.execute(
                "REPLACE INTO reused VALUES (?)" if is_reused else "DELETE FROM reused WHERE id = ?", [id_]
            )

    def is_reused(self, id_: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM reused WHERE id = ?", [id_]).fetchone())

    def label_times(self, ids: Sequence[str]) -> list[int]:
        """A time for each new label. It follows the id's previous label, even if the clock was set back."""
        query = (
            "REPLACE INTO label_times SELECT :id, max(:wall, coalesce(max(time) + 1, :wall)), :now "
            "FROM label_times WHERE id = :id RETURNING time"
        )
        clocks = {"wall": self._clock.wall(), "now": self._clock.steady()}
        with self._database:
            self._forget_oldest("label_times", 2 * len(ids))
            return [self._database.execute(query, clocks | {"id": id_}).fetchone()[0] for id_ in ids]

    async def outcome(self, id_: str, wait_s: float) -> KnownImage | None:
        """Wait up to `wait_s` for the image's prediction or rejection, and return what is known then."""
        known = self.find(id_)
        if not wait_s or (known and (known.prediction or known.reason)):
            return known
        answered = asyncio.Event()
        self._waiting.setdefault(id_, set()).add(answered)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await answered.wait()
        finally:
            self._waiting[id_].remove(answered)
            if not self._waiting[id_]:
                del self._waiting[id_]
        return self.find(id_)

    @property
    def knows_topic(self) -> bool:
        return self._pages.topic_id is not None

    async def page(self, cursor: str | None, limit: int, source: str | None, wait_s: float) -> Page:
        """The predictions after the cursor. If there is nothing to tell, wait up to `wait_s` for some."""
        page = self._pages.page(cursor, limit, source)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while wait_s and not (page.predictions or page.more or page.missed or self._is_closing):
                    await self._news.wait()
                    page = self._pages.page(page.cursor, limit, source)
        return page

    def end_waits(self) -> None:
        """Let the requests under way have their answers, as the server is stopping."""
        self._is_closing = True
        self._wake(self._waiting)

    def _wake(self, ids: Iterable[str]) -> None:
        self._news.set()
        self._news = asyncio.Event()
        for id_ in ids:
            for answered in self._waiting.get(id_, ()):
                answered.set()

    def resume(self, topics: Sequence[TopicInfo], first: dict[Partition, int]) -> dict[Partition, int]:
        """The offsets to read from. The index is emptied if it was built from other topics, as on a wiped broker.

        The first of `topics` is that of predictions.
        """
        self._topic_ids = {topic.name: topic.id for topic in topics}
        stored = {(id_, number): next_ for id_, number, next_ in self._database.execute("SELECT * FROM offsets")}
        if {id_ for id_, _ in stored} - set(self._topic_ids.values()):
            self._database.executescript("BEGIN; DELETE FROM images; DELETE FROM offsets; DELETE FROM lanes; COMMIT")
            stored = {}
        reached = {p: stored.get((self._topic_ids[p[0]], p[1]), offset) for p, offset in first.items()}
        offsets = {p: max(offset, reached[p]) for p, offset in first.items()}
        ours = {number: offset for (name, number), offset in offsets.items() if name == topics[0].name}
        skipped = [number for number, offset in ours.items() if offset > reached[topics[0].name, number]]
        with self._database:
            self._save(offsets)
            self._pages.resume(topics[0].id, ours, skipped)
        return offsets

    def take(self, records: Sequence[wire.Incoming], predictions_topic: str) -> None:
        """Record predictions and rejections. The first prediction of an id stands."""
        if not records:
            return
        now = self._clock.steady()
        rows: list[tuple[str, str, int, bytes | None, str | None, str | None]] = []
        listed: list[Listed] = []
        for record in records:
            if record.topic != predictions_topic:
                rejection = _image_rejection(record)
                if rejection and rejection.id and rejection.reason in ("conflict", REPEATED):
                    self.set_reused(rejection.id, rejection.reason == "conflict")
                if rejection and rejection.id and self._rules_out_prediction(rejection.id, rejection):
                    rows.append((rejection.id, stem_key(rejection.id), now, None, rejection.reason, rejection.detail))
            elif found := _as_prediction(record):
                listed.append(found)
                rows.append((found.id, stem_key(found.id), now, record.value, None, None))
        with self._database:
            self._database.executemany(
                "INSERT INTO images (id, stem, seen, prediction, reason, detail) VALUES (?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET prediction = excluded.prediction, reason = excluded.reason, "
                "detail = excluded.detail, seen = excluded.seen WHERE prediction IS NULL",
                rows,
            )
            self._pages.add(listed)
            self._save({(record.topic, record.partition): record.offset + 1 for record in records})
            self._forget_oldest("images", 2 * len(records))
        ids = [row[0] for row in rows]
        self._wake(ids)
        self.on_images(ids)

    def _rules_out_prediction(self, id_: str, rejection: Rejection) -> bool:
        """Whether the image that is known here under this id will get no prediction."""
        if rejection.reason not in ("conflict", REPEATED):
            return True
        # The learner remembers ids for longer than this index, so it may reject an id that looked new here.
        known = self.find(id_)
        return known is not None and known.posted == rejection.time

    def _forget_oldest(self, table: str, most: int) -> None:
        """Delete up to `most` expired rows. Row ids follow the order of arrival, so `seen` needs no index."""
        self._database.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} ORDER BY rowid LIMIT ?) AND seen < ?",
            [most, self._clock.steady() - self._keep],
        )

    def _save(self, offsets: dict[Partition, int]) -> None:
        rows = [(self._topic_ids[topic], number, offset) for (topic, number), offset in offsets.items()]
        self._database.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", rows)


def _as_prediction(record: wire.Incoming) -> Listed | None:
    """Predictions are passed on to callers unparsed, so a foreign record on the topic must be kept out."""
    try:
        fields = orjson.loads(record.value or b"")
        time, source = wire.event_time(fields["time"]), fields.get("source")
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return None
    if not record.key:
        return None
    return Listed(record, record.key.decode(errors="replace"), time, source if isinstance(source, str) else None)


def _image_rejection(record: wire.Incoming) -> Rejection | None:
    """The rejection in this record, if the learner rejected an image."""
    try:
        rejection = wire.read_rejection(record)
    except BadRecordError:
        return None
    is_of_image = isinstance(rejection.id, str) and (rejection.kind, rejection.stage) == ("image", "learner")
    return rejection if is_of_image else None
