"""The replay plan: which image is sent in which tick. A pure function of the data, settings and seed."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Image, Label, Rejection, Watermark
from lookback.core.image_bytes import Elsewhere
from lookback.core.kafka.replay_header import REPLAY_ORIGIN, ReplayHeader
from lookback.core.plugins.loading import parse_spec
from lookback.core.settings.identity import replay_identity
from lookback.core.settings.schema import Settings
from lookback.core.times import LONGEST, Ticks
from lookback.producers.datasets.dataset import UNLABELED, Change, Dataset, Split
from lookback.producers.datasets.lazy_images import LazyImages
from lookback.producers.injector.delays import recorded_scale
from lookback.producers.photos import require_size
from lookback.producers.replay.orders import recurring_order, task_rows
from lookback.producers.replay.unsent import count_inputs

logger = logging.getLogger(__name__)


class Batch(NamedTuple):
    """What the producer sends at once, and the watermark that follows it. A crowded tick has several."""

    tick: int
    images: list[Image]
    truth: list[Label]
    """The labels for the injector. Under `--delay recorded`, each label and withdrawal has its own time."""
    rejections: list[Rejection]
    watermark: Watermark


@dataclass(frozen=True)
class Plan:
    header: ReplayHeader
    ticks: Ticks
    classes: Sequence[str]
    task_of_class: dict[int, int]
    stream: Split
    """The images in the order in which they are sent."""
    tick_of_row: list[int]
    """The tick in which each image of the stream is sent. Recorded times may leave ticks empty."""
    task_ends: list[int]
    """For each task, the first tick after it."""
    sent_labels: NDArray[np.int64]
    """For each image of the stream, the label that is sent. `wrong_labels` makes it differ from the truth."""
    holdout: Split | None
    batch_size: int
    rejections: Sequence[Rejection]
    warnings: Sequence[str]
    delay_scale: float
    inputs: dict[str, Any]
    """What `run.json` needs to account for every image and label of the data."""

    @property
    def tick_count(self) -> int:
        return self.task_ends[-1]

    def first_row(self, tick: int) -> int:
        """How many images are sent before this tick."""
        return bisect_left(self.tick_of_row, tick)

    def truth(self, tick: int) -> list[Label]:
        """The label that stands in the end, for each of this tick's images that has one."""
        return self._labels(range(self.first_row(tick), self.first_row(tick + 1)), self.stream.labels)

    def batches(self, first_tick: int = 0, by_reference: bool = False) -> Iterator[Batch]:
        """With `by_reference`, an image that can be read again holds only the way to its bytes."""
        start = self.first_row(first_tick)
        while start < len(self.stream):
            tick = self.tick_of_row[start]
            end = min(start + self.batch_size, self.first_row(tick + 1))
            yield self._batch(tick, range(start, end), by_reference and isinstance(self.stream.images, LazyImages))
            start = end

    @cached_property
    def _time_of_row(self) -> Sequence[int]:
        starts = {tick: self.ticks.start(tick) for tick in set(self.tick_of_row)}
        return self.stream.times or [starts[tick] for tick in self.tick_of_row]

    def _batch(self, tick: int, rows: range, by_reference: bool) -> Batch:
        stream, times, images, sent = self.stream, self._time_of_row, [], []
        rejections = [] if rows.start else [rejection._replace(time=self.ticks.origin) for rejection in self.rejections]
        for row in rows:
            try:
                require_size(len(data := stream.images[row]), None)
            except BadRecordError as error:
                rejections += self._reject(row, error)
            else:
                file = Elsewhere(stream.images.__getitem__, row, len(data)) if by_reference else data
                images.append(Image(stream.ids[row], times[row], file, stream.sources[row] if stream.sources else None))
                sent.append(row)
        is_last = rows.stop == len(stream)
        watermark = Watermark(self.ticks.start(tick + 1 if is_last else self.tick_of_row[rows.stop]), end=is_last)
        labels = self._as_recorded(sent) if stream.history else self._labels(sent, self.sent_labels)
        return Batch(tick, images, labels, rejections, watermark)

    def _reject(self, row: int, error: BadRecordError) -> Iterator[Rejection]:
        id_, time = self.stream.ids[row], self._time_of_row[row]
        logger.warning("Rejected the image %r (%s). %s", id_, error.reason, error)
        yield Rejection(id_, "image", "producer", error.reason, str(error), time)
        if self.stream.labels[row] != UNLABELED:
            yield Rejection(id_, "label", "producer", "image_rejected", "This label's image was rejected.", time)

    def _labels(self, rows: Sequence[int], class_indices: NDArray[np.int64]) -> list[Label]:
        """A label for each of the rows that has a class. Its task is that of the row's true class."""
        ids, times, classes, tasks = self.stream.ids, self._time_of_row, self.classes, self.task_of_class
        at = np.fromiter(rows, np.intp, len(rows))
        return [
            Label(ids[row], times[row], classes[index], tasks[true])
            for row, index, true in zip(rows, class_indices[at].tolist(), self.stream.labels[at].tolist(), strict=True)
            if index != UNLABELED
        ]

    def _as_recorded(self, rows: Sequence[int]) -> list[Label]:
        assert self.stream.history
        return [
            Label(self.stream.ids[row], self._time_of_row[row] + delay, label)
            for row in rows
            for delay, label in _scaled(self.stream.history[row], self.delay_scale)
        ]


