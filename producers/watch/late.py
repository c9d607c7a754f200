"""Sends a watched photo again ahead of its label, if the join may no longer hold the photo."""

import contextlib
import logging
import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from lookback.core.clock import Clock
from lookback.core.events import Image, Label
from lookback.core.image_bytes import ImageBytes
from lookback.core.objects import StoreError
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.producers.watch.photos import WatchedPhotos

logger = logging.getLogger(__name__)

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_copies (id TEXT PRIMARY KEY, digest INTEGER, shrink INTEGER, sent INTEGER, "
    "wait INTEGER, labeled INTEGER) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_lost (id TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_postponed (id TEXT, time INTEGER, label TEXT)",
    "CREATE INDEX IF NOT EXISTS watched_postponed_by_id ON watched_postponed (id)",
)
_DAY = 86_400 * SECOND
_LONGEST_MARGIN = _DAY
_FORMAT_1_WAIT = 14 * _DAY


class LocalRun(NamedTuple):
    """What a watcher can ask of the other stages when they run in its own process."""

    join_holds: Callable[[str], bool]
    predicted_digest: Callable[[str], int | None]
    """The digest of the bytes that the learner got under an id, if it remembers."""


class _Copy(NamedTuple):
    """The copy of a photo that was sent last."""

    digest: int | None
    shrink: int | None
    sent: int
    """By the wall clock. The join's clock stands still while it is stopped, so it can only have counted less."""
    wait: int
    """The shortest wait that the run has had since."""
    labeled: bool
    """Whether a class has reached the photo. The archive then has it, and takes corrections without another copy."""


class LatePhotos:
    """Photos that a run of format 1 sent have no `_Copy`. Nothing is known of their wait, so it may be over."""

    def __init__(
        self,
        photos: WatchedPhotos,
        settings: Settings,
        database: sqlite3.Connection,
        clock: Clock,
        local: LocalRun | None,
    ) -> None:
        self._photos, self._database, self._clock, self._local = photos, database, clock, local
        self._shrink, self._has_archive = settings.files.shrink, settings.archive.size > 0
        self._own_wait, self._wait = settings.wait_length, -1
        self._has_warned = False
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        # A table would otherwise be made outside the caller's transaction, and outlive a crash without its rows.
        if not database.in_transaction:
            database.execute("BEGIN")
        for statement in _SCHEMA:
            database.execute(statement)
        if "watched_lost" not in tables and "watched_labels" in tables:
            self._find_lost_labels()
        self._may_have_lost = "watched_labels" in tables
        self.note_wait(self._own_wait)

    def note_wait(self, wait: int) -> None:
        if (wait := min(wait, self._own_wait)) != self._wait:
            self._wait = wait
            self._database.execute("UPDATE watched_copies SET wait = ? WHERE wait > ? AND NOT labeled", [wait, wait])

    def on_photo(self, image: Image) -> None:
        hashed = self._photos.digest_of(image.id, image.data)
        self._save(image.id, _Copy(hashed, self._shrink, self._clock.wall(), self._wait, False))

    def with_photo(self, label: Label) -> list[Image | Label]:
        """A label after its photo, if it needs one. While object storage cannot give the photo, the label is kept."""
        query = "SELECT 1 FROM watched_postponed WHERE id = ?"
        if not self._database.execute(query, [label.id]).fetchone():  # An id's labels stay in their order.
            with contextlib.suppress(StoreError):
                return [*filter(None, [self._photo_for(label)]), label]
        self._database.execute("INSERT INTO watched_postponed VALUES (?, ?, ?)", label[:3])
        return []

    def postponed(self) -> list[Image | Label]:
        """The next label that `with_photo` has kept, after its photo. Empty if none can go now."""
        query = "SELECT rowid, * FROM watched_postponed ORDER BY rowid LIMIT 1"
        if not self._photos.is_worth_reading or not (row := self._database.execute(query).fetchone()):
            return []
        try:
            photo = self._photo_for(label := Label(*row[1:]))
        except StoreError:
            return []
        self._database.execute("DELETE FROM watched_postponed WHERE rowid = ?", row[:1])
        return [photo, label] if photo else [label]

    def _photo_for(self, label: Label) -> Image | None:
        """The photo to send just ahead of this label, if it needs one. It keeps its first time."""
        if label.label is None:
            return None
        copy = self._copy(label.id)
        if copy and copy.labeled and self._has_archive:
            return None
        if self._surely_waits(label.id, copy):
            self._database.execute("UPDATE watched_copies SET labeled = 1 WHERE id = ?", [label.id])
            return None
        taken, found = self._photos.taken(label.id), self._same_bytes(label.id, copy)
        if not taken or taken.time is None or not found:
            self._warn_once(label.id)
            return None
        data, shrink = found
        self._save(
            label.id, _Copy(self._photos.digest_of(label.id, data), shrink, self._clock.wall(), self._wait, True)
        )
        return self._photos.image(label.id, taken.time, data)

    def lost_label(self) -> Label | None:
        """The next label that a run of format 1 may have let expire, to be sent once more if its photo is there."""
        while self._may_have_lost:
            query = "SELECT id, time, label FROM watched_lost CROSS JOIN watched_labels USING (id) LIMIT 1"
            if not (row := self._database.execute(query).fetchone()):
                self._may_have_lost = False
            elif self._photos.taken(row[0]) is None:  # Its file is yet to be read again.
                return None
            else:
                self._database.execute("DELETE FROM watched_lost WHERE id = ?", [row[0]])
                if row[2] is not None and not self._copy(row[0]) and self._same_bytes(row[0], None):
                    return Label(*row)
        return None

    def _find_lost_labels(self) -> None:
        self._database.execute(
            "INSERT INTO watched_lost SELECT id FROM watched_labels AS label JOIN watched_photos AS photo USING (id) "
            "WHERE label.label IS NOT NULL AND label.time - photo.time > ?",
            [min(self._own_wait, _FORMAT_1_WAIT)],
        )

    def _surely_waits(self, id_: str, copy: _Copy | None) -> bool:
        if self._local:
            return self._local.join_holds(id_)
        if not copy:
            return False
        wait = min(copy.wait, self._wait)
        margin = min(wait // 2, _LONGEST_MARGIN)  # The label needs time to reach the broker, and the clock may be off.
        return -margin <= self._clock.wall() - copy.sent < wait - margin

    def _same_bytes(self, id_: str, copy: _Copy | None) -> tuple[ImageBytes, int | None] | None:
        """The bytes that were sent before, and their `--shrink`. The learner would reject any others as a conflict."""
        wanted = copy.digest if copy else self._local.predicted_digest(id_) if self._local else None
        for shrink in [copy.shrink] if copy else dict.fromkeys([self._shrink, None]):
            data = self._photos.read_again(id_, shrink)
            if data is not None and wanted in (None, self._photos.digest_of(id_, data)):
                return data, shrink
        return None

    def _copy(self, id_: str) -> _Copy | None:
        query = "SELECT digest, shrink, sent, wait, labeled FROM watched_copies WHERE id = ?"
        return _Copy(*row) if (row := self._database.execute(query, [id_]).fetchone()) else None

    def _save(self, id_: str, copy: _Copy) -> None:
        self._database.execute("REPLACE INTO watched_copies VALUES (?, ?, ?, ?, ?, ?)", [id_, *copy])

    def _warn_once(self, id_: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The photo %r cannot be read again as it first came, so its label expires if the wait is over. "
                "Leave photos in the folder, unchanged, until they are labeled.",
                id_,
            )
