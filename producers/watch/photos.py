"""Turns the files of a watched folder into images: each one once, and only when it is whole."""

import contextlib
import heapq
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_ID_BYTES, Image, Rejection, digest
from lookback.core.image_bytes import ImageBytes, Reference
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.objects import StoreError
from lookback.core.settings.schema import Settings
from lookback.producers import photos
from lookback.producers.watch.names import StoredMatcher
from lookback.producers.watch.notes import Notes
from lookback.producers.watch.place import LocalFolder, Place
from lookback.producers.watch.prefix import WatchedPrefix
from lookback.producers.watch.scan import Stamp

logger = logging.getLogger(__name__)

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_files (path BLOB PRIMARY KEY, stamp TEXT, problem TEXT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_photos (id TEXT PRIMARY KEY, digest INTEGER, time INTEGER) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_reused (id TEXT PRIMARY KEY) WITHOUT ROWID",
    # The path of each photo whose id is spelled otherwise.
    "CREATE TABLE IF NOT EXISTS watched_odd_paths (id TEXT PRIMARY KEY, path BLOB) WITHOUT ROWID",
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
        folder: Path | str,
        settings: Settings,
        database: sqlite3.Connection,
        clock: Clock,
        limit: ImageLimit | None = None,
    ) -> None:
        """`folder` is text for a prefix in object storage. `limit` is given on Kafka, where such photos go by name."""
        self._limit = limit
        self.version = 0
        """Rises whenever `matcher` or `taken` may give another answer."""
        self._database, self._shrink = database, settings.files.shrink
        self._clock, self._has_sources = clock, settings.files.source_folders
        self._unreadable: dict[str, str] = {}
        """The files that could not be read at the last try, each with the cause."""
        self._quiet_span, self._patience = map(settings.duration, (settings.files.settle, settings.files.patience))
        self._pending: dict[str, tuple[Stamp, int, int]] = {}
        """For each path: the file's stamp, since when it has had that stamp, and when it is to be read."""
        self._pending_ids: Counter[str] = Counter()
        """How many of those paths have each id."""
        self._queue: list[tuple[int, str]] = []
        for statement in _SCHEMA:
            database.execute(statement)
        self._note_source_setting(notes := Notes(database))
        self._note_odd_paths(notes)
        self.matcher = StoredMatcher(database, notes, self._all_ids, self._has_found)
        """A matcher for every photo found so far, read or not."""
        self._place: Place = WatchedPrefix(folder, settings) if isinstance(folder, str) else LocalFolder(folder, notes)
        for path, stamp in self._place.everything():
            self._queue_if_changed(path, stamp, clock.steady(), at_start=True)

    def _note_odd_paths(self, notes: Notes) -> None:
        """Fill that table for a run that began without it."""
        if not notes.get("odd paths"):
            for (path,) in self._database.execute("SELECT path FROM watched_files"):
                self._note_path(os.fsdecode(path))
            notes.set("odd paths", "noted")

    def _note_path(self, path: str) -> None:
        if not path.isascii() and (id_ := photos.photo_id(PurePath(path))) != path:
            self._database.execute("REPLACE INTO watched_odd_paths VALUES (?, ?)", [id_, os.fsencode(path)])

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
        self._place.close()

    def has_taken_any(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM watched_photos LIMIT 1").fetchone())

    def image(self, id_: str, time: int, data: ImageBytes) -> Image:
        return Image(id_, time, data, photos.top_folder(id_) if self._has_sources else None)

    def problems(self) -> list[str]:
        """What keeps photos from being read now, each with its remedy."""
        if outage := self._place.outage:
            return [outage]
        found = [self._place.problem] if self._place.problem else []
        while self._unreadable:
            path, cause = next(iter(self._unreadable.items()))
            if self._place.has(path):
                others = ", and perhaps others" if len(self._unreadable) > 1 else ""
                remedy = "Make the photos readable for Lookback's user, or move them away."
                return [*found, f"The watcher is leaving out {self._place}/{path}{others}. {cause} {remedy}"]
            del self._unreadable[path]
        return found

    def __len__(self) -> int:
        """How many files are yet to be read."""
        return len(self._pending)

    @property
    def is_starting(self) -> bool:
        """Whether some photos that were there at the start are yet to be found, so that a name cannot be matched."""
        return self._place.is_starting

    @property
    def is_worth_reading(self) -> bool:
        return self._place.is_worth_reading

    def _all_ids(self) -> Iterator[str]:
        yield from (id_ for (id_,) in self._database.execute("SELECT id FROM watched_photos"))
        yield from self._pending_ids

    def _has_found(self, id_: str) -> bool:
        query = "SELECT 1 FROM watched_photos WHERE id = ?"
        return id_ in self._pending_ids or bool(self._database.execute(query, [id_]).fetchone())

    def taken(self, id_: str) -> Taken | None:
        """What became of a photo. It is None while the file is yet to be read, or to be read again."""
        if id_ in self._pending_ids:
            return None
        query = "SELECT time, digest, id IN watched_reused FROM watched_photos WHERE id = ?"
        row = self._database.execute(query, [id_]).fetchone()
        return Taken(*row) if row else None

    def digest_of(self, id_: str, data: ImageBytes) -> int | None:
        """The digest of what `take` or `read_again` has just given for a photo."""
        if not isinstance(data, Reference):
            return digest(bytes(data))
        (hashed,) = self._database.execute("SELECT digest FROM watched_photos WHERE id = ?", [id_]).fetchone()
        return int(hashed)

    def read_again(self, id_: str, shrink: int | None) -> ImageBytes | None:
        """What to send for a photo that was taken before. None if its file has gone or changed. Raises `StoreError`."""
        if not (taken := self.taken(id_)):
            return None
        odd = self._database.execute("SELECT path FROM watched_odd_paths WHERE id = ?", [id_]).fetchone() or ()
        for path in (id_, *map(os.fsdecode, odd)):
            with contextlib.suppress(BadRecordError, FileNotFoundError):
                if digest(data := self._place.read(path, shrink)) == taken.digest:
                    return self._whole(id_, path, data, shrink)
        return None

    def look(self, now: int) -> None:
        at_start = self.is_starting
        for path, stamp in self._place.changed(now):
            self._queue_if_changed(path, stamp, now, at_start)

    def is_ready(self, now: int) -> bool:
        return bool(self._queue) and self._queue[0][0] <= now and self.is_worth_reading

    def next_id(self) -> str:
        """The id of the file that `take` will deal with next."""
        return photos.photo_id(PurePath(self._queue[0][1]))

    def take(self, now: int) -> Image | Rejection | None:
        """Deal with the file that has been still for longest. Returns None if it gives no event."""
        due, path = heapq.heappop(self._queue)
        if path not in self._pending or self._pending[path][2] != due:
            return None  # The file has changed since, and has a later place in the queue.
        seen, since, _ = self._pending.pop(path)
        id_ = photos.photo_id(PurePath(path))
        self._pending_ids[id_] -= 1
        if not self._pending_ids[id_]:
            del self._pending_ids[id_]
        data: bytes | None = None
        result: ImageBytes | BadRecordError = b""
        try:
            if (stamp := self._place.stamp_now(path, seen)) == seen:
                try:
                    result = self._whole(id_, path, data := self._place.read(path, self._shrink), self._shrink)
                except BadRecordError as error:
                    result = error
                stamp = self._place.stamp_now(path, seen)
        except OSError:
            self.version += 1  # The file has gone, and a label cannot mean it.
            return None
        except StoreError:
            self._hold(path, seen, since, now - since)  # It goes last, so that one bad object holds up no others.
            return None
        if stamp != seen:
            self._hold(path, stamp, now, self._quiet_span)
            return None
        if _seems_unfinished(data, result) and now < since + self._patience:
            self._hold(path, seen, since, self._patience)
            return None
        return self._record(path, stamp, None if data is None else digest(data), result, self._clock.wall())

    def _record(
        self, path: str, stamp: Stamp, hashed: int | None, result: ImageBytes | BadRecordError, wall: int
    ) -> Image | Rejection | None:
        id_, before = photos.photo_id(PurePath(path)), self._known(path)
        self.version += 1
        if isinstance(result, BadRecordError) and result.reason == "unreadable":
            self._unreadable[path] = str(result)
        else:
            self._unreadable.pop(path, None)
        first = self._database.execute("SELECT digest FROM watched_photos WHERE id = ?", [id_]).fetchone()
        if not first or first[0] is None:
            row = [id_, None, None] if isinstance(result, BadRecordError) else [id_, hashed, wall]
            self._database.execute("REPLACE INTO watched_photos VALUES (?, ?, ?)", row)
        elif hashed == first[0]:
            self._database.execute("DELETE FROM watched_reused WHERE id = ?", [id_])
            self._remember(path, stamp, None)
            return None
        elif hashed is not None or (isinstance(result, BadRecordError) and result.reason == "too_large"):
            self._database.execute("REPLACE INTO watched_reused VALUES (?)", [id_])
            result = BadRecordError("conflict", "This name came before, with other bytes. Give the file a new name.")
        if not isinstance(result, BadRecordError):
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
        self._note_path(path)

    def _whole(self, id_: str, path: str, file: bytes, shrink: int | None) -> ImageBytes:
        """What to send. A photo that had to be shrunk is no longer the stored object. Raises `BadRecordError`."""
        if len(id_.encode()) > MAX_ID_BYTES:
            raise BadRecordError("bad_id", f"The path has more than {MAX_ID_BYTES:,} bytes. Shorten it.")
        data = photos.ready_to_send(file, shrink)
        if self._limit and data is file and (reference := self._place.reference(path, file)):
            return reference
        if self._limit and len(data) > self._limit.bytes:
            raise BadRecordError("too_large", self._limit.explain(len(data)))
        return data

    def _queue_if_changed(self, path: str, stamp: Stamp, now: int, at_start: bool = False) -> None:
        """Queue a new or changed file. Its own times count only at the start, as a file server's clock may be off."""
        known, problem = (self._pending[path][0].text, None) if path in self._pending else self._known(path)
        # Without any change to the file, a drive may come back, and a restart may bring --shrink.
        if known != stamp.text or problem == "unreadable" or (at_start and problem == "too_large"):
            self._hold(path, stamp, now - stamp.age(self._clock.wall()) if at_start else now, self._quiet_span)
        if known != stamp.text:
            self.matcher.add(photos.photo_id(PurePath(path)))
            self.version += 1

    def _hold(self, path: str, stamp: Stamp, since: int, wait: int) -> None:
        if path not in self._pending:
            self._pending_ids[photos.photo_id(PurePath(path))] += 1
        self._pending[path] = stamp, since, since + wait
        heapq.heappush(self._queue, (since + wait, path))


def _seems_unfinished(data: bytes | None, result: ImageBytes | BadRecordError) -> bool:
    if isinstance(result, BadRecordError):
        return result.reason in ("undecodable", "unreadable")
    return data is not None and data.endswith(_UNWRITTEN)
