"""Turns the files of a watched folder into images: each one once, and only when it is whole."""

import heapq
import os
import sqlite3
from pathlib import Path, PurePath
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_ID_BYTES, Image, SetAside, digest
from lookback.core.settings import Settings
from lookback.producers import photos
from lookback.producers.matching import Matcher
from lookback.producers.watch_folder import FolderChanges

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_files (path BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_photos (id TEXT PRIMARY KEY, digest INTEGER, time INTEGER) WITHOUT ROWID",
)
_UNWRITTEN = bytes(512)
"""How a file ends that was given its full size first, as Windows does when it copies."""


class Stamp(NamedTuple):
    """Differs whenever a file has been written to."""

    text: str
    modified: int
    changed: int

    @classmethod
    def of(cls, path: str | Path) -> "Stamp":
        status = os.stat(path)  # noqa: PTH116 - A sweep has no time to make a Path of each name.
        modified, changed = status.st_mtime_ns // 1000, status.st_ctime_ns // 1000
        return cls(f"{status.st_size}:{modified}:{changed}", modified, changed)


class Taken(NamedTuple):
    time: int | None
    """The image's event time, or None if its file was rejected."""


class WatchedPhotos:
    """What it has given out is written to the database, for the caller to commit once that is safe."""

    def __init__(self, folder: Path, settings: Settings, database: sqlite3.Connection, now: int) -> None:
        self.version = 0
        """Rises whenever `matcher` may answer otherwise."""
        self._folder, self._database, self._shrink = folder, database, settings.files.shrink
        self._settle, self._patience = map(settings.duration, (settings.files.settle, settings.files.patience))
        self._pending: dict[str, tuple[str, int, int]] = {}
        """By path: its stamp, since when it has had it, and when it is to be read."""
        self._queue: list[tuple[int, str]] = []
        self._matcher: Matcher | None = None
        for statement in _SCHEMA:
            database.execute(statement)
        self._changes = FolderChanges(folder)
        for path in self._changes.everything():
            self._notice(path, now, trust_clock=True)

    def close(self) -> None:
        self._changes.close()

    def __len__(self) -> int:
        """The files that are yet to be read."""
        return len(self._pending)

    @property
    def matcher(self) -> Matcher:
        """Over every photo found so far, read or not."""
        if self._matcher is None:
            self._matcher = Matcher()
            for (id_,) in self._database.execute("SELECT id FROM watched_photos"):
                self._matcher.add(id_)
            for path in self._pending:
                self._matcher.add(photos.photo_id(PurePath(path)))
        return self._matcher

    def taken(self, id_: str) -> Taken | None:
        row = self._database.execute("SELECT time FROM watched_photos WHERE id = ?", [id_]).fetchone()
        return Taken(*row) if row else None

    def look(self, now: int) -> None:
        for path in self._changes.changed():
            self._notice(path, now)

    def is_ready(self, now: int) -> bool:
        return bool(self._queue) and self._queue[0][0] <= now

    def take(self, now: int) -> Image | SetAside | None:
        """Deal with the file that has been still for longest. None if that gives nothing new."""
        due, path = heapq.heappop(self._queue)
        if path not in self._pending or self._pending[path][2] != due:
            return None  # It has changed since, and has a later place in the queue.
        seen, since, _ = self._pending.pop(path)
        id_, file = photos.photo_id(PurePath(path)), self._folder / path
        data, sent, problem = b"", b"", None
        try:
            if (stamp := Stamp.of(file)).text == seen:
                try:
                    sent = self._whole(id_, data := photos.read_file(file, self._shrink))
                except BadRecordError as error:
                    problem = error
                stamp = Stamp.of(file)
        except OSError:
            self._matcher, self.version = None, self.version + 1  # It has gone, and a label cannot mean it.
            return None
        if stamp.text != seen:
            return self._hold(path, stamp.text, now, self._settle)
        unfinished = problem.reason in ("undecodable", "unreadable") if problem else data.endswith(_UNWRITTEN)
        if unfinished and now < since + self._patience:
            return self._hold(path, seen, since, self._patience)

        self._database.execute("REPLACE INTO watched_files VALUES (?, ?)", [os.fsencode(path), seen])
        first = self._database.execute("SELECT digest FROM watched_photos WHERE id = ?", [id_]).fetchone()
        if first and first[0] is not None:
            if first[0] == digest(data):
                return None
            problem = BadRecordError("conflict", "This name came before, with other bytes. Give the file a new name.")
        else:
            row = [id_, None, None] if problem else [id_, digest(data), now]
            self._database.execute("REPLACE INTO watched_photos VALUES (?, ?, ?)", row)
        if problem:  # With the file's own time, so that the notice is the same if a crash repeats it.
            return SetAside(id_, "image", "producer", problem.reason, str(problem), max(0, min(stamp.modified, now)))
        return Image(id_, now, sent)

    def _whole(self, id_: str, data: bytes) -> bytes:
        """The bytes to send. Only decoding shows that a file is all there. Raises `BadRecordError`."""
        if len(id_.encode()) > MAX_ID_BYTES:
            raise BadRecordError("bad_id", f"The path has more than {MAX_ID_BYTES:,} bytes. Shorten it.")
        if self._shrink and (small := photos.shrunk(data, self._shrink)) is not data:
            return small
        photos.require_whole(data)
        return data

    def _notice(self, path: str, now: int, trust_clock: bool = False) -> None:
        """A file server's clock may be off, so a file's own times count only for those that were there at the start."""
        try:
            stamp = Stamp.of(f"{self._folder}/{path}")
        except OSError:
            return
        query = "SELECT stamp FROM watched_files WHERE path = ?"
        known = self._pending.get(path) or self._database.execute(query, [os.fsencode(path)]).fetchone()
        if not known or known[0] != stamp.text:
            self._hold(path, stamp.text, min(stamp.changed, now) if trust_clock else now, self._settle)
            if self._matcher is not None:
                self._matcher.add(photos.photo_id(PurePath(path)))
            self.version += 1

    def _hold(self, path: str, stamp: str, since: int, wait: int) -> None:
        self._pending[path] = stamp, since, since + wait
        heapq.heappush(self._queue, (since + wait, path))
