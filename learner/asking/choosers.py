"""The ways to choose which waiting images to ask for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from lookback.core.errors import LookbackError
from lookback.core.plugins.loading import build, parse_spec

_SHORTLIST = 300
_LEAST_UNSURE, _SOFTENING = 0.02, 3
_MOST_FOR_RIDGE, _RIDGE, _RIDGE_SCALE = 1024, 0.1, 8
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
    covered_classes: NDArray[np.int64]
    """For each of those, its label's index in `classes`, or -1 if that is on its way."""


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
    """An image is worth more the less sure its answer is, and the rarer its likely classes. The best to ask for is one
    that is worth much, and is nearer than anything covered to many others that are. So it is neither a repeat nor a
    freak. Each image that is chosen then covers those like it, and sets its source back.
    """

    def choose(self, images: Unlabeled, count: int, rng: np.random.Generator) -> Sequence[int]:
        features = images.features
        to_covered = features @ images.covered.T
        covered = to_covered.max(axis=1, initial=0)
        worths = (_worths(images, to_covered) * rng.uniform(0.99, 1, len(features))).astype(np.float32)
        _, sources = np.unique([f"{source}" for source in images.sources], return_inverse=True)
        rows = _shortlist(worths * (1 - covered), sources, _SHORTLIST + count)
        cosines, own, sources = features[rows] @ features.T, np.sqrt(worths[rows]), sources[rows]
        gains, turns = (cosines - covered).clip(min=0) @ worths * own, np.zeros(sources.max() + 1)
        chosen: list[int] = []
        is_current, is_left = np.ones(len(rows), bool), np.ones(len(rows), bool)
        while len(chosen) < min(count, len(rows)):
            fair = (1 - _FAIRNESS) ** (turns[sources] - turns[sources[is_left]].min())
            merits = np.where(is_left, gains * fair, -1)
            while not is_current[best := merits.argmax()]:  # A gain can only fall, so only the best need be renewed.
                gains[best], is_current[best] = (cosines[best] - covered).clip(min=0) @ worths * own[best], True
                merits[best] = gains[best] * fair[best]
            chosen.append(int(rows[best]))
            turns[sources[best]] += 1
            covered, is_left[best], is_current[:] = np.maximum(covered, cosines[best]), False, False
        return chosen


def _worths(images: Unlabeled, to_covered: NDArray[np.float32]) -> NDArray[np.float64]:
    """The model's doubt is joined by that of a kernel regression, as a model with few labels is often too sure."""
    if len(images.classes) < 2:
        return np.ones(len(images.ids))
    chances = softmax(np.log(images.probabilities + 1e-30) / _SOFTENING, axis=1)
    if len(labeled := np.flatnonzero(images.covered_classes >= 0)[-_MOST_FOR_RIDGE:]):
        known, targets = images.covered[labeled], np.eye(len(images.classes))[images.covered_classes[labeled]]
        weights = np.linalg.solve(
            likeness(known @ known.T) + _RIDGE * np.eye(len(known)), targets - targets.mean(axis=0)
        )
        chances = (chances + softmax(_RIDGE_SCALE * likeness(to_covered[:, labeled]) @ weights, axis=1)) / 2
    second, first = np.partition(chances, -2, axis=1)[:, -2:].T
    worths: NDArray[np.float64] = (1 - first + second + _LEAST_UNSURE) * (chances @ (images.class_labels + 1.0) ** -0.5)
    return worths


def likeness(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    """A Gaussian kernel on features of unit length."""
    values: NDArray[np.float32] = np.exp(1.5 * (cosines - 1))
    return values


def _shortlist(worths: NDArray[np.float32], sources: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """The best rows of each source, in equal numbers as far as the sources have them."""
    order = np.lexsort((-worths, sources))
    ranks = np.arange(len(order)) - np.searchsorted(sources[order], sources[order])
    return order[np.lexsort((-worths[order], ranks))[:count]]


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
