"""The orders of a replay in which the mix of classes changes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings, TaskSettings
from lookback.producers.datasets.dataset import UNLABELED, Dataset

_PAPER_ORDER = (4, 1, 7, 5, 3, 9, 0, 8, 6, 2)


def recurring_order(labels: NDArray[np.int64], settings: Settings, rng: np.random.Generator) -> NDArray[np.intp]:
    """Indices into the shuffled `labels`, in stretches that each have their own mix of classes.

    The first stretch stays as it is, so that all classes become known.
    Each later one draws from the images that are left, with a random weight for each class.
    """
    ticks = min(settings.duration(settings.recurring.every) // settings.tick_length, len(labels) // settings.batch // 5)
    length = settings.batch * max(ticks, 1)
    _, classes = np.unique(labels, return_inverse=True)
    order = np.arange(len(labels))
    for start in range(length, len(labels) - length, length):
        weights = rng.gamma(settings.recurring.evenness, size=classes.max() + 1) + 1e-12
        left = order[start:]
        waits = rng.standard_exponential(len(left)) / weights[classes[left]]
        order[start:] = left[np.argsort(waits, kind="stable")]
    for start in range(length, len(labels), length):
        rng.shuffle(order[start : start + length])
    return order


def task_rows(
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
