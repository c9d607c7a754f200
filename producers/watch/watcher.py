"""`--watch`: a folder of photos and a label file, as one stream of events."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.events import Image, Label, Rejection
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.object_names import is_uri
from lookback.core.settings.schema import Settings
from lookback.producers.tables.cells import encodable
from lookback.producers.watch.label_file import LabelFile
from lookback.producers.watch.labels import WatchedLabels
from lookback.producers.watch.late import LatePhotos, LocalRun
from lookback.producers.watch.photos import WatchedPhotos
from lookback.producers.watch.prefix import LabelCopy

logger = logging.getLogger(__name__)

_LONGEST_PROBLEM = 2000
_MOST_LOGGED = 20
_LOG_SPAN = 60 * times.SECOND


def watched_folder(settings: Settings) -> Path | str | None:
    """The folder of photos, or as text their prefix. None if only labels are watched, and images come another way."""
    if is_uri(settings.data):
        return settings.data
    if settings.data == "sample":
        if settings.labels and settings.broker:
            return None
        raise LookbackError("--watch needs a folder of photos. Name it with --data, and its label file with --labels.")
    folder = Path(settings.data).expanduser()
    if not folder.is_dir():
        problem = f"{folder} is a file" if folder.exists() else f"There is no folder {folder}"
        raise LookbackError(f"{problem}. With --watch, give --data a folder for photos. It may be empty at first.")
    return folder.resolve()


class Watcher:
    """Each event is noted in the database as it is given out. Commit once all of them are safely passed on."""

    def __init__(
        self,
        settings: Settings,
        database: sqlite3.Connection,
        clock: Clock,
        limit: ImageLimit | None = None,
        local: LocalRun | None = None,
    ) -> None:
        folder, labels = watched_folder(settings), settings.labels
        self._clock = clock
        self._photos = WatchedPhotos(folder, settings, database, clock, limit) if folder else None
        self._copy = LabelCopy(settings.labels_uri, settings) if settings.labels_uri else None
        file = LabelFile(self._copy.path if self._copy else labels, settings, clock) if labels else None
        self._labels = WatchedLabels(file, database, self._photos, clock) if file else None
        self._late = None if self._photos is None else LatePhotos(self._photos, settings, database, clock, local)
        self._logged, self._logged_since = 0, 0
        if isinstance(folder, str):
            logger.info("Watching %s", folder)
        elif self._photos is not None:
            logger.info("Watching %s, where %s photos are new or changed", folder, f"{len(self._photos):,}")
        if not labels and not settings.broker:
            logger.info("Labels come only from `lookback review`, as there is no --labels. Subfolders are not classes.")

    def close(self) -> None:
        if self._photos is not None:
            self._photos.close()
        if self._copy:
            self._copy.close()

    def problems(self) -> list[str]:
        """What kept the watcher from its work when it last looked, each with its cause and remedy."""
        parts = self._photos, self._copy, self._labels
        found = dict.fromkeys(text for part in parts if part is not None for text in part.problems())
        return [encodable(text)[:_LONGEST_PROBLEM] for text in found]

    def unread(self) -> int:
        """How many photos and rows of the label file wait to be sent."""
        return len(self._photos or ()) + (self._labels.unsent() if self._labels else 0)

    def note_wait(self, wait: int) -> None:
        """Say which wait the join has, if it was started apart and may have other settings."""
        if self._late:
            self._late.note_wait(wait)

    def events(self, span: int, has_room: Callable[[], bool] = lambda: True) -> Iterator[Image | Label | Rejection]:
        """Look for changes, then yield what is ready, for at most `span` microseconds and while `has_room`.

        The caller must take every event, since a late label is noted as sent before its photo is yielded.
        """
        photos, labels, late, started = self._photos, self._labels, self._late, self._clock.steady()
        if photos is not None:
            photos.look(started)
        if labels and (photos is None or not photos.is_starting):
            labels.look(started)
        until = self._clock.steady() + span
        labels_turn = True
        while (now := self._clock.steady()) < until and has_room():
            event: Image | Label | Rejection | None
            photo_ready = photos is not None and photos.is_ready(now)
            if labels and labels.is_ready() and (labels_turn or not photo_ready):
                event, labels_turn = labels.take(), False  # Take turns, so that no burst holds up the other.
            elif photos is not None and photo_ready:
                if labels:
                    labels.on_photo(photos.next_id())
                event, labels_turn = photos.take(now), True
            elif late and (postponed := late.postponed()):
                yield from postponed
                continue
            elif not (late and (event := late.lost_label())):
                return
            if isinstance(event, Rejection):
                self._log(event, now)
            elif late and isinstance(event, Image):
                late.on_photo(event)
            if late and isinstance(event, Label):
                yield from late.with_photo(event)
            elif event:
                yield event

    def with_photos(self, labels: list[Label]) -> Iterator[Image | Label]:
        """Labels from elsewhere, each after its photo if the join may no longer hold that."""
        for label in labels:
            yield from self._late.with_photo(label) if self._late else [label]

    def _log(self, rejection: Rejection, now: int) -> None:
        if now - self._logged_since > _LOG_SPAN:
            self._logged, self._logged_since = 0, now
        self._logged += 1
        if self._logged <= _MOST_LOGGED:
            logger.warning(
                "Rejected the %s %r (%s). %s", rejection.kind, rejection.id, rejection.reason, rejection.detail
            )
        elif self._logged == _MOST_LOGGED + 1:
            logger.warning("More are rejected. The run's `rejected` and `expired` tables list them all.")
