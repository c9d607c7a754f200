"""Stores Label Studio's annotations, and derives each image's label from them.

A deletion names only annotation ids, and a webhook is tried only once. So each annotation is stored before
anything is sent, and a label stays in the outbox until the broker has it.

A task is stored as one more annotation, with no class. Two tasks that name one image are then detected even if only
one of them is labeled.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.events import Label, Rejection
from lookback.producers.http.image_index import ImageIndex, file_key, stem_key
from lookback.producers.label_formats.matching import rival_names

SCHEMA = """
CREATE TABLE IF NOT EXISTS annotations (
    id TEXT PRIMARY KEY, task TEXT, name TEXT NOT NULL, upload TEXT, label TEXT, time INTEGER NOT NULL,
    file TEXT NOT NULL, image TEXT, matched INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS annotations_by_image ON annotations (image);
CREATE INDEX IF NOT EXISTS annotations_by_task ON annotations (task);
CREATE INDEX IF NOT EXISTS annotations_unmatched ON annotations (file) WHERE NOT matched;
CREATE TABLE IF NOT EXISTS deleted (id TEXT PRIMARY KEY, time INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS labels (image TEXT PRIMARY KEY, label TEXT, time INTEGER NOT NULL, sent INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS outbox ON labels (image) WHERE NOT sent;
CREATE TABLE IF NOT EXISTS rejections (
    time INTEGER PRIMARY KEY, reason TEXT NOT NULL, detail TEXT NOT NULL UNIQUE, sent INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS unsent_rejections ON rejections (time) WHERE NOT sent;
CREATE TABLE IF NOT EXISTS labels_topic (id TEXT PRIMARY KEY)
"""
_TASK = "task "
_MOST_SHOWN = 3
_MAX_DETAIL_LENGTH = 4000


class Annotation(NamedTuple):
    id: str
    task: str | None
    name: str
    upload: str | None
    """Tells two uploads of one name apart. None if the name is an id or a path."""
    label: str | None
    time: int


class Task(NamedTuple):
    id: str
    name: str
    upload: str | None
    time: int


class Changes(NamedTuple):
    """The contents of one webhook or export."""

    annotations: Sequence[Annotation] = ()
    deleted: Sequence[str] = ()
    whole_tasks: Sequence[tuple[str, int]] = ()
    """Tasks whose annotations are all listed here, each with the time at which the list was complete."""
    tasks: Sequence[Task] = ()
    deleted_tasks: Sequence[str] = ()


class Applied(NamedTuple):
    unmatched: list[str]
    """Names that fit no image in the index. Their labels go out under the name itself."""
    ambiguous: list[str]
    """A message for each name that fits several, and each image that different files fit."""
    unknown: list[str]
    """Deleted annotations that were never stored here."""


class StudioStore:
    def __init__(self, database: sqlite3.Connection, index: ImageIndex) -> None:
        self._database, self._index = database, index
        index.on_images = self._note_new_images
        self._load_unmatched()

    def resume(self, topic_id: str) -> None:
        """If the labels topic is a new one, as on a wiped broker, each label is sent again once its image is known."""
        with self._database:
            if self._database.execute("DELETE FROM labels_topic WHERE id != ?", [topic_id]).rowcount:
                self._database.execute("DELETE FROM labels")
                self._database.execute("UPDATE annotations SET image = NULL, matched = 0")
            self._database.execute("INSERT OR IGNORE INTO labels_topic VALUES (?)", [topic_id])
        self._load_unmatched()

    def _load_unmatched(self) -> None:
        self._unmatched = {file for (file,) in self._database.execute("SELECT file FROM annotations WHERE NOT matched")}
        self._retry = set(self._unmatched)

    def apply(self, changes: Changes, now: int) -> Applied:
        """Store the changes, and put the labels that follow in the outbox. A repeat changes nothing."""
        applied, touched = Applied([], [], []), set[str | None]()
        tasks = [Annotation(_TASK + one.id, one.id, one.name, one.upload, None, one.time) for one in changes.tasks]
        listed = {annotation.id for annotation in (*changes.annotations, *tasks)}
        with self._database:
            gone = [(id_, now) for id_ in changes.deleted]
            gone += [(_TASK + task, now) for task in changes.deleted_tasks]
            for task, as_of in changes.whole_tasks:
                older = self._database.execute("SELECT id FROM annotations WHERE task = ? AND time <= ?", [task, as_of])
                gone += [(id_, as_of) for (id_,) in older if id_ not in listed]
            for id_, time in gone:
                touched.add(self._delete(id_, time, applied))
            for annotation in (*changes.annotations, *tasks):
                touched |= self._put(annotation, applied)
            applied.ambiguous.extend(self._update_labels(touched, now))
        return Applied(*(list(dict.fromkeys(listed)) for listed in applied))

    def _note_new_images(self, ids: Iterable[str]) -> None:
        """Mark for `rematch` the unmatched annotations that these images may fit."""
        if self._unmatched:
            self._retry |= self._unmatched.intersection(key(id_) for id_ in ids for key in (file_key, stem_key))

    def rematch(self, now: int) -> list[str]:
        """Match the annotations whose image has come since. Returns what `Applied.ambiguous` holds."""
        files, self._retry = self._retry, set()
        touched, ambiguous = set[str | None](), []
        with self._database:
            for file in files:
                self._unmatched.discard(file)
                query = "SELECT id, name, label FROM annotations WHERE file = ? AND NOT matched"
                for id_, name, label in self._database.execute(query, [file]).fetchall():
                    try:
                        image = self._index.match(name)
                    except BadRecordError as error:
                        if error.reason == "ambiguous" and label is not None:
                            ambiguous.append(_several_images(error))
                        self._unmatched.add(file)
                        continue
                    self._database.execute("UPDATE annotations SET image = ?, matched = 1 WHERE id = ?", [image, id_])
                    touched |= {image, name}  # Its label went out under the bare name.
            ambiguous += self._update_labels(touched, now)
        return list(dict.fromkeys(ambiguous))

    def outbox(self, most: int) -> list[Label]:
        rows = self._database.execute("SELECT image, time, label FROM labels WHERE NOT sent LIMIT ?", [most])
        return [Label(*row) for row in rows]

    def mark_sent(self, labels: Iterable[Label]) -> None:
        with self._database:
            self._database.executemany(
                "UPDATE labels SET sent = 1 WHERE image = ? AND time = ?", [(one.id, one.time) for one in labels]
            )

    def reject(self, reason: str, details: Iterable[str], now: int) -> None:
        """Keep the messages about unusable annotations for the table `rejected`. A repeat changes nothing."""
        with self._database:
            # The learner tells rejections apart by their times, so each gets its own.
            self._database.executemany(
                "INSERT OR IGNORE INTO rejections SELECT max(?, ifnull(max(time), 0) + 1), ?, ?, 0 FROM rejections",
                [(now, reason, detail[:_MAX_DETAIL_LENGTH]) for detail in details],
            )

    def unsent_rejections(self, most: int) -> list[Rejection]:
        rows = self._database.execute("SELECT reason, detail, time FROM rejections WHERE NOT sent LIMIT ?", [most])
        return [Rejection(None, "label", "server", *row) for row in rows]

    def mark_rejections_sent(self, rejections: Iterable[Rejection]) -> None:
        with self._database:
            self._database.executemany(
                "UPDATE rejections SET sent = 1 WHERE time = ?", [[one.time] for one in rejections]
            )

    def _delete(self, id_: str, time: int, applied: Applied) -> str | None:
        row = self._database.execute("SELECT image, time FROM annotations WHERE id = ?", [id_]).fetchone()
        if row:
            self._database.execute("DELETE FROM annotations WHERE id = ?", [id_])
            self._database.execute("REPLACE INTO deleted VALUES (?, ?)", [id_, max(time, row[1])])
        elif self._database.execute("INSERT OR IGNORE INTO deleted VALUES (?, ?)", [id_, time]).rowcount:
            applied.unknown.extend([] if id_.startswith(_TASK) else [id_])
        return row[0] if row else None

    def _put(self, new: Annotation, applied: Applied) -> set[str | None]:
        """Store an annotation, unless a later version came first. Returns the images whose label may change."""
        if self._database.execute("SELECT 1 FROM deleted WHERE id = ? AND time >= ?", [new.id, new.time]).fetchone():
            return set()
        old = self._database.execute("SELECT time, name, image, matched FROM annotations WHERE id = ?", [new.id])
        time, name, former, matched = old.fetchone() or (new.time, None, None, False)
        if time > new.time:
            return set()
        image = former
        if not (matched and name == new.name):  # A match stays, even if another image of that name comes.
            try:
                image, matched = self._forgotten_image(new) or self._index.match(new.name), True
            except BadRecordError as error:
                image, matched = None, False
                self._unmatched.add(file_key(new.name))
                if error.reason == "unmatched":
                    image = new.name  # The name may be the exact id of an image that is still to come.
                    applied.unmatched.extend([] if new.id.startswith(_TASK) else [new.name])
                elif not new.id.startswith(_TASK):
                    applied.ambiguous.append(_several_images(error))
        self._database.execute(
            "REPLACE INTO annotations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [*new, file_key(new.name), image, matched]
        )
        return {former, image}

    def _forgotten_image(self, new: Annotation) -> str | None:
        """The image that the annotation's task fitted, if the index has forgotten it since. Its labels still count."""
        query = "SELECT image FROM annotations WHERE task = ? AND name = ? AND upload IS ? AND matched"
        row = self._database.execute(query, [new.task, new.name, new.upload]).fetchone()
        return row[0] if row and not self._index.find(row[0]) else None

    def _update_labels(self, images: set[str | None], now: int) -> list[str]:
        """Label each image by its newest annotation. Returns a message for each image that is denied a label."""
        ambiguous = []
        for image in sorted(filter(None, images)):
            claims = self._newest_annotations_first(image)
            labeled = [one for one in claims if one.label is not None]
            if conflict := _different_files(image, claims):
                sure = [one for one in labeled if one.name == image and not one.upload]
                ambiguous += [conflict] if sure != labeled else []
                labeled = sure
            self._queue(image, labeled[0] if labeled else None, now)
        return ambiguous

    def _newest_annotations_first(self, image: str) -> list[Annotation]:
        # This is Label Studio's order of work, not the rule in core/labels.py. It numbers annotations as they are made,
        # so a tie goes to the higher number and not to the smaller text. Only the winner becomes a label. Each label
        # is dated after the image's previous one, so core/labels.py meets no tie and always lets it stand.
        rows = self._database.execute(
            "SELECT id, task, name, upload, label, time FROM annotations WHERE image = ? "
            "ORDER BY time DESC, length(id) DESC, id DESC",
            [image],
        )
        return [Annotation(*row) for row in rows]

    def _queue(self, image: str, chosen: Annotation | None, now: int) -> None:
        """Put the annotation's label, or a withdrawal, in the outbox, dated after the image's previous label."""
        last = self._database.execute("SELECT label, time FROM labels WHERE image = ?", [image]).fetchone()
        label, time = (chosen.label, chosen.time) if chosen else (None, 0)
        # A watched photo is dated when it is found, maybe long after its annotation. A label never predates its image.
        if chosen and (known := self._index.find(image)):
            time = max(time, min(known.time or time, now))
        if not chosen or (last and time <= last[1]):
            if not last or last[0] == label:
                return
            time = max(now, last[1] + 1)
        self._database.execute("REPLACE INTO labels VALUES (?, ?, ?, 0)", [image, label, time])


def _different_files(image: str, claims: Sequence[Annotation]) -> str | None:
    """A message if the tasks that fit one image may show different files, and otherwise None."""
    latest = {one.task: one for one in reversed(claims)}.values()
    if len({one.upload for one in latest}) < 2 and not rival_names(image, [one.name for one in latest]):
        return None
    tasks = ", ".join(sorted(f"task {one.task} ({one.name})" for one in latest)[:_MOST_SHOWN])
    return f"Different files fit the image {image!r}: {tasks}. Give each task its image's exact id, as image_id."


def _several_images(error: BadRecordError) -> str:
    return f"{error} For an upload, give its task an image_id."
