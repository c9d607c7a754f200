"""What Label Studio has said, and the labels that follow from it.

A deletion names only annotation ids, and a webhook is tried only once. So each annotation is stored before
anything is sent, and a label stays in the outbox until the broker has it.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.events import Label
from lookback.producers.intake.image_index import ImageIndex, file_key

SCHEMA = """
CREATE TABLE IF NOT EXISTS annotations (
    id TEXT PRIMARY KEY, task TEXT, name TEXT NOT NULL, label TEXT, time INTEGER NOT NULL,
    file TEXT NOT NULL, image TEXT, matched INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS annotations_by_image ON annotations (image);
CREATE INDEX IF NOT EXISTS annotations_by_task ON annotations (task);
CREATE INDEX IF NOT EXISTS annotations_unmatched ON annotations (file) WHERE NOT matched;
CREATE TABLE IF NOT EXISTS deleted (id TEXT PRIMARY KEY, time INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS labels (image TEXT PRIMARY KEY, label TEXT, time INTEGER NOT NULL, sent INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS outbox ON labels (image) WHERE NOT sent
"""


class Annotation(NamedTuple):
    id: str
    task: str | None
    name: str
    label: str | None
    time: int


class Changes(NamedTuple):
    """What one webhook or export says."""

    annotations: Sequence[Annotation] = ()
    deleted: Sequence[str] = ()
    whole_tasks: Sequence[tuple[str, int]] = ()
    """Tasks that had no other annotations than these, each with the time as of which that holds."""


class Applied(NamedTuple):
    unmatched: list[str]
    """Names that fit no image yet."""
    ambiguous: list[str]
    """A message for each name that fits several."""
    unknown: list[str]
    """Deleted annotations that were never heard of."""


class StudioStore:
    def __init__(self, database: sqlite3.Connection, index: ImageIndex) -> None:
        self._database, self._index = database, index
        index.on_images = self._notice
        self._unmatched = {file for (file,) in database.execute("SELECT file FROM annotations WHERE NOT matched")}
        self._retry = set(self._unmatched)

    def apply(self, changes: Changes, now: int) -> Applied:
        """Store the changes, and put the labels that follow in the outbox. A repeat changes nothing."""
        applied, touched = Applied([], [], []), set[str | None]()
        listed = {annotation.id for annotation in changes.annotations}
        with self._database:
            gone = [(id_, now) for id_ in changes.deleted]
            for task, as_of in changes.whole_tasks:
                older = self._database.execute("SELECT id FROM annotations WHERE task = ? AND time <= ?", [task, as_of])
                gone += [(id_, as_of) for (id_,) in older if id_ not in listed]
            for id_, time in gone:
                touched.add(self._delete(id_, time, applied))
            for annotation in changes.annotations:
                touched |= self._put(annotation, applied)
            self._settle(touched, now)
        return Applied(*(list(dict.fromkeys(listed)) for listed in applied))

    def _notice(self, ids: Iterable[str]) -> None:
        """Hear of images that an unmatched annotation may have meant."""
        if self._unmatched:
            self._retry |= self._unmatched.intersection(map(file_key, ids))

    def rematch(self, now: int) -> None:
        """Settle the annotations whose image has come since."""
        files, self._retry = self._retry, set()
        touched = set[str | None]()
        with self._database:
            for file in files:
                self._unmatched.discard(file)
                rows = self._database.execute("SELECT id, name FROM annotations WHERE file = ? AND NOT matched", [file])
                for id_, name in rows.fetchall():
                    try:
                        image = self._index.match(name)
                    except BadRecordError:
                        self._unmatched.add(file)
                        continue
                    self._database.execute("UPDATE annotations SET image = ?, matched = 1 WHERE id = ?", [image, id_])
                    touched |= {image, name}  # Its label went out under the bare name.
            self._settle(touched, now)

    def outbox(self, most: int) -> list[Label]:
        rows = self._database.execute("SELECT image, time, label FROM labels WHERE NOT sent LIMIT ?", [most])
        return [Label(*row) for row in rows]

    def mark_sent(self, labels: Iterable[Label]) -> None:
        with self._database:
            self._database.executemany(
                "UPDATE labels SET sent = 1 WHERE image = ? AND time = ?", [(one.id, one.time) for one in labels]
            )

    def _delete(self, id_: str, time: int, applied: Applied) -> str | None:
        row = self._database.execute("SELECT image, time FROM annotations WHERE id = ?", [id_]).fetchone()
        if row:
            self._database.execute("DELETE FROM annotations WHERE id = ?", [id_])
            self._database.execute("REPLACE INTO deleted VALUES (?, ?)", [id_, max(time, row[1])])
        elif self._database.execute("INSERT OR IGNORE INTO deleted VALUES (?, ?)", [id_, time]).rowcount:
            applied.unknown.append(id_)
        return row[0] if row else None

    def _put(self, new: Annotation, applied: Applied) -> set[str | None]:
        """The images whose label may change. Webhooks may overtake each other: an earlier version changes nothing."""
        if self._database.execute("SELECT 1 FROM deleted WHERE id = ? AND time >= ?", [new.id, new.time]).fetchone():
            return set()
        old = self._database.execute("SELECT time, name, image, matched FROM annotations WHERE id = ?", [new.id])
        time, name, former, matched = old.fetchone() or (new.time, None, None, False)
        if time > new.time:
            return set()
        image = former
        if not (matched and name == new.name):  # Once matched, it stays so, though a namesake may come.
            try:
                image, matched = self._index.match(new.name), True
            except BadRecordError as error:
                image, matched = None, False
                self._unmatched.add(file_key(new.name))
                if error.reason == "ambiguous":
                    applied.ambiguous.append(f"{error} For an upload, give its task an image_id.")
                else:
                    image = new.name  # It may be the very id of an image that is still to come.
                    applied.unmatched.append(new.name)
        self._database.execute(
            "REPLACE INTO annotations VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [*new, file_key(new.name), image, matched]
        )
        return {former, image}

    def _settle(self, images: set[str | None], now: int) -> None:
        """The learner lets the latest label stand, so an older annotation that takes over is dated anew."""
        for image in images - {None}:
            standing = self._database.execute(
                "SELECT label, time FROM annotations WHERE image = ? AND label IS NOT NULL "
                "ORDER BY time DESC, length(id) DESC, id DESC LIMIT 1",
                [image],
            ).fetchone()
            last = self._database.execute("SELECT label, time FROM labels WHERE image = ?", [image]).fetchone()
            label = standing[0] if standing else None
            if standing and (not last or standing[1] > last[1]):
                time = standing[1]
            elif last and last[0] != label:
                time = max(now, last[1] + 1)
            else:
                continue
            self._database.execute("REPLACE INTO labels VALUES (?, ?, ?, 0)", [image, label, time])
