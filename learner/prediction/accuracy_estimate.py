"""Estimates, from confidence, whether each prediction is right, and keeps score of how far off that has been.

The calibration is a curve from confidence to the share of such predictions that recent labels have confirmed. While
many images are unfamiliar, it is multiplied by the chance that an image is of a familiar kind.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.accuracy import is_correct
from lookback.learner.labels import LabelChange
from lookback.learner.storage.ledger import Guess

_BLOCK = 256
"""Images are counted in blocks of this many. The current estimate covers one block, and so does each past error."""
_LEAST_LABELS = 128
"""Blocks with fewer labels are taken together."""
_ERROR_BLOCKS, _MOST_BLOCKS = 12, 1000
_MEMORY = 3000
"""About how many recent labels the calibration remembers."""
_STEP = 0.5
_KNOTS = np.arange(-2.5, 4.6, _STEP)
"""The curve's knots, on the scale of asinh(logit(confidence)). That scale keeps very high confidences apart."""
_FACE_VALUE_LABELS = 2
"""Before labels come, confidence is taken at face value. That counts for this many at each knot."""
_FACE_VALUE_RIGHT = _FACE_VALUE_LABELS / (1 + np.exp(-np.sinh(_KNOTS)))


class Estimator:
    def __init__(self) -> None:
        self.calibration = np.zeros((2, len(_KNOTS)))
        """At each knot, the faded counts of labels that matched and of all labels."""
        self._images = 0
        self._recent = np.zeros((3, 0))
        """For the latest answers: their sureness, the chance that their images are familiar, and their estimates."""
        self._blocks: dict[int, list[float]] = {}
        """For each block: how many of its images have a label, the sum of their estimates, how many were right, and
        the sum of `_labels` as it was when each label came."""
        self._labels = 0
        """How many labels the calibration has had, and so how far it has faded."""
        self._first_labeled: dict[int, int] = {}
        """The block during which each class got its first label."""

    def guess(
        self, scores: NDArray[np.float32], answers: NDArray[np.intp], familiar: NDArray[np.float64] | None = None
    ) -> list[Guess]:
        """`scores` are log probabilities, of at least two outputs. `familiar` are chances, by default 1."""
        rows, others = np.arange(len(scores)), np.exp(scores, dtype=np.float64)
        others[rows, answers] = 0
        logits = scores[rows, answers] - np.log(others.sum(axis=1) + 1e-30)
        logits[np.isnan(logits)] = 0
        sureness = np.minimum(np.maximum(np.arcsinh(logits), _KNOTS[0]), _KNOTS[-1])
        facts = np.array([sureness, np.ones(len(rows)) if familiar is None else familiar])
        blocks = (self._images + rows) // _BLOCK
        self._images += len(rows)
        estimates = self._estimates(facts)
        self._recent = np.concatenate([self._recent, [*facts, estimates]], axis=1)[:, -_BLOCK:]
        return list(map(Guess, sureness.tolist(), estimates.tolist(), blocks.tolist()))

    def _estimates(self, facts: NDArray[np.float64]) -> NDArray[np.float64]:
        right, labeled = self.calibration
        curve = (right + _FACE_VALUE_RIGHT) / (labeled + _FACE_VALUE_LABELS)
        estimates: NDArray[np.float64] = np.interp(facts[0], _KNOTS, curve) * facts[1]
        return estimates

    def observe(self, changes: Sequence[LabelChange]) -> None:
        """Calibrate on the labels that stand: a correction or a withdrawal takes back the label that it replaces."""
        evidence, fresh, added = [], 0, []
        for change in changes:
            if not (guess := change.guess):
                continue
            sums = self._blocks.setdefault(guess.block, [0, 0, 0, 0])
            came = sums[3] / sums[0] if change.replaces is not None and sums[0] else self._labels
            # A block that was dropped has nothing to take back.
            for sign, label, index in (
                (-1, change.replaces if sums[0] else None, change.replaced_index),
                (1, change.pair.label, change.class_index),
            ):
                if label is None or index is None:
                    continue
                added += [sums] if change.replaces is None else []
                is_right = is_correct(change.predicted, label)
                sums[:] = (
                    sums[0] + sign,
                    sums[1] + sign * guess.estimate,
                    min(max(sums[2] + sign * is_right, 0), sums[0] + sign),
                    sums[3] + sign * came,
                )
                # A miss from before the class was known says nothing of the model that knows it.
                if guess.block >= self._first_labeled.setdefault(index, self._images // _BLOCK):
                    evidence.append((guess.sureness, is_right, sign * math.exp((came - self._labels) / _MEMORY)))
                    fresh += change.replaces is None
        if evidence:
            sureness, right, shares = np.array(evidence).T
            weights = (1 - abs(sureness[:, None] - _KNOTS) / _STEP).clip(min=0) * shares[:, None]
            counts = np.array([(weights * right[:, None]).sum(axis=0), weights.sum(axis=0)])
            # What is taken back has faded only about as much as its block's other labels, so it may be too much.
            self.calibration = np.maximum(self.calibration * np.exp(-fresh / _MEMORY) + counts, 0)
            self.calibration[0] = self.calibration.min(axis=0)
            self._labels += fresh
            for sums in added:  # The labels of one call fade from its end.
                sums[3] += fresh
        if len(self._blocks) > 2 * _MOST_BLOCKS:
            self._blocks = dict(sorted(self._blocks.items())[-_MOST_BLOCKS:])

    def forget_scores(self) -> None:
        """Start afresh, as after a merge of classes, which changes which of the old answers were right."""
        self.calibration, self._blocks = np.zeros_like(self.calibration), {}

    def reconsider(self) -> None:
        """Estimate the latest answers anew, as after corrections. Their rows in the tables stay as they are."""
        self._recent[2] = self._estimates(self._recent)

    def current(self) -> float | None:
        """The mean estimate of the latest answers."""
        return float(self._recent[2].mean()) if self._recent.size else None

    def measured(self) -> float | None:
        """The accuracy of the newest block that has labels enough."""
        return next((accuracy for _, accuracy in self._scored()), None)

    def error(self) -> float | None:
        """The mean distance from estimated to measured accuracy, over the newest such blocks."""
        misses = [abs(estimated - accuracy) for estimated, accuracy in islice(self._scored(), _ERROR_BLOCKS)]
        return fmean(misses) if misses else None

    def _scored(self) -> Iterator[tuple[float, float]]:
        labels = estimated = right = 0.0
        for block in sorted(self._blocks, reverse=True):
            sums = self._blocks[block]
            labels, estimated, right = labels + sums[0], estimated + sums[1], right + sums[2]
            if labels >= _LEAST_LABELS:
                yield estimated / labels, right / labels
                labels = estimated = right = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "calibration": self.calibration,
            "images": self._images,
            "recent": self._recent,
            "stretches": list(self._blocks.items()),
            "labels": self._labels,
            "first_labeled": list(self._first_labeled.items()),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.calibration, self._images, self._recent = state["calibration"], state["images"], state["recent"]
        self._blocks, self._first_labeled = dict(state["stretches"]), dict(state["first_labeled"])
        self._labels = state["labels"]
