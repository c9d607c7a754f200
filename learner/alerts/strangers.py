"""Weighs each image as evidence that the stream has something that was never labeled. This is a rule with no I/O.

One in ten familiar images has a novelty above 0.9, so counting those would take long to show a new class. But the
images of a new class are also like each other. A *stranger* is a novel image that has *kin*: recent novel images that
are nearer to it than any labeled one. It weighs more the more novel it is, and the less chance explains its kin. A
burst of shots of one object is its own kin, and counts for little.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.learner.novelty.familiar import Measured
from lookback.learner.novelty.novelty import ENOUGH_REFERENCES
from lookback.learner.novelty.survey import Survey

WINDOW = 300
_NOVEL = 0.7
"""The novelty from which an image may be a stranger, or kin."""
_CHANCE, _MOST_WEIGHT = 0.02, 2
"""An image of the highest novelty weighs 1 if a familiar one has as many kin with this chance."""
_BURST = 24
"""An image is part of a burst if its nearest kin is at most this many of its source's images back."""
_BURST_WEIGHT = 1 / 16
_IMAGES_AT_ONCE = 256


class Strangers:
    def __init__(self) -> None:
        self._images = 0
        self._directions = np.zeros((0, 0), np.float32)
        self._places = np.zeros((0, 3), np.int64)
        """For each remembered image: its number in the run, its source's number, and its number in that source."""
        self._nearest: list[int] = []
        """For each image of the window, a number for the class of its nearest labeled image."""

    def weigh(self, measured: Measured, survey: Survey, version: int, places: NDArray[np.int64]) -> NDArray[np.float64]:
        """`version` is the model's. `places` has each image's source's number, and its number in that source."""
        parts = [slice(start, start + _IMAGES_AT_ONCE) for start in range(0, len(places), _IMAGES_AT_ONCE)]
        return np.concatenate(
            [self._weigh(Measured._make(a[part] for a in measured), survey, version, places[part]) for part in parts]
        )

    def _weigh(
        self, measured: Measured, survey: Survey, version: int, places: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        novelty, count = measured.novelty, len(places)
        places = np.column_stack([np.arange(self._images, self._images + count), places])
        nearest = survey.classes[measured.neighbours[:, 0]]
        self._nearest = (self._nearest + nearest.tolist())[-WINDOW:]
        kept, new = self._places[:, 0] >= self._images - WINDOW, novelty > _NOVEL
        earlier = self._directions[kept] if kept.any() else measured.directions[:0]
        self._directions = np.concatenate([earlier, measured.directions[new]])
        self._places = np.concatenate([self._places[kept], places[new]])
        self._images += count
        weights, novel = np.zeros(count), np.flatnonzero(new)
        if not len(novel) or len(survey.ids) < ENOUGH_REFERENCES:
            return weights
        cosines = measured.directions[novel] @ self._directions.T
        cosines[places[novel, :1] <= self._places[:, 0]] = -np.inf
        is_kin = cosines > measured.similarities[novel, :1] + survey.staleness(version)
        for row in np.flatnonzero(is_kin.any(axis=1)).tolist():
            at, closest = novel[row], cosines[row].argmax()
            shots = set(map(tuple, self._places[is_kin[row], 1:].tolist()))
            kin = sum((source, number - 1) not in shots for source, number in shots)  # A run of shots counts once.
            surprise = min(kin / self._kin_enough(int(nearest[at]), survey), _MOST_WEIGHT)
            weights[at] = surprise * (2 * novelty[at] - 1) ** 2
            _, same_source, back = (places[at] - self._places[closest]).tolist()
            if same_source == 0 and back <= _BURST:
                weights[at] *= _BURST_WEIGHT
        return weights

    def _kin_enough(self, class_number: int, survey: Survey) -> float:
        """If nothing is new, each of an image's nearest images is recent with a chance of the recent ones' share."""
        recent = self._nearest.count(class_number) or 1
        return math.log(_CHANCE) / math.log(recent / (recent + int(survey.class_sizes[class_number])))

    def state_dict(self) -> dict[str, Any]:
        return {"images": self._images, "directions": self._directions, "places": self._places, "near": self._nearest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._images, self._directions = state["images"], state["directions"]
        self._places, self._nearest = state["places"], state["near"]
