"""The replay plan: which image is sent in which tick. A pure function of the data, settings and seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.core.events import MAX_IMAGE_BYTES, Image, Label, Mark, SetAside
from lookback.core.identity import replay_identity
from lookback.core.manifest import REPLAY_ORIGIN, Manifest
from lookback.core.settings import Settings, TaskSettings
from lookback.core.times import Ticks
from lookback.producers.dataset import UNLABELED, Dataset, Split

_PAPER_ORDER = (4, 1, 7, 5, 3, 9, 0, 8, 6, 2)


class Batch(NamedTuple):
    """What the producer sends in one tick, and the mark that follows it."""

    tick: int
    images: list[Image]
    truth: list[Label]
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
    bounds: list[int]
    """Tick t sends `stream[bounds[t]:bounds[t + 1]]`."""
    task_ends: list[int]
    """For each task, the first tick after it."""
    holdout: Split | None

    @property
    def tick_count(self) -> int:
        return self.task_ends[-1]

    def truth(self, tick: int) -> list[Label]:
        rows, time = slice(self.bounds[tick], self.bounds[tick + 1]), self.ticks.start(tick)
        return [
            Label(id_, time, self.classes[label], self.task_of_class[label])
            for id_, label in zip(self.stream.ids[rows], self.stream.labels[rows].tolist(), strict=True)
            if label != UNLABELED
        ]

    def batches(self, first_tick: int = 0) -> Iterator[Batch]:
        for tick in range(first_tick, self.tick_count):
            rows, time = slice(self.bounds[tick], self.bounds[tick + 1]), self.ticks.start(tick)
            images, set_aside = [], []
            for id_, data in zip(self.stream.ids[rows], self.stream.images[rows], strict=True):
                if len(data) <= MAX_IMAGE_BYTES:
                    images.append(Image(id_, time, data))
                else:
                    detail = f"The file has {len(data):,} bytes; the limit is {MAX_IMAGE_BYTES:,}."
                    set_aside.append(SetAside(id_, "image", "producer", "too_large", detail, time))
            mark = Mark(self.ticks.start(tick + 1), end=tick + 1 == self.tick_count)
            yield Batch(tick, images, self.truth(tick), set_aside, mark)


def make_plan(dataset: Dataset, settings: Settings) -> Plan:
    rng = np.random.default_rng([settings.seed, *b"plan"])
    rows, holdout = _set_aside_holdout(dataset, settings.holdout, rng)
    rows = np.sort(rows[: settings.limit]) if settings.order == "recorded" else rows[: settings.limit]
    if settings.order == "tasks":
        groups = _task_classes(dataset.classes, settings.tasks)
        tasks = [(group, rows[np.isin(dataset.train.labels[rows], group)]) for group in groups]
    else:
        tasks = [(list(range(len(dataset.classes))), rows)]
    tasks = [(group, members) for group, members in tasks if len(members)]
    if not tasks:
        raise LookbackError("No images are left to replay. Lower --holdout, or raise --limit.")

    bounds, task_ends = [0], []
    for _, members in tasks:
        start, end = bounds[-1], bounds[-1] + len(members)
        bounds += [*range(start + settings.batch, end, settings.batch), end]  # No tick spans two tasks.
        task_ends.append(len(bounds) - 1)
    task_of_class = {label: task for task, (group, _) in enumerate(tasks) for label in group}
    if holdout:
        holdout = holdout.take(np.flatnonzero(np.isin(holdout.labels, list(task_of_class))))
    return Plan(
        Manifest(replay_identity(settings, dataset.fingerprint), task_ends[0] if len(tasks) > 1 else 0),
        Ticks(REPLAY_ORIGIN, settings.tick_length),
        dataset.classes,
        task_of_class,
        dataset.train.take(np.concatenate([members for _, members in tasks])),
        bounds,
        task_ends,
        holdout,
    )


def _set_aside_holdout(
    dataset: Dataset, share: float, rng: np.random.Generator
) -> tuple[NDArray[np.int64], Split | None]:
    """The rows to stream, shuffled, and the images to score on."""
    rows = rng.permutation(len(dataset.train))
    if not share:
        return rows, dataset.test
    if dataset.test:
        raise LookbackError("This data has a test split, which serves as the holdout set. Drop --holdout.")
    count = max(1, round(share * len(rows)))
    return rows[count:], dataset.train.take(rows[:count])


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
