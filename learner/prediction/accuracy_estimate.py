"""Estimates, from confidence, whether each prediction is right, and keeps score of how far off that has been.

The calibration is a curve from confidence to the share of such predictions that labels have borne out lately.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STRETCH = 256
"""The images that the current estimate covers, and so those over which its past error is taken."""
_LEAST_LABELS = 128
"""Stretches with fewer labels are taken together."""
_ERROR_STRETCHES, _MOST_STRETCHES = 12, 1000
_MEMORY = 3000
"""That of the calibration, in labels."""
_STEP = 0.5
_KNOTS = np.arange(-2.5, 4.6, _STEP)
"""On the scale of asinh(logit(confidence)), which keeps apart the answers of a model that is nearly always sure."""
_FACE_VALUE_LABELS = 2
"""Before labels come, confidence is taken at face value. That counts for this many at each knot."""


class Guess(NamedTuple):
    """What is kept with a prediction until its label comes."""

    sureness: float
    estimate: float
    stretch: int


class Estimator:
    def __init__(self) -> None:
        self.calibration = np.zeros((2, len(_KNOTS)))
        """At each knot, the faded counts of labels that matched and of all labels."""
        self._images = 0
        self._recent = np.zeros(0)
        self._stretches: dict[int, list[float]] = {}
        """Of each one's labeled images: their number, their estimates' sum, and how many were right."""
        self._first_labeled: dict[int, int] = {}
        """The stretch during which each class got its first label."""

    def guess(self, scores: NDArray[np.float32], answers: NDArray[np.intp]) -> list[Guess]:
        """`scores` are log probabilities, of at least two outputs."""
        rows, others = np.arange(len(scores)), np.exp(scores, dtype=np.float64)
        others[rows, answers] = 0
        logits = np.nan_to_num(scores[rows, answers] - np.log(others.sum(axis=1) + 1e-30))
        sureness = np.arcsinh(logits).clip(_KNOTS[0], _KNOTS[-1])
        right, labeled = self.calibration
        curve = (right + _FACE_VALUE_LABELS / (1 + np.exp(-np.sinh(_KNOTS)))) / (labeled + _FACE_VALUE_LABELS)
        estimates = np.interp(sureness, _KNOTS, curve)
        stretches = (self._images + rows) // _STRETCH
        self._images += len(rows)
        self._recent = np.concatenate([self._recent, estimates])[-_STRETCH:]
        return list(map(Guess, sureness.tolist(), estimates.tolist(), stretches.tolist()))

    def observe(self, outcomes: Sequence[tuple[Guess, int, bool]]) -> None:
        """Take in each guess's label, as an output, and whether it bore the answer out."""
        telling = [
            (guess.sureness, is_right)
            for guess, output, is_right in outcomes
            # A miss from before the class was known says nothing of the model that knows it.
            if guess.stretch >= self._first_labeled.setdefault(output, self._images // _STRETCH)
        ]
        if telling:
            sureness, right = np.array(telling).T
            weights = (1 - abs(sureness[:, None] - _KNOTS) / _STEP).clip(min=0)
            counts = np.array([(weights * right[:, None]).sum(axis=0), weights.sum(axis=0)])
            self.calibration = self.calibration * np.exp(-len(telling) / _MEMORY) + counts
        for guess, _, is_right in outcomes:
            sums = self._stretches.setdefault(guess.stretch, [0, 0, 0])
            sums[0] += 1
            sums[1] += guess.estimate
            sums[2] += is_right
        if len(self._stretches) > 2 * _MOST_STRETCHES:
            self._stretches = dict(sorted(self._stretches.items())[-_MOST_STRETCHES:])

    def current(self) -> float | None:
        return float(self._recent.mean()) if len(self._recent) else None

    def measured(self) -> float | None:
        """The accuracy of the newest stretch that has labels enough."""
        return next((accuracy for _, accuracy in self._scored()), None)

    def error(self) -> float | None:
        """The mean distance from estimated to measured accuracy, over the newest such stretches."""
        misses = [abs(estimated - accuracy) for estimated, accuracy in islice(self._scored(), _ERROR_STRETCHES)]
        return fmean(misses) if misses else None

    def _scored(self) -> Iterator[tuple[float, float]]:
        labels = estimated = right = 0.0
        for stretch in sorted(self._stretches, reverse=True):
            sums = self._stretches[stretch]
            labels, estimated, right = labels + sums[0], estimated + sums[1], right + sums[2]
            if labels >= _LEAST_LABELS:
                yield estimated / labels, right / labels
                labels = estimated = right = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "calibration": self.calibration,
            "images": self._images,
            "recent": self._recent,
            "stretches": list(self._stretches.items()),
            "first_labeled": list(self._first_labeled.items()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.calibration, self._images, self._recent = state["calibration"], state["images"], state["recent"]
        self._stretches, self._first_labeled = dict(state["stretches"]), dict(state["first_labeled"])
