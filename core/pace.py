"""Spaces out the writes of a file that is rewritten whole, so that they stay within a number of bytes a day."""

from lookback.core.times import FOREVER, SECOND

_DAY = 86_400 * SECOND
SAVED_DAYS = 0.5
"""How many days' worth of unused bytes may be saved up."""


class WritePace:
    """A quiet run saves up half a day's bytes. The pause after a write grows as those are spent.

    >>> pace, now = WritePace(500_000_000), 0
    >>> for _ in range(1000):
    ...     pace.note(1_000_000, now)
    ...     pause, now = pace.due - now, pace.due
    >>> round(pause / SECOND)
    173
    """

    def __init__(self, bytes_a_day: int) -> None:
        self._bytes_a_day = bytes_a_day
        self._spent_days, self._noted = 0.0, -FOREVER
        self.due = -FOREVER
        """When the next write may come. All times are microseconds of a steady clock."""

    def note(self, size: int, now: int) -> None:
        days = size / self._bytes_a_day
        spent = max(self._spent_days - (now - self._noted) / _DAY, 0)
        self.due = now + round(days * min(spent / SAVED_DAYS, 1) ** 2 * _DAY)
        self._spent_days, self._noted = min(spent, SAVED_DAYS) + days, now
