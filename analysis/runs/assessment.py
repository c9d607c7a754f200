"""How good a finished replay's model is, from the `assessment` in `run.json`."""

import math
from collections.abc import Mapping
from typing import Any

from lookback.analysis.text import counted, percent

Z_95 = 1.959964
_METHODS = {
    "cross-validation": "by cross-validation: each of {images} was scored with its fold taken out of the model",
    "latest predictions": "on the last {images}, each answered before its label was learned",
}

Assessment = Mapping[str, Any] | None


def model_measures(assessment: Assessment) -> dict[str, float | None]:
    share = low = high = None
    if assessment and assessment["images"]:
        share = assessment["correct"] / assessment["images"]
        low, high = wilson_95(assessment["correct"], assessment["images"])
    return {"model_accuracy": share, "model_accuracy_low": low, "model_accuracy_high": high}


def model_answer(assessment: Assessment) -> list[str]:
    """Two sentences: the model's accuracy, and how it was measured. Empty if the run has no assessment."""
    if not (assessment and assessment["images"]):
        return []
    share, low, high = map(percent, model_measures(assessment).values())
    method = _METHODS.get(assessment["method"], "on {images}").format(images=counted(assessment["images"], "image"))
    return [
        f"The model is right on {share} of images that it has not learned from (95% interval: {low} to {high}).",
        f"That was measured {method}.",
    ]


def wilson_95(correct: int, total: int) -> tuple[float, float]:
    """Wilson's score interval for a share.

    >>> [round(end, 4) for end in wilson_95(81, 263)], wilson_95(20, 20)[1], wilson_95(0, 20)[0]
    ([0.2553, 0.3662], 1.0, 0.0)
    """
    centre = (correct + Z_95**2 / 2) / (total + Z_95**2)
    margin = Z_95 * math.sqrt(correct * (total - correct) / total + Z_95**2 / 4) / (total + Z_95**2)
    return centre - margin if correct else 0.0, centre + margin if correct < total else 1.0
