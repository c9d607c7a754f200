"""Turns a watched label file into labels: whatever it says that differs from what has been sent."""

import logging
import sqlite3
import time
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError
from lookback.core.events import Label, Rejection
from lookback.producers.datasets.reading import named_counts
from lookback.producers.label_formats.history import in_order, without_rivals
from lookback.producers.label_formats.rows import LabelFileRow
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.watch.label_file import LabelFile
from lookback.producers.watch.photos import WatchedPhotos

logger = logging.getLogger(__name__)

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_labels (id TEXT PRIMARY KEY, name TEXT, label TEXT, time INT) WITHOUT ROWID",
    "CREATE TABLE IF NOT EXISTS watched_problems (name TEXT, reason TEXT, PRIMARY KEY (name, reason)) WITHOUT ROWID",
)
_REST_PER_MATCHING = 20
"""New photos make the file be matched again. Resting this many times as long keeps that a small share of the time."""
_LONGEST_MATCHING_NS = 500_000_000
_FEWEST_MISFITS = 5
"""A shorter file may fit no photo only because its photos are yet to come."""
_UNDECIDED = "undecided"
"""Used in place of a reason while a name fits several photos that may turn out to be copies of one."""


class _Sent(NamedTuple):
    name: str
    label: str | None
    time: int


