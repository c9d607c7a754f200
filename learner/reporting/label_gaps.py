"""Remembers the gaps between labels, to tell a usual pause from labels that have stopped."""

from collections import deque
from itertools import pairwise

from lookback.core.times import SECOND

_HOUR_S, _WEEK_S = 3600, 7 * 86_400
_REMEMBERED = 720
"""How many of the latest hours with a label are remembered. That is at least a month, so it includes weekends."""
_TIMES_THE_LONGEST = 3


class LabelGaps:
    """
    >>> gaps = LabelGaps([])
    >>> for day in (0, 3, 7):
    ...     gaps.note(day * 86_400 * SECOND)
    >>> gaps.silence_s(8 * 86_400 * SECOND) / 86_400, gaps.limit_s() / 86_400
    (1.0, 12.0)
    """

    def __init__(self, seconds: list[int]) -> None:
        self.seconds = deque(seconds, _REMEMBERED)
        """When the last label of each of those hours came."""

    def note(self, moment: int) -> None:
        second = moment // SECOND
        if not self.seconds or second // _HOUR_S > self.seconds[-1] // _HOUR_S:
            self.seconds.append(second)
        else:
            self.seconds[-1] = max(self.seconds[-1], second)

    def silence_s(self, now: int) -> float | None:
        return max(now / SECOND - self.seconds[-1], 0) if self.seconds else None

    def limit_s(self) -> int:
        """Labels that have come for less than a week have not shown their nights and weekends yet."""
        longest = max((later - earlier for earlier, later in pairwise(self.seconds)), default=0)
        is_known = bool(self.seconds) and self.seconds[-1] - self.seconds[0] >= _WEEK_S
        return max(_TIMES_THE_LONGEST * longest, 0 if is_known else _WEEK_S)
