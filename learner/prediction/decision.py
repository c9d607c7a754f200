"""From probabilities to an answer, where some classes have a threshold or a cost."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookback.core.settings.model import DecisionSettings
from lookback.learner.novelty.familiar import Measured

_TOP = 5
_OUTRIGHT = 1e4  # More than any difference of log probabilities.


def decide(scores: NDArray[np.float32], classes: Sequence[str | None], settings: DecisionSettings) -> NDArray[np.intp]:
    """The answer for each row of log probabilities, as an index into `classes`, and never that of a None.

    It is the class with the highest probability times cost. But a class with a threshold wins if it reaches
    that, and loses if it does not. Of several that reach theirs, the one furthest above it wins.

    >>> scores = np.log(np.float32([[0.7, 0.3], [0.9, 0.1]]))
    >>> decide(scores, ["good", "cracked"], DecisionSettings(threshold={"cracked": 0.2})).tolist()
    [1, 0]
    """
    merits = scores[:, : len(classes)]
    if settings.cost or settings.threshold:
        merits = merits + np.log([settings.cost.get(name or "", 1) for name in classes])
        for name in settings.threshold.keys() & filter(None, classes):
            above = scores[:, classes.index(name)] - np.log(settings.threshold[name])
            merits[:, classes.index(name)] = above + np.where(above >= 0, _OUTRIGHT, -_OUTRIGHT)
    if None in classes:
        merits = np.where([name is None for name in classes], -np.inf, merits)
    answers: NDArray[np.intp] = merits.argmax(axis=1)
    return answers


def novelties_and_unknown(
    measured: Measured | None, count: int, settings: DecisionSettings
) -> tuple[Sequence[float | None], list[bool]]:
    """The novelty of each of `count` images, and whether that is too high for an answer."""
    if not measured:
        return [None] * count, [False] * count
    return measured.novelty.tolist(), (measured.novelty > (settings.unknown_above or 1)).tolist()


def top_classes(
    scores: NDArray[np.float32], classes: Sequence[str | None], settings: DecisionSettings
) -> list[list[tuple[str, float]]]:
    """For each row the answer, then the likeliest other classes, with their probabilities."""
    if not any(classes):
        return [[] for _ in scores]
    ranks = -scores[:, : len(classes)]
    ranks[:, [name is None for name in classes]] = np.inf
    ranks[np.arange(len(scores)), decide(scores, classes, settings)] = -np.inf
    best = np.argsort(ranks, axis=1, kind="stable")[:, :_TOP]
    chances = np.exp(np.take_along_axis(scores, best, axis=1))
    return [
        [(name, chance) for output, chance in zip(outputs, row, strict=True) if (name := classes[output])]
        for outputs, row in zip(best.tolist(), chances.tolist(), strict=True)
    ]
