"""Turns the files of a watched folder into images: each one once, and only when it is whole."""

import heapq
import logging
import os
import sqlite3
import unicodedata
from pathlib import Path, PurePath
from typing import NamedTuple

from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_ID_BYTES, Image, Rejection, digest
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.settings.schema import Settings
from lookback.producers import photos
from lookback.producers.label_formats.matching import Matcher
from lookback.producers.watch.mount import MountCheck
from lookback.producers.watch.notes import Notes
from lookback.producers.watch.scan import FolderChanges, Stamp

logger = logging.getLogger(__name__)

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_files (path BLOB PRIMARY KEY, stamp TEXT, problem TEXT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_photos (id TEXT PRIMARY KEY, digest INTEGER, time INTEGER) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_reused (id TEXT PRIMARY KEY) WITHOUT ROWID",
)
_UNWRITTEN = bytes(512)
"""How a file ends that was given its full size first, as Windows does when it copies."""


class Taken(NamedTuple):
    time: int | None
    """The image's event time, or None if its file was rejected."""
    digest: int | None
    is_reused: bool
    """Whether another photo has since been saved under its name."""


class WatchedPhotos:
    """Each image that is given out is written to the database. The caller commits once it has passed the image on.

    Each `now` is a reading of the steady clock.
    """

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        database: sqlite3.Connection,
        clock: Clock,
        limit: ImageLimit | None = None,
    ) -> None:
        self._limit = limit
        self.version = 0
        """Rises whenever `matcher` or `taken` may give another answer."""
        self._folder, self._database, self._shrink = folder, database, settings.files.shrink
        self._clock, self._has_sources = clock, settings.files.source_folders
        self._unreadable: dict[str, str] = {}
        """The files that could not be read at the last try, each with the cause."""
        self._quiet_span, self._patience = map(settings.duration, (settings.files.settle, settings.files.patience))
        self._pending: dict[str, tuple[str, int, int]] = {}
        """For each path: the file's stamp, since when it has had that stamp, and when it is to be read."""
        self._queue: list[tuple[int, str]] = []
        self._matcher: Matcher | None = None
        self._odd_paths: dict[str, str] | None = None
        """The path of each photo whose id is spelled otherwise. It is built when first needed."""
        for statement in _SCHEMA:
            database.execute(statement)
        self._note_source_setting(notes := Notes(database))
        self._mount = MountCheck(folder, notes)
        self._changes = FolderChanges(folder)
        for path in self._changes.everything():
            self._queue_if_changed(path, clock.steady(), at_start=True)

    def _note_source_setting(self, notes: Notes) -> None:
        had_sources = notes.get("source_folders") == "on"
        if had_sources == self._has_sources:
            return
        notes.set("source_folders", "on" if self._has_sources else "off")
        if had_sources:
            logger.warning(
                "This run took its sources from subfolders, and now files.source_folders is off. New photos get no "
                "source, so the cameras will seem silent. To keep them, restart with --set files.source_folders=true."
            )
        elif self.has_taken_any():
            logger.warning("From now on, a photo's source is its top subfolder. Photos that came before have none.")

    def close(self) -> None:
        self._changes.close()

    def has_taken_any(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM watched_photos LIMIT 1").fetchone())

    def image(self, id_: str, time: int, data: bytes) -> Image:
        return Image(id_, time, data, photos.top_folder(id_) if self._has_sources else None)

    def problems(self) -> list[str]:
        """What keeps photos from being read now, each with its remedy."""
        if self._mount.problem:
            return [self._mount.problem]
        found = [self._changes.problem] if self._changes.problem else []
        while self._unreadable:
            path, cause = next(iter(self._unreadable.items()))
            if os.path.lexists(self._folder / path):
                others = ", and perhaps others" if len(self._unreadable) > 1 else ""
                remedy = "Make the photos readable for Lookback's user, or move them away."
                return [*found, f"The watcher is leaving out {self._folder / path}{others}. {cause} {remedy}"]
            del self._unreadable[path]
        return found

    def __len__(self) -> int:
        """How many files are yet to be read."""
        return len(self._pending)

    @property
    def matcher(self) -> Matcher:
        """A matcher for every photo found so far, read or not."""
        if self._matcher is None:
            self._matcher = Matcher()
            for (id_,) in self._database.execute("SELECT id FROM watched_photos"):
                self._matcher.add(id_)
            for path in self._pending:
                self._matcher.add(photos.photo_id(PurePath(path)))
        return self._matcher

    def taken(self, id_: str) -> Taken | None:
        """What became of a photo. It is None while the file is yet to be read, or to be read again."""
        if id_ in self._pending or unicodedata.normalize("NFD", id_) in self._pending:
            return None
        query = "SELECT time, digest, id IN watched_reused FROM watched_photos WHERE id = ?"
        row = self._database.execute(query, [id_]).fetchone()
        return Taken(*row) if row else None

    def read_again(self, id_: str, shrink: int | None) -> bytes | None:
        """The bytes to send for a photo that was taken before. None if its file has gone or changed."""
        taken = self.taken(id_)
        try:
            data = photos.read_file(self._folder / self._path_of(id_), shrink)
            return self._whole(id_, data, shrink) if taken and digest(data) == taken.digest else None
        except BadRecordError:
            return None

    def _path_of(self, id_: str) -> str:
        if self._odd_paths is None:
            paths = (os.fsdecode(path) for (path,) in self._database.execute("SELECT path FROM watched_files"))
            self._odd_paths = {odd: path for path in paths if (odd := photos.photo_id(PurePath(path))) != path}
        return id_ if os.path.exists(self._folder / id_) else self._odd_paths.get(id_, id_)  # noqa: PTH110 - Path.exists can raise.

    def look(self, now: int) -> None:
        if self._mount.has_come_back(now):
            self._changes.scan_soon()
        for path in self._changes.changed():
            self._queue_if_changed(path, now)

    def is_ready(self, now: int) -> bool:
        return bool(self._queue) and self._queue[0][0] <= now

    def next_id(self) -> str:
        """The id of the file that `take` will deal with next."""
        return photos.photo_id(PurePath(self._queue[0][1]))

    def take(self, now: int) -> Image | Rejection | None:
        """Deal with the file that has been still for longest. Returns None if it gives no event."""
        due, path = heapq.heappop(self._queue)
        if path not in self._pending or self._pending[path][2] != due:
            return None  # The file has changed since, and has a later place in the queue.
        seen, since, _ = self._pending.pop(path)
        id_, file = photos.photo_id(PurePath(path)), self._folder / path
        data: bytes | None = None
        result: bytes | BadRecordError = b""
        try:
            if (stamp := Stamp.of(file)).text == seen:
                try:
                    result = self._whole(id_, data := photos.read_file(file, self._shrink), self._shrink)
                except BadRecordError as error:
                    result = error
                stamp = Stamp.of(file)
        except OSError:
            self._matcher, self.version = None, self.version + 1  # The file has gone, and a label cannot mean it.
            return None
        if stamp.text != seen:
            self._hold(path, stamp.text, now, self._quiet_span)
            return None
        if _seems_unfinished(data, result) and now < since + self._patience:
            self._hold(path, seen, since, self._patience)
            return None
        return self._record(path, stamp, None if data is None else digest(data), result, self._clock.wall())

    def _record(
        self, path: str, stamp: Stamp, hashed: int | None, result: bytes | BadRecordError, wall: int
    ) -> Image | Rejection | None:
        id_, before = photos.photo_id(PurePath(path)), self._known(path)
        self.version += 1
        if isinstance(result, BadRecordError) and result.reason == "unreadable":
            self._unreadable[path] = str(result)
        else:
            self._unreadable.pop(path, None)
        first = self._database.execute("SELECT digest FROM watched_photos WHERE id = ?", [id_]).fetchone()
        if not first or first[0] is None:
            row = [id_, hashed, wall] if isinstance(result, bytes) else [id_, None, None]
            self._database.execute("REPLACE INTO watched_photos VALUES (?, ?, ?)", row)
        elif hashed == first[0]:
            self._database.execute("DELETE FROM watched_reused WHERE id = ?", [id_])
            self._remember(path, stamp, None)
            return None
        elif hashed is not None or (isinstance(result, BadRecordError) and result.reason == "too_large"):
            self._database.execute("REPLACE INTO watched_reused VALUES (?)", [id_])
            result = BadRecordError("conflict", "This name came before, with other bytes. Give the file a new name.")
        if isinstance(result, bytes):
            self._remember(path, stamp, None)
            return self.image(id_, wall, result)
        if before == (stamp.text, result.reason):
            return None
        self._remember(path, stamp, result.reason)
        # It has the file's own time, so that the rejection is the same if a crash repeats it.
        return Rejection(id_, "image", "producer", result.reason, str(result), max(0, min(stamp.modified, wall)))

    def _known(self, path: str) -> tuple[str, str | None]:
        """The stamp with which a file was last read, and why it was rejected if it was."""
        query = "SELECT stamp, problem FROM watched_files WHERE path = ?"
        return self._database.execute(query, [os.fsencode(path)]).fetchone() or ("", None)

    def _remember(self, path: str, stamp: Stamp, problem: str | None) -> None:
        self._database.execute("REPLACE INTO watched_files VALUES (?, ?, ?)", [os.fsencode(path), stamp.text, problem])
        if self._odd_paths is not None and (id_ := photos.photo_id(PurePath(path))) != path:
            self._odd_paths[id_] = path

    def _whole(self, id_: str, data: bytes, shrink: int | None) -> bytes:
        """The bytes to send. Raises `BadRecordError`."""
        if len(id_.encode()) > MAX_ID_BYTES:
            raise BadRecordError("bad_id", f"The path has more than {MAX_ID_BYTES:,} bytes. Shorten it.")
        data = photos.ready_to_send(data, shrink)
        if self._limit and len(data) > self._limit.bytes:
            raise BadRecordError("too_large", self._limit.explain(len(data)))
        return data

    def _queue_if_changed(self, path: str, now: int, at_start: bool = False) -> None:
        """Queue a new or changed file. Its own times count only at the start, as a file server's clock may be off."""
        try:
            stamp = Stamp.of(f"{self._folder}/{path}")
        except OSError:
            return
        known, problem = (self._pending[path][0], None) if path in self._pending else self._known(path)
        # Without any change to the file, a drive may come back, and a restart may bring --shrink.
        if known != stamp.text or problem == "unreadable" or (at_start and problem == "too_large"):
            self._hold(path, stamp.text, now - stamp.age(self._clock.wall()) if at_start else now, self._quiet_span)
        if known != stamp.text:
            if self._matcher is not None:
                self._matcher.add(photos.photo_id(PurePath(path)))
            self.version += 1

    def _hold(self, path: str, stamp: str, since: int, wait: int) -> None:
        self._pending[path] = stamp, since, since + wait
        heapq.heappush(self._queue, (since + wait, path))


def _seems_unfinished(data: bytes | None, result: bytes | BadRecordError) -> bool:
    if isinstance(result, BadRecordError):
        return result.reason in ("undecodable", "unreadable")
    return data is not None and data.endswith(_UNWRITTEN)
