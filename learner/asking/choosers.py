"""The ways to choose which waiting images to ask for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.core.plugins.loading import build, parse_spec

_SHORTLIST = 1024
_UNSURE_POWER, _LEAST_UNSURE, _RARE_POWER = 1.0, 0.02, 0.5
_FAIRNESS = 0.15
"""How much of its worth an image loses for each image that its source has had beyond the source with the fewest."""


class Unlabeled(NamedTuple):
    """The images that wait for a label and are not handed out. The first four fields have a row for each."""

    ids: Sequence[str]
    sources: Sequence[str | None]
    features: NDArray[np.float32]
    """As the model sees the images, centred and at unit length."""
    probabilities: NDArray[np.float32]
    """What the model says now, with a column for each of `classes`. Before any label there is none."""
    classes: Sequence[str]
    class_labels: NDArray[np.int64]
    """How many labels stand for each class."""
    covered: NDArray[np.float32]
    """The features of a sample of the labeled images, and of those whose labels are on their way."""
    covered_sources: Sequence[str | None]


class Chooser(ABC):
    """Subclass this to plug in a way of choosing. Its parameters are the arguments of `__init__`."""

    @abstractmethod
    def choose(self, images: Unlabeled, count: int, rng: np.random.Generator) -> Sequence[int]:
        """The rows of up to `count` images, the first to ask for first. Use no other randomness, and keep no state."""


class Random(Chooser):
    def choose(self, images: Unlabeled, count: int, rng: np.random.Generator) -> Sequence[int]:
        rows: list[int] = rng.permutation(len(images.ids))[:count].tolist()
        return rows


class Auto(Chooser):
    """An image is worth more the less sure its answer is, the rarer its likely classes, and the further it lies from
    all that is covered. Each image that is chosen then covers those like it, and sets its source back.
    """

    def choose(self, images: Unlabeled, count: int, rng: np.random.Generator) -> Sequence[int]:
        features, covered = images.features, images.covered
        distances = 1 - (features @ covered.T).max(axis=1) if len(covered) else np.ones(len(features))
        worths = _worths(images) * rng.uniform(0.99, 1, len(features))
        _, sources = np.unique([f"{source}" for source in images.sources], return_inverse=True)
        rows = _shortlist(worths * distances, sources)
        worths, distances, sources = worths[rows], distances[rows].clip(min=1e-6), sources[rows]
        between = (1 - features[rows] @ features[rows].T).clip(min=1e-6)
        turns, chosen = np.zeros(sources.max() + 1), []
        for _ in range(min(count, len(rows))):
            behind = turns[sources] - turns[sources[worths >= 0]].min()
            best = int(np.where(worths < 0, -1, worths * distances * (1 - _FAIRNESS) ** behind).argmax())
            chosen.append(int(rows[best]))
            turns[sources[best]] += 1
            worths[best], distances = -1, np.minimum(distances, between[best])
        return chosen


def _worths(images: Unlabeled) -> NDArray[np.float64]:
    if len(images.classes) < 2:
        return np.ones(len(images.ids))
    second, first = np.partition(images.probabilities, -2, axis=1)[:, -2:].T
    rarity = images.probabilities @ (images.class_labels + 1.0) ** -_RARE_POWER
    worths: NDArray[np.float64] = (1 - first + second + _LEAST_UNSURE) ** _UNSURE_POWER * rarity
    return worths


def _shortlist(worths: NDArray[np.float64], sources: NDArray[np.intp]) -> NDArray[np.intp]:
    """The best rows of each source, in equal numbers as far as the sources have them."""
    order = np.lexsort((-worths, sources))
    ranks = np.arange(len(order)) - np.searchsorted(sources[order], sources[order])
    return order[np.lexsort((-worths[order], ranks))[:_SHORTLIST]]


def make_chooser(text: str) -> Chooser:
    chooser: Chooser = build("chooser", parse_spec(text, {}), {"auto": Auto, "random": Random}, Chooser)
    return chooser


def checked_choice(chooser: Chooser, images: Unlabeled, count: int, rng: np.random.Generator) -> list[int]:
    rows = np.asarray(chooser.choose(images, count, rng))
    if not rows.size:
        return []
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or len(np.intersect1d(rows, range(len(images.ids)))) < len(rows):
        raise LookbackError(
            f"{type(chooser).__name__}.choose must return distinct rows from 0 to {len(images.ids) - 1}, "
            f"and gave {str(rows.tolist())[:100]}."
        )
    return list(rows[:count].tolist())