class WatchedLabels:
    """Each label that is given out is written to the database. The caller commits once it has passed the label on.

    A label is given out after its photo. Without `photos`, names are taken to be ids.
    """

    def __init__(
        self, file: LabelFile, database: sqlite3.Connection, photos: WatchedPhotos | None, clock: Clock
    ) -> None:
        self._file, self._database, self._photos, self._clock = file, database, photos, clock
        for statement in _SCHEMA:
            database.execute(statement)
        self._sent = {id_: _Sent(*rest) for id_, *rest in database.execute("SELECT * FROM watched_labels")}
        self._rejected: set[tuple[str, str]] = set(database.execute("SELECT * FROM watched_problems"))
        self._rows: Sequence[LabelFileRow] = []
        self._due: dict[str, LabelFileRow] = {}
        self._ready: deque[str | tuple[LabelFileRow, BadRecordError]] = deque()
        self._fits: dict[tuple[str, bool], str] = {}
        """What each name fitted when the file was last matched: an id, or the reason why none."""
        self._warnings: list[str] = []
        self._has_named_classes = False
        self._matched_version, self._next_matching = -1, 0
        self._matching: Iterator[None] | None = None
        self._matching_ns = 0
        self._misfit: str | None = None
        """Why the first label fits no single photo, if none of the file's labels does."""
        file.is_expected = bool(self._sent or self._rejected)

    def problems(self) -> list[str]:
        """What keeps the file's labels from being taken now, with the remedy."""
        if self._file.problem:
            return [self._file.problem]
        if self._misfit and self._photos is not None and self._photos.has_taken_any():
            return [
                f"No row of the label file fits exactly one photo, so nothing is learned from it. {self._misfit} "
                "Correct the names, or choose their column with --id-column."
            ]
        return []

    def look(self, now: int) -> None:
        """A long file is matched over several looks, so that photos go on meanwhile."""
        if self._matching is None:
            version = 0 if self._photos is None else self._photos.version
            if (rows := self._file.new_rows(now)) is not None:
                self._rows = rows
            elif version == self._matched_version or now < self._next_matching:
                return
            self._matching, self._matched_version, self._matching_ns = self._rematch(rows is not None), version, 0
        started = time.monotonic_ns()
        if all(time.monotonic_ns() - started < _LONGEST_MATCHING_NS for _ in self._matching):
            self._matching = None
        self._matching_ns += time.monotonic_ns() - started
        self._next_matching = now + _REST_PER_MATCHING * self._matching_ns // 1000

    def on_photo(self, id_: str) -> None:
        if id_ in self._due:
            self._ready.appendleft(id_)

    def is_ready(self) -> bool:
        return bool(self._ready)

    def unsent(self) -> int:
        return len(self._ready)

    def take(self) -> Label | Rejection | None:
        """Deal with the next row. Returns None if it gives no event yet."""
        id_ = self._ready.popleft()
        if not isinstance(id_, str):
            return self._reject_once(*id_)
        if (row := self._due.get(id_)) is None:
            return None
        if self._photos is not None:
            if (taken := self._photos.taken(id_)) is None:
                return None
            if taken.is_reused:
                detail = (
                    "Two photos have had this name, and the label may be meant for the second, which was rejected. "
                    "Give that file a new name, and label it under that."
                )
                return self._reject_once(row, BadRecordError("ambiguous", detail))
            if taken.time is None:
                return self._reject_once(row, BadRecordError("image_rejected", "This label's image was rejected."))

        del self._due[id_]
        # The latest label stands, so a correction must be later even if the clock has been set back.
        now = self._clock.wall()
        moment = max(now, self._sent[id_].time + 1) if id_ in self._sent else now
        self._sent[id_] = sent = _Sent(row.name, row.label, moment)
        self._database.execute("REPLACE INTO watched_labels VALUES (?, ?, ?, ?)", [id_, *sent])
        return Label(id_, moment, row.label)

    def _fit(self, name: str, from_studio: bool) -> str:
        if self._photos is None:
            return name
        ids = self._photos.matcher.candidates(name, from_studio)
        if len(ids) == 1:
            return ids[0]
        return self._one_of_copies(name, ids, self._photos) or self._photos.matcher.match(name, from_studio)

    def _one_of_copies(self, name: str, ids: Sequence[str], photos: WatchedPhotos) -> str | None:
        """Choose among the ids of a photo that was moved: one that this name has labeled, or else the newest."""
        digests, times = set(), {}
        for id_ in ids:
            if taken := photos.taken(id_):
                digests.add(taken.digest)
                if taken.time is None or taken.is_reused or len(digests) > 1:
                    return None
                times[id_] = taken.time
        if len(times) < len(set(ids)):
            raise BadRecordError(_UNDECIDED, "")
        labeled = [id_ for id_ in times if id_ in self._sent and self._sent[id_].name == name]
        return max(labeled or times, key=lambda id_: (times[id_], id_), default=None)

    def _rematch(self, is_new: bool) -> Generator[None, None, None]:
        """Yields after each small step. No label is due until it ends, so what has been sent stays the same."""
        if is_new or (yield from self._fits_have_changed()):
            due_before, self._due = self._due, {}
            yield from self._match()
            if is_new:
                self._log_changes(due_before)

    def _log_changes(self, due_before: dict[str, LabelFileRow]) -> None:
        counts: Counter[str] = Counter()
        for id_, row in self._due.items():
            if id_ not in due_before or due_before[id_].label != row.label:
                had_one = id_ in self._sent and self._sent[id_].label is not None
                counts["withdrawn" if row.label is None else "changed" if had_one else "new"] += 1
        logger.info("Labels: %s", ", ".join(f"{counts[kind]:,} {kind}" for kind in ("new", "changed", "withdrawn")))

    def _fits_have_changed(self) -> Generator[None, None, bool]:
        """Whether new photos give any name another meaning. They cannot if the name is the id of a labeled image."""
        self._fits = {key: fit for key, fit in self._fits.items() if key[0] not in self._sent}
        for key, before in self._fits.items():
            yield
            try:
                fit = self._fit(*key)
            except BadRecordError as error:
                fit = error.reason
            if fit != before:
                return True
        return False

    def _match(self) -> Generator[None, None, None]:
        """Work out which labels are due. An image that the file does not name keeps the label that it has."""
        self._ready.clear()
        by_id, standing = yield from self._rows_by_image()
        data_warnings = DataWarnings()
        for id_, fitting in by_id.items():
            yield
            rows, rivals = without_rivals(id_, fitting)
            self._ready += [rival for rival in rivals if rival.row.label is not None]
            if rows:
                changes = in_order(id_, rows, data_warnings) if len(rows) > 1 else rows
                standing[id_] = changes[-1] if changes else rows[-1]._replace(label=None)
        counts = Counter(row.label for row in standing.values() if row.label)
        data_warnings.check_classes(sorted(counts))
        if counts and not self._has_named_classes:
            self._has_named_classes = True
            logger.info("%s images have a label so far. %s", f"{counts.total():,}", named_counts(counts))
        data_warnings.check_folders({id_: row.name for id_, row in standing.items() if row.name != id_})
        said, self._warnings = self._warnings, self._file.data_warnings.as_warnings() + data_warnings.as_warnings()
        for warning in self._warnings:
            if warning not in said:
                logger.warning("%s", warning)

        sent = self._sent
        self._due = {
            id_: row for id_, row in standing.items() if row.label != (sent[id_].label if id_ in sent else None)
        }
        self._ready.extend(self._due)

    def _rows_by_image(self) -> Generator[None, None, tuple[dict[str, list[LabelFileRow]], dict[str, LabelFileRow]]]:
        """Each image's rows, and a withdrawal for each image whose label has turned out to be another's."""
        by_id: defaultdict[str, list[LabelFileRow]] = defaultdict(list)
        misplaced: dict[str, LabelFileRow] = {}
        given_to = {(sent.name, sent.label): id_ for id_, sent in self._sent.items() if sent.name != id_}
        self._fits = {}
        misfits: list[str] = []
        for row in self._rows:
            yield
            earlier = given_to.get((row.name, row.label))
            key = row.name, row.from_studio
            try:
                id_ = self._fits[key] = self._fit(*key)
            except BadRecordError as error:
                self._fits[key] = error.reason
                if row.label is not None and error.reason != _UNDECIDED and len(misfits) < _FEWEST_MISFITS:
                    misfits.append(f"{row.place}: {error}")
                if (
                    row.label is not None
                    and error.reason != _UNDECIDED
                    and (row.name, error.reason) not in self._rejected
                ):
                    stays = f" Until then its label stays with {earlier}." if earlier else ""
                    self._ready.append((row, BadRecordError(error.reason, f"{error}{stays}")))
                if earlier:
                    by_id[earlier].append(row)
                continue
            by_id[id_].append(row)
            if earlier and earlier != id_:  # A photo has come that the name fits better.
                misplaced[earlier] = row._replace(label=None)
        self._misfit = misfits[0] if not by_id and len(misfits) == _FEWEST_MISFITS else None
        return by_id, misplaced

    def _reject_once(self, row: LabelFileRow, error: BadRecordError) -> Rejection | None:
        if (key := (row.name, error.reason)) in self._rejected:
            return None
        self._rejected.add(key)
        self._database.execute("INSERT INTO watched_problems VALUES (?, ?)", key)
        return Rejection(row.name, "label", "producer", error.reason, f"{row.place}: {error}")
