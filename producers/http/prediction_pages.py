"""Lists the image index's predictions in pages, by where each lies on the topic.

Each partition is a lane, numbered from 1. Lane 0 holds the predictions that the index had before it noted offsets. A
lane's predictions before `first_kept` are forgotten. Some before `gap_end` were deleted by Kafka before they were read.
"""

import contextlib
import heapq
import sqlite3
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lookback.core.kafka.wire import Incoming
from lookback.producers.http.cursors import read_cursor, write_cursor

SCHEMA = """
CREATE TABLE IF NOT EXISTS listed (
    lane INTEGER, place INTEGER, sent INTEGER, time INTEGER, id TEXT NOT NULL UNIQUE, source TEXT,
    PRIMARY KEY (lane, place)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS lanes (lane INTEGER PRIMARY KEY, topic_id TEXT, first_kept INTEGER, gap_end INTEGER);
CREATE TRIGGER IF NOT EXISTS unlist AFTER DELETE ON images BEGIN
    UPDATE lanes SET first_kept = max(first_kept, (SELECT place + 1 FROM listed WHERE id = old.id))
    WHERE lane = (SELECT lane FROM listed WHERE id = old.id);
    DELETE FROM listed WHERE id = old.id;
END
"""
LATEST = "latest"
_MOST_SCANNED = 5000
"""A filter may leave out most rows, and other requests wait while this one looks."""


class Listed(NamedTuple):
    """A prediction's record, with its image's id, time and source."""

    record: Incoming
    id: str
    time: int
    source: str | None


class Page(NamedTuple):
    predictions: list[bytes]
    cursor: str
    more: bool
    """Whether the next page can be asked for at once."""
    missed: bool
    """Whether predictions between the two cursors are no longer kept."""


class PredictionPages:
    """The caller commits each change, together with its own to the index."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @property
    def topic_id(self) -> str | None:
        """None until the server has reached the broker for the first time."""
        found = self._database.execute("SELECT topic_id FROM lanes LIMIT 1").fetchone()
        return str(found[0]) if found else None

    def resume(self, topic_id: str, offsets: Mapping[int, int], skipped: Iterable[int]) -> None:
        """Reading goes on from these partitions' `offsets`. In the `skipped` ones, Kafka has deleted unread records."""
        if self.topic_id is None:
            self._database.execute(
                "INSERT OR IGNORE INTO listed SELECT 0, rowid, 0, 0, id, NULL FROM images WHERE prediction IS NOT NULL"
            )
        lanes = [(0, topic_id, 0), *((partition + 1, topic_id, offset) for partition, offset in offsets.items())]
        self._database.executemany("INSERT OR IGNORE INTO lanes VALUES (?, ?, ?, 0)", lanes)
        gaps = [(offsets[partition], partition + 1) for partition in skipped]
        self._database.executemany("UPDATE lanes SET gap_end = ? WHERE lane = ?", gaps)

    def add(self, predictions: Iterable[Listed]) -> None:
        """An id's first prediction stands, since the topic may repeat one after a crash."""
        rows = [
            (record.partition + 1, record.offset, record.timestamp_ms, time, id_, source)
            for record, id_, time, source in predictions
        ]
        self._database.executemany("INSERT OR IGNORE INTO listed VALUES (?, ?, ?, ?, ?, ?)", rows)

    def page(self, cursor: str | None, limit: int, source: str | None) -> Page:
        """Up to `limit` predictions after the cursor. Raises `RefusedError` for a cursor that is not this run's."""
        topic_id = self.topic_id or ""
        lanes = self._database.execute("SELECT lane, first_kept, gap_end FROM lanes").fetchall()
        given = read_cursor(cursor, topic_id) if cursor and cursor != LATEST else []
        places = given + [0] * (len(lanes) - len(given))
        missed = bool(given) and any(places[lane] < first_kept for lane, first_kept, _ in lanes)
        for lane, first_kept, gap_end in lanes:
            places[lane] = max(first_kept, max(self._end(lane), gap_end) if cursor == LATEST else places[lane])
        before = list(places)
        ids, more = self._advance(places, limit, source)
        for lane, _, gap_end in lanes:
            places[lane] = places[lane] if more else max(places[lane], gap_end)
            missed |= before[lane] < gap_end <= places[lane]
        query = "SELECT prediction FROM images WHERE id = ?"
        found = [self._database.execute(query, [id_]).fetchone()[0] for id_ in ids]
        return Page(found, write_cursor(topic_id, places), more, missed)

    def _advance(self, places: list[int], limit: int, source: str | None) -> tuple[list[str], bool]:
        """Move `places` past one page. Returns its ids, and whether rows remain. A merge keeps each lane's order."""
        query = "SELECT sent, time, lane, place, id, source FROM listed WHERE lane = ? AND place >= ? ORDER BY place"
        ids: list[str] = []
        with contextlib.ExitStack() as stack:
            lanes = [
                stack.enter_context(contextlib.closing(self._database.execute(query, start)))
                for start in enumerate(places)
            ]
            for scanned, (_, _, lane, place, id_, its_source) in enumerate(heapq.merge(*lanes)):
                if len(ids) == limit or scanned == _MOST_SCANNED:
                    return ids, True
                places[lane] = place + 1
                if source in (None, its_source):
                    ids.append(id_)
        return ids, False

    def _end(self, lane: int) -> int:
        (last,) = self._database.execute("SELECT max(place) FROM listed WHERE lane = ?", [lane]).fetchone()
        return 0 if last is None else int(last) + 1