def make_plan(dataset: Dataset, settings: Settings) -> Plan:
    rng = np.random.default_rng([settings.seed, *b"plan"])
    rows, holdout = _split_off_holdout(dataset, settings.holdout, rng)
    rows = np.sort(rows[: settings.limit]) if settings.order == "recorded" else rows[: settings.limit]
    if dataset.train.times:
        rows = rows[np.argsort(np.array(dataset.train.times)[rows], kind="stable")]
    if settings.order == "recurring":
        rows = rows[recurring_order(dataset.train.labels[rows], settings, rng)]
    if settings.order == "tasks":
        tasks = task_rows(dataset, rows, settings.tasks)
    else:
        tasks = [(list(range(len(dataset.classes))), rows)]
    if not any(len(members) for _, members in tasks):
        raise LookbackError("No images are left to replay. Lower --holdout, or raise --limit.")
    stream = dataset.train.take(np.concatenate([members for _, members in tasks]))

    if stream.times:
        if parse_spec(settings.delay, {}).name == "queue":
            raise LookbackError("The delay model 'queue' needs one batch a tick. Choose another, or another --order.")
        ticks = Ticks(stream.times[0] - stream.times[0] % settings.tick_length, settings.tick_length)
        tick_of_row = list(map(ticks.at, stream.times))
        task_ends = [tick_of_row[-1] + 1]
    else:
        ticks, tick_of_row, task_ends = Ticks(REPLAY_ORIGIN, settings.tick_length), [], []
        for _, members in tasks:  # No tick spans two tasks.
            first = task_ends[-1] if task_ends else 0
            tick_of_row += [first + place // settings.batch for place in range(len(members))]
            task_ends.append(tick_of_row[-1] + 1)
    task_of_class = {label: task for task, (group, _) in enumerate(tasks) for label in group}
    if holdout:
        holdout = holdout.take(np.flatnonzero(np.isin(holdout.labels, list(task_of_class))))
    return Plan(
        ReplayHeader(
            replay_identity(settings, dataset.fingerprint), task_ends[0] if len(tasks) > 1 else 0, ticks.origin
        ),
        ticks,
        dataset.classes,
        task_of_class,
        stream,
        tick_of_row,
        task_ends,
        _with_mistakes(stream, settings),
        holdout,
        settings.batch,
        dataset.rejections,
        [
            *dataset.warnings,
            *_class_count_warnings(len(dataset.classes), settings.model.max_classes),
            *_unknown_class_warnings(dataset, settings),
        ],
        recorded_scale(settings) if stream.history else 1,
        count_inputs(dataset, stream, holdout),
    )


def _scaled(changes: Sequence[Change], scale: float) -> Iterator[Change]:
    """Multiply each delay by `scale`. A correction stays later than the label that it corrects.

    >>> [delay for delay, _ in _scaled([Change(5, "cat"), Change(9, "dog")], 0)]
    [0, 1]
    """
    last = -1
    for delay, label in changes:
        yield Change(last := max(min(round(delay * scale), LONGEST), last + 1), label)


def _with_mistakes(stream: Split, settings: Settings) -> NDArray[np.int64]:
    """The labels to send. A wrong label is any other class of the stream, each as likely."""
    if not settings.wrong_labels or len(classes := np.setdiff1d(stream.labels, UNLABELED)) < 2:
        return stream.labels
    if stream.history:
        raise LookbackError("--delay recorded replays labels as they were. Drop it, or wrong_labels.")
    rng = np.random.default_rng([settings.seed, *b"mistakes"])
    others = (np.searchsorted(classes, stream.labels) + rng.integers(1, len(classes), len(stream))) % len(classes)
    wrong = (rng.random(len(stream)) < settings.wrong_labels) & (stream.labels != UNLABELED)
    return np.where(wrong, classes[others], stream.labels)


def _unknown_class_warnings(dataset: Dataset, settings: Settings) -> list[str]:
    named = {*settings.decision.threshold, *settings.decision.cost} - {*dataset.classes, *settings.model.classes}
    return [
        f"{name!r} has a threshold or cost, but is no class of this data. Check its spelling." for name in sorted(named)
    ]


def _class_count_warnings(count: int, most: int) -> list[str]:
    if count <= most:
        return []
    return [
        f"There are {count:,} classes, and the model takes the first {most:,} that come. "
        f"Check --label-column, or add --set model.max_classes={count}."
    ]


def _split_off_holdout(
    dataset: Dataset, share: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Split | None]:
    """The rows to stream, shuffled, and the images to score on, which are a share of those with a label."""
    rows = rng.permutation(len(dataset.train))
    if not share:
        return rows, dataset.test
    if dataset.test and (dataset.test.labels != UNLABELED).any():
        raise LookbackError("This data has a test split, which serves as the holdout set. Drop --holdout.")
    labeled = np.flatnonzero(dataset.train.labels[rows] != UNLABELED)
    held = labeled[: max(1, round(share * len(labeled)))]
    return np.delete(rows, held), dataset.train.take(rows[held])
