"""Turns a watched label file into labels: whatever it says that differs from what has been sent."""

import logging
import sqlite3
import time
from collections import defaultdict, deque
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.events import EXPIRED, Label, SetAside
from lookback.core.settings import Settings
from lookback.producers.label_files import LabelRow
from lookback.producers.label_history import in_order
from lookback.producers.watch_label_file import LabelFile
from lookback.producers.watch_photos import WatchedPhotos

logger = logging.getLogger(__name__)

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_labels (id TEXT PRIMARY KEY, name TEXT, label TEXT, time INT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_problems (name TEXT, reason TEXT, PRIMARY KEY (name, reason)) WITHOUT ROWID",
)
_REST_PER_MATCHING = 20
"""New photos have the file matched again, in a fixed share of the time however long it is."""
_MOST_DOUBTS_LOGGED = 5


class _Sent(NamedTuple):
    name: str
    label: str | None
    time: int


class WatchedLabels:
    """What it has given out is written to the database, for the caller to commit once that is safe.

    A label is given out after its photo. Without `photos`, names are taken to be ids.
    """

    def __init__(
        self, file: LabelFile, settings: Settings, database: sqlite3.Connection, photos: WatchedPhotos | None
    ) -> None:
        self._file, self._settings, self._database, self._photos = file, settings, database, photos
        for statement in _SCHEMA:
            database.execute(statement)
        self._sent = {id_: _Sent(*rest) for id_, *rest in database.execute("SELECT * FROM watched_labels")}
        self._listed: set[tuple[str, str]] = set(database.execute("SELECT * FROM watched_problems"))
        self._rows: list[LabelRow] = []
        self._due: dict[str, LabelRow] = {}
        self._ready: deque[str | tuple[LabelRow, BadRecordError]] = deque()
        self._doubts: set[str] = set()
        self._matched_version, self._next_matching = -1, 0

    def look(self, now: int) -> None:
        version = 0 if self._photos is None else self._photos.version
        if (rows := self._file.new_rows(now)) is not None:
            self._rows = rows
        if rows is not None or (version != self._matched_version and now >= self._next_matching):
            started = time.monotonic_ns()
            self._match()
            self._matched_version = version
            self._next_matching = now + _REST_PER_MATCHING * (time.monotonic_ns() - started) // 1000

    def on_photo(self, id_: str) -> None:
        if id_ in self._due:
            self._ready.appendleft(id_)

    def is_ready(self) -> bool:
        return bool(self._ready)

    def take(self, now: int) -> Label | SetAside | None:
        """Deal with the next row. None if that gives nothing yet."""
        id_ = self._ready.popleft()
        if not isinstance(id_, str):
            return self._list(*id_)
        if (row := self._due.get(id_)) is None:
            return None
        image_time: int | None = now
        if self._photos is not None:
            if (taken := self._photos.taken(id_)) is None:
                return None
            image_time = taken.time
        if image_time is None:
            return self._list(row, BadRecordError("image_rejected", "This label's image was rejected."))

        del self._due[id_]
        # The latest label stands, so a correction must be later even if the clock has been set back.
        moment = max(now, self._sent[id_].time + 1) if id_ in self._sent else now
        self._sent[id_] = sent = _Sent(row.name, row.label, moment)
        self._database.execute("REPLACE INTO watched_labels VALUES (?, ?, ?, ?)", [id_, *sent])
        if moment - image_time > self._settings.duration(self._settings.wait):
            detail = (
                f"{row.place}: the label came after the wait of {self._settings.wait} was over. "
                "For such delays, start a run with a longer one, as in --set wait=90d."
            )
            return SetAside(id_, "label", "producer", EXPIRED, detail, moment)
        return Label(id_, moment, row.label)

    def _match(self) -> None:
        """Work out which labels are due. An image that the file does not name keeps the label that it has."""
        by_id: defaultdict[str, list[LabelRow]] = defaultdict(list)
        misplaced: dict[str, LabelRow] = {}
        given_to = {(sent.name, sent.label): id_ for id_, sent in self._sent.items() if sent.name != id_}
        self._ready.clear()
        for row in self._rows:
            earlier = given_to.get((row.name, row.label))
            try:
                id_ = row.name if self._photos is None else self._photos.matcher.match(row.name, row.from_studio)
            except BadRecordError as error:
                if row.label is not None and (row.name, error.reason) not in self._listed:
                    stays = f" Until then its label stays with {earlier}." if earlier else ""
                    self._ready.append((row, BadRecordError(error.reason, f"{error}{stays}")))
                if earlier:
                    by_id[earlier].append(row)
                continue
            by_id[id_].append(row)
            if earlier and earlier != id_:  # A photo has come that the name fits better.
                misplaced[earlier] = row._replace(label=None)
        standing, doubts = misplaced, set()
        for id_, rows in by_id.items():
            changes, clash = in_order(rows) if len(rows) > 1 else (rows, None)
            standing[id_] = changes[-1] if changes else rows[-1]._replace(label=None)
            if clash:
                labels = " and ".join(repr(row.label or "") for row in clash)
                doubts.add(f"{id_!r} has the labels {labels}, and no times to order them. The later row stands.")
        self._warn(doubts | _alike({row.label for row in standing.values() if row.label}))
        sent = self._sent
        self._due = {
            id_: row for id_, row in standing.items() if row.label != (sent[id_].label if id_ in sent else None)
        }
        self._ready.extend(self._due)

    def _warn(self, doubts: set[str]) -> None:
        new, self._doubts = sorted(doubts - self._doubts), doubts
        for doubt in new[:_MOST_DOUBTS_LOGGED]:
            logger.warning("%s", doubt)
        if len(new) > _MOST_DOUBTS_LOGGED:
            logger.warning("There are %s more like these.", f"{len(new) - _MOST_DOUBTS_LOGGED:,}")

    def _list(self, row: LabelRow, error: BadRecordError) -> SetAside | None:
        if (key := (row.name, error.reason)) in self._listed:
            return None
        self._listed.add(key)
        self._database.execute("INSERT INTO watched_problems VALUES (?, ?)", key)
        return SetAside(row.name, "label", "producer", error.reason, f"{row.place}: {error}")


def _alike(classes: set[str]) -> set[str]:
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted(classes):
        spellings[" ".join(name.casefold().split())].append(repr(name))
    return {
        f"The classes {' and '.join(names)} are kept apart. If they are one, spell them alike."
        for names in spellings.values()
        if len(names) > 1
    }
