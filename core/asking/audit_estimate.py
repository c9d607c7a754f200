"""The accuracy of all of a run's answers, estimated from its random audits.

The model's own estimate is known for every image, and the audits measure how far off that is. This is survey sampling's
regression estimator. The interval is Wilson's, for the number of plain random labels that would be as precise.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_AUDITS = 5
_Z = 1.96
_USUAL_SLOPE, _SLOPE_WEIGHT = 0.8, 1.0
"""Few audits cannot tell how well the model's estimate foretells a right answer, so the slope is drawn to this."""
_SPREAD_WEIGHT = 0.5
"""Likewise, few audits must not claim that it foretells much."""
_USUAL_TAIL = 3
"""The images that no audit covers may be as many as this many audits stand for, without widening the interval."""


class Audit(NamedTuple):
    stretch: int
    stretch_images: int
    """The audit was drawn from this many images in a row, of which the first had the number `stretch`."""
    has_label: bool
    is_right: bool | None
    """None if the model gave the image no answer."""
    estimate: float | None


class AuditEstimate(NamedTuple):
    """The fields are keys of the summary."""

    audits: int = 0
    audits_unanswered: int = 0
    audit_accuracy: float | None = None
    audit_low: float | None = None
    audit_high: float | None = None


def estimate_from_audits(audits: Sequence[Audit], images: int, mean_estimate: float | None) -> AuditEstimate:
    """`mean_estimate` is over all of the run's `images` that got an answer.

    >>> audits = [Audit(50 * n, 50, True, n % 5 > 0, 0.9 if n % 5 else 0.4) for n in range(40)]
    >>> [round(value, 2) for value in estimate_from_audits(audits, 2000, 0.8)]
    [40, 0, 0.8, 0.75, 0.84]
    """
    labeled = [audit for audit in audits if audit.has_label]
    counts = AuditEstimate(len(audits), len(audits) - len(labeled))
    scored = [audit for audit in labeled if audit.is_right is not None]
    if len(scored) < LEAST_AUDITS or mean_estimate is None:
        return counts
    drawn, sizes = Counter(audit.stretch for audit in labeled), Counter[int]()
    for audit in labeled:
        sizes[audit.stretch] = max(sizes[audit.stretch], audit.stretch_images)
    weights = np.array([sizes[audit.stretch] / drawn[audit.stretch] for audit in scored])
    right = np.array([audit.is_right for audit in scored], float)
    estimates = np.array([mean_estimate if audit.estimate is None else audit.estimate for audit in scored])
    shares = weights / weights.sum()
    size = 1 / (shares @ shares)
    x, y = estimates - shares @ estimates, right - shares @ right
    slope = max((size * shares @ (x * y) + _SLOPE_WEIGHT * _USUAL_SLOPE) / (size * shares @ (x * x) + _SLOPE_WEIGHT), 0)
    accuracy = min(max(float(shares @ right + slope * (mean_estimate - shares @ estimates)), 0), 1)
    left = (size * shares @ (y - slope * x) ** 2 + _SPREAD_WEIGHT) / (size * shares @ (y * y) + _SPREAD_WEIGHT)
    unseen = max(1 - len(scored) / weights.sum(), 1 / images)
    low, high = wilson_interval(accuracy, float(size / min(left, 1) / unseen))
    last = max(sizes)
    stretches = {audit.stretch: audit.stretch_images for audit in audits if audit.stretch <= last}
    covered = sum(stretches.values())
    tail = max(1 - covered / images - _USUAL_TAIL / len(labeled), 0)  # Nothing is known of these images.
    return counts._replace(audit_accuracy=accuracy, audit_low=low * (1 - tail), audit_high=high * (1 - tail) + tail)


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share that was seen among `count` independent trials."""
    extra = _Z**2 / count
    centre, half = share + extra / 2, math.sqrt(extra * (share * (1 - share) + extra / 4))
    return max((centre - half) / (1 + extra), 0), min((centre + half) / (1 + extra), 1)
