"""Holds a replay to a multiple of real time."""

import time

from lookback.core.times import SECOND


class ReplayPace:
    def __init__(self, tick_length: int, speed: float | None) -> None:
        self._seconds_per_tick = tick_length / SECOND / speed if speed else 0
        self._tick_zero: float | None = None

    def wait_s(self, tick: int) -> float:
        """Seconds until this tick is due. The first tick asked about is due at once."""
        due = tick * self._seconds_per_tick
        if self._tick_zero is None:
            self._tick_zero = time.monotonic() - due
        return max(self._tick_zero + due - time.monotonic(), 0)
