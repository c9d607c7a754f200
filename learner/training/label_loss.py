"""Scores a stored prediction against the label that came for it."""

import math
from array import array


def score_label(scores: bytes, class_index: int) -> tuple[float, float]:
    """The cross-entropy and the margin of float32 log probabilities, for the class at `class_index`.

    A class that had no output when the prediction was made counts as its least likely one.

    >>> scores = array("f", map(math.log, (0.5, 0.25, 0.25))).tobytes()
    >>> [round(value, 3) for value in score_label(scores, 1)]
    [1.386, -0.25]
    """
    values = array("f", scores).tolist()
    own = values.pop(class_index) if class_index < len(values) else min(values)
    return abs(own), math.exp(own) - math.exp(max(values))
