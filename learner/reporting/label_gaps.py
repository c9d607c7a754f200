"""Remembers the gaps between labels, to tell a usual pause from labels that have stopped."""

from collections import deque
from itertools import pairwise

from lookback.core.times import SECOND

_REMEMBERED = 200
"""How many of the latest seconds with a label are remembered."""
_LEAST_LIMIT_S, _TIMES_THE_LONGEST = 10, 3


class LabelGaps:
    """
    >>> gaps = LabelGaps([])
    >>> for hour in (0, 1, 3):
    ...     gaps.note(hour * 3600 * SECOND)
    >>> gaps.silence_s(4 * 3600 * SECOND), gaps.limit_s()
    (3600.0, 21600)
    """

    def __init__(self, seconds: list[int]) -> None:
        self.seconds = deque(seconds, _REMEMBERED)

    def note(self, moment: int) -> None:
        if not self.seconds or moment // SECOND > self.seconds[-1]:
            self.seconds.append(moment // SECOND)

    def silence_s(self, now: int) -> float | None:
        return max(now / SECOND - self.seconds[-1], 0) if self.seconds else None

    def limit_s(self) -> int:
        return max([_LEAST_LIMIT_S, *(_TIMES_THE_LONGEST * (b - a) for a, b in pairwise(self.seconds))])
