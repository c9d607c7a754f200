"""Gathers the user's own images and labels into a data set, and accounts for those that cannot be used."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

import numpy as np

from lookback.core.errors import BadRecordError, LookbackError, StoppedError
from lookback.core.events import MAX_ID_BYTES, Rejection
from lookback.core.settings.schema import Settings
from lookback.producers import photos
from lookback.producers.datasets.dataset import UNLABELED, Change, Dataset, Split
from lookback.producers.datasets.lazy_images import Keeper, Kept, LazyImages
from lookback.producers.injector.delays import is_recorded
from lookback.producers.label_formats.files import read_labels
from lookback.producers.label_formats.history import as_delays
from lookback.producers.label_formats.joining import JoinedLabels
from lookback.producers.label_formats.matching import Matcher
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows
from lookback.producers.label_formats.warnings import DataWarnings

logger = logging.getLogger(__name__)

_REPORT_S = 5
_AS_RECORDED = "--order recorded --delay recorded"


class Found(NamedTuple):
    """What a source says of one image."""

    id: str
    place: str
    """Where it was found, for messages."""
    source: str | None = None
    path: str | None = None
    """Another name by which a label may know it."""
    in_test: bool = False


class Collector:
    """Each image is read once here, to check its header and to hash it. Only its location is kept."""

    def __init__(self, settings: Settings, stop: threading.Event | None) -> None:
        self.times: dict[str, int | None] = {}
        """The images' times by their ids, where the source has them."""
        self.data_warnings = DataWarnings()
        self.notes: list[str] = []
        self.held_places: set[str] = set()
        """The rows that `columns.holdout` sets aside."""
        self._settings, self._stop = settings, stop
        self._report_at = monotonic() + _REPORT_S
        self._keeper = Keeper(settings.files.shrink)
        self._images: dict[str, tuple[Found, Kept]] = {}
        self._ids, self._paths = Matcher(), Matcher()
        self._id_of_path: dict[str, str] = {}
        self._rejections: dict[tuple[str, str, str], Rejection] = {}
        self._added = 0
        self._label_rows: Counter[str] = Counter()

    def add(self, found: Found, content: Path | bytes | BadRecordError) -> bytes | None:
        """Returns the image's bytes, or None if it is rejected. Adding the same image again changes nothing."""
        if self._stop and self._stop.is_set():
            raise StoppedError
        if monotonic() > self._report_at:
            self._report_at = monotonic() + _REPORT_S
            logger.info("Checked %s images so far", f"{len(self._images):,}")
        self._added += 1
        self._ids.add(found.id)
        if found.path and found.path != found.id:
            self._paths.add(found.path)
            self._id_of_path[found.path] = found.id
        try:
            data = self._checked(found, content)
            kept = self._keeper.keep(data, content if isinstance(content, Path) else None)
            if self._images.setdefault(found.id, (found, kept))[1].digest != kept.digest:
                raise BadRecordError("conflict", "This id came before, with other bytes.")
        except BadRecordError as error:
            self._reject(found.id, "image", error, found.place)
            return None
        return data

    def read_labels(self, path: Path) -> LabelRows:
        rows = read_labels(path, self._settings, self.data_warnings)
        self.notes.append(rows.reading.summary)
        self.held_places |= rows.reading.held_places
        return rows

    def finish(self, rows: Sequence[LabelFileRow]) -> Dataset:
        """Join the labels. Times that the settings do not use are left out, so that they do not tell runs apart."""
        if not self._images:
            raise LookbackError(f"{self._settings.data} has no usable image. {self._first_rejection()}")
        labels = self._join(rows)
        if not any(labels.values()):
            trouble = self._first_rejection("label") or "Fill in some labels, or name their column with --label-column."
            raise LookbackError(f"No image of {self._settings.data} has a label. {trouble}")
        held = self._held_out(rows)
        ids = [id_ for id_ in self._images if id_ not in held]
        if not ids:
            raise LookbackError(f"{self._settings.data} has no usable image but test images. {self._first_rejection()}")
        test_ids = [id_ for id_ in self._images if id_ in held]
        self._warn_of_leaks(ids, test_ids)
        recorded = is_recorded(self._settings)
        keeps_times = self._settings.order == "recorded" and any(time is not None for time in self.times.values())
        times = self._all_times(ids) if recorded or keeps_times else None
        history = self._history(ids, times, labels) if recorded and times else None

        final = {id_: changes[-1].label for id_, changes in labels.items() if changes}
        used = {*final.values(), *(change.label for changes in history or () for change in changes)}
        classes = sorted((name for name in used if name is not None), key=photos.natural_order)
        self.data_warnings.check_classes(classes)
        if not recorded and any(row.time is not None for row in rows):
            self.notes.append(
                f"The labels have times, but the delays are made up. For the real ones, add {_AS_RECORDED}"
            )
        index_of: dict[str | None, int] = {None: UNLABELED} | {name: n for n, name in enumerate(classes)}

        def split(ids: list[str], times: list[int] | None, history: list[tuple[Change, ...]] | None) -> Split:
            return Split(
                ids,
                LazyImages(self._keeper, [self._images[id_][1] for id_ in ids]),
                np.array([index_of[final.get(id_)] for id_ in ids], np.int64),
                times,
                [self._images[id_][0].source for id_ in ids],
                history,
            )

        return Dataset(
            classes,
            split(ids, times if keeps_times else None, history),
            split(test_ids, None, None) if test_ids else None,
            [rejection for _, rejection in sorted(self._rejections.items())],
            self.data_warnings.as_warnings(),
            self._added - len(self._images) - sum(kind == "image" for kind, _, _ in self._rejections),
            self._label_rows,
            self.notes,
        )

    def _held_out(self, rows: Sequence[LabelFileRow]) -> set[str]:
        if (rule := self._settings.columns.holdout) and not self.held_places and not self._settings.live:
            raise LookbackError(f"No row of a table fits columns.holdout={rule!r}. Check the column and its values.")
        held = {id_ for id_, (found, _) in self._images.items() if found.in_test or found.place in self.held_places}
        for row in rows if self.held_places else ():
            if row.place in self.held_places:
                with contextlib.suppress(BadRecordError):  # The join has rejected it by name.
                    held.add(self._match(row.name, row.from_studio))
        return held

    def _warn_of_leaks(self, ids: list[str], test_ids: list[str]) -> None:
        streamed = {self._images[id_][1].digest: id_ for id_ in ids} if test_ids else {}
        for id_ in test_ids:
            if twin := streamed.get(self._images[id_][1].digest):
                heading = "Holdout images that are also in the stream, which flatters their score (delete one of each)"
                self.data_warnings.add(heading, f"{id_} is {twin}")

    def _checked(self, found: Found, content: Path | bytes | BadRecordError) -> bytes:
        if (size := len(found.id.encode())) > MAX_ID_BYTES:
            raise BadRecordError("bad_id", f"The id has {size:,} bytes; the limit is {MAX_ID_BYTES:,}.")
        if isinstance(content, BadRecordError):
            raise content
        data = photos.read_file(content, self._keeper.shrink) if isinstance(content, Path) else content
        photos.require_size(len(data), self._keeper.shrink)
        if photos.seems_cut_off(data):
            photos.require_whole(data)
        else:
            photos.check(data)
        return data

    def _join(self, rows: Sequence[LabelFileRow]) -> JoinedLabels:
        def reject(row: LabelFileRow, error: BadRecordError) -> None:
            self._reject(row.name, "label", error, row.place)

        labels = JoinedLabels(rows, self._match, self._images, reject, self.data_warnings)
        if not self._id_of_path:
            self.data_warnings.check_folders(labels.paths)
        for id_ in labels.of_rejected_images:
            self._reject(id_, "label", BadRecordError("image_rejected", "This label's image was rejected."), None)
        self._label_rows = labels.roles
        return labels

    def _match(self, name: str, from_studio: bool) -> str:
        if name in self._id_of_path and name not in self._images:
            return self._id_of_path[name]
        try:
            return self._ids.match(name, from_studio)
        except BadRecordError as error:
            if error.reason != "unmatched" or not self._id_of_path:
                raise
        return self._id_of_path[self._paths.match(name, from_studio)]

    def _all_times(self, ids: list[str]) -> list[int]:
        times = [time for id_ in ids if (time := self.times.get(id_)) is not None]
        if len(times) < len(ids):
            place = next(self._images[id_][0].place for id_ in ids if self.times.get(id_) is None)
            flag = "--delay" if is_recorded(self._settings) else "--order"
            raise LookbackError(
                f"{flag} recorded needs the time of every image, and there is none for {place}. "
                f"Fill it in, name the column of times with --set columns.image_time=NAME, or choose another {flag}."
            )
        return times

    def _history(self, ids: list[str], times: list[int], labels: JoinedLabels) -> list[tuple[Change, ...]]:
        wait, history = self._settings.wait_length, []
        for id_, time in zip(ids, times, strict=True):
            rows = labels.get(id_, [])
            history.append(changes := as_delays(rows, time))
            if rows and (rows[0].time or 0) < time:
                heading = (
                    "Labels dated before their image, which come together with it "
                    "(check files.timezone, and whether copying has reset the files' times)"
                )
                self.data_warnings.add(heading, f"{id_} ({rows[0].place})")
            if changes and changes[-1].delay > wait:
                heading = (
                    "Labels over a hundred years after their image, which expire (check their dates)"
                    if self._settings.wait == "auto"
                    else f"Labels later than the wait of {self._settings.wait}, which expire "
                    "(--set wait=auto keeps them)"
                )
                self.data_warnings.add(heading, f"{id_} ({rows[-1].place})")
        return history

    def _reject(self, name: str, kind: Literal["image", "label"], error: BadRecordError, place: str | None) -> None:
        name = name.encode()[:MAX_ID_BYTES].decode(errors="ignore")
        self._rejections[kind, name, error.reason] = Rejection(name, kind, "producer", error.reason, str(error))
        if place:
            what = "Rejected images" if kind == "image" else f"Labels whose name is {error.reason}"
            self.data_warnings.add(what, f"{name:.200}: {error}" if place == name else f"{place}: {name:.200}: {error}")

    def _first_rejection(self, kind: str = "image") -> str:
        rejection = next((rejection for rejection in self._rejections.values() if rejection.kind == kind), None)
        if rejection is None:
            return "" if kind == "label" else "It lists none."
        if rejection.reason == "unmatched":
            return (
                f"The labels have names such as {rejection.id!r}, and the images such as {next(iter(self._images))!r}. "
                "Name the column that holds those with --id-column."
            )
        return f"The first {kind} is {rejection.id!r:.200}. {rejection.detail}"
