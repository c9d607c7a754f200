"""The replay plan: which image is sent in which tick. A pure function of the data, settings and seed."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Image, Label, Mark, SetAside
from lookback.core.identity import replay_identity
from lookback.core.manifest import REPLAY_ORIGIN, Manifest
from lookback.core.plugins import parse_spec
from lookback.core.settings import Settings, TaskSettings
from lookback.core.times import Ticks
from lookback.producers.dataset import UNLABELED, Dataset, Split
from lookback.producers.lazy_images import LazyImages
from lookback.producers.photos import require_size

logger = logging.getLogger(__name__)

_PAPER_ORDER = (4, 1, 7, 5, 3, 9, 0, 8, 6, 2)


class Batch(NamedTuple):
    """What the producer sends at once, and the mark that follows it. A crowded tick has several."""

    tick: int
    images: list[Image]
    truth: list[Label]
    """For the injector. Under `--delay recorded`, every label and withdrawal at its own time."""
    set_aside: list[SetAside]
    mark: Mark


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    ticks: Ticks
    classes: Sequence[str]
    task_of_class: dict[int, int]
    stream: Split
    """The images in the order in which they are sent."""
    tick_of_row: list[int]
    """Recorded times leave gaps between ticks."""
    task_ends: list[int]
    """For each task, the first tick after it."""
    holdout: Split | None
    batch_size: int
    set_aside: Sequence[SetAside]
    warnings: Sequence[str]

    @property
    def tick_count(self) -> int:
        return self.task_ends[-1]

    def first_row(self, tick: int) -> int:
        """How many images are sent before this tick."""
        return bisect_left(self.tick_of_row, tick)

    def truth(self, tick: int) -> list[Label]:
        """The label that stands in the end, for each of this tick's images that has one."""
        return self._standing(range(self.first_row(tick), self.first_row(tick + 1)))

    def batches(self, first_tick: int = 0) -> Iterator[Batch]:
        start = self.first_row(first_tick)
        while start < len(self.stream):
            tick = self.tick_of_row[start]
            end = min(start + self.batch_size, self.first_row(tick + 1))
            yield self._batch(tick, range(start, end))
            start = end

    def stand_in(self, image: Image) -> Image:
        """The image with a short name in place of its bytes, if `fetch` can read them again."""
        return image._replace(data=image.id.encode()) if isinstance(self.stream.images, LazyImages) else image

    def fetch(self, data: bytes) -> bytes:
        """Undoes `stand_in`."""
        images = self.stream.images
        return images[self._row_of_id[data.decode()]] if isinstance(images, LazyImages) else data

    @cached_property
    def _row_of_id(self) -> dict[str, int]:
        return {id_: row for row, id_ in enumerate(self.stream.ids)}

    def _batch(self, tick: int, rows: range) -> Batch:
        stream, images, sent = self.stream, [], []
        set_aside = [] if rows.start else [notice._replace(time=self.ticks.origin) for notice in self.set_aside]
        for row in rows:
            id_, time = stream.ids[row], self._time(row)
            try:
                require_size(len(data := stream.images[row]), None)
            except BadRecordError as error:
                logger.warning("Set aside the image %r (%s). %s", id_, error.reason, error)
                set_aside.append(SetAside(id_, "image", "producer", error.reason, str(error), time))
                if stream.labels[row] != UNLABELED:
                    detail = "This label's image was rejected."
                    set_aside.append(SetAside(id_, "label", "producer", "image_rejected", detail, time))
            else:
                images.append(Image(id_, time, data, stream.sources[row] if stream.sources else None))
                sent.append(row)
        is_last = rows.stop == len(stream)
        mark = Mark(self.ticks.start(tick + 1 if is_last else self.tick_of_row[rows.stop]), end=is_last)
        return Batch(tick, images, self._as_recorded(sent) if stream.history else self._standing(sent), set_aside, mark)

    def _time(self, row: int) -> int:
        return self.stream.times[row] if self.stream.times else self.ticks.start(self.tick_of_row[row])

    def _standing(self, rows: Sequence[int]) -> list[Label]:
        return [
            Label(self.stream.ids[row], self._time(row), self.classes[label], self.task_of_class[label])
            for row, label in zip(rows, self.stream.labels[list(rows)].tolist(), strict=True)
            if label != UNLABELED
        ]

    def _as_recorded(self, rows: Sequence[int]) -> list[Label]:
        assert self.stream.history
        return [
            Label(self.stream.ids[row], self._time(row) + delay, label)
            for row in rows
            for delay, label in self.stream.history[row]
        ]


def make_plan(dataset: Dataset, settings: Settings) -> Plan:
    rng = np.random.default_rng([settings.seed, *b"plan"])
    rows, holdout = _set_aside_holdout(dataset, settings.holdout, rng)
    rows = np.sort(rows[: settings.limit]) if settings.order == "recorded" else rows[: settings.limit]
    if dataset.train.times:
        rows = rows[np.argsort(np.array(dataset.train.times)[rows], kind="stable")]
    if settings.order == "tasks":
        tasks = _tasks(dataset, rows, settings.tasks)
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
        Manifest(replay_identity(settings, dataset.fingerprint), task_ends[0] if len(tasks) > 1 else 0, ticks.origin),
        ticks,
        dataset.classes,
        task_of_class,
        stream,
        tick_of_row,
        task_ends,
        holdout,
        settings.batch,
        dataset.set_aside,
        [*dataset.warnings, *_too_many_classes(len(dataset.classes), settings.model.max_classes)],
    )


def _too_many_classes(count: int, most: int) -> list[str]:
    if count <= most:
        return []
    return [
        f"There are {count:,} classes, and the model takes the first {most:,} that come. "
        f"Check --label-column, or add --set model.max_classes={count}."
    ]


def _set_aside_holdout(
    dataset: Dataset, share: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Split | None]:
    """The rows to stream, shuffled, and the images to score on, which are a share of those with a label."""
    rows = rng.permutation(len(dataset.train))
    if not share:
        return rows, dataset.test
    if dataset.test:
        raise LookbackError("This data has a test split, which serves as the holdout set. Drop --holdout.")
    labeled = np.flatnonzero(dataset.train.labels[rows] != UNLABELED)
    held = labeled[: max(1, round(share * len(labeled)))]
    return np.delete(rows, held), dataset.train.take(rows[held])


def _tasks(
    dataset: Dataset, rows: NDArray[np.int64], settings: TaskSettings
) -> list[tuple[list[int], NDArray[np.int64]]]:
    """Each task's classes and rows. Images without a label are dealt out among the tasks."""
    labels = dataset.train.labels[rows]
    groups = [group for group in _task_classes(dataset.classes, settings) if np.isin(labels, group).any()]
    turns = np.where(labels == UNLABELED, np.cumsum(labels == UNLABELED) % max(len(groups), 1), -1)
    return [(group, rows[np.isin(labels, group) | (turns == task)]) for task, group in enumerate(groups)]


def _task_classes(classes: Sequence[str], tasks: TaskSettings) -> list[list[int]]:
    if tasks.classes is None:
        order = list(_PAPER_ORDER if len(classes) == len(_PAPER_ORDER) else range(len(classes)))
        return [order[start : start + tasks.size] for start in range(0, len(order), tasks.size)]
    named = [name for group in tasks.classes for name in group]
    if unknown := [name for name in named if name not in classes]:
        raise LookbackError(f"tasks.classes names {unknown[0]!r}, but the classes are: {', '.join(classes)}.")
    if len(set(named)) < len(named):
        raise LookbackError("tasks.classes names a class twice. Put each class in one task.")
    return [[classes.index(name) for name in group] for group in tasks.classes]
