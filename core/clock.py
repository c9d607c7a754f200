"""The two clocks of a live stage.

The wall clock dates events for people, and anyone may set it. The steady clock measures every wait. It counts only
time in which its owner is running, so neither a wrong date nor an outage makes anything expire.
"""

import logging
import time
from datetime import timedelta

from lookback.core import times

logger = logging.getLogger(__name__)

_LEAST_JUMP = 5 * times.SECOND


def monotonic() -> int:
    """Microseconds from an arbitrary start, which all threads of this process share."""
    return time.monotonic_ns() // 1000


class Clock:
    """Both clocks, in microseconds. The steady one starts at the wall clock's time unless it is resumed."""

    def __init__(self) -> None:
        self._offset = self.wall() - self.monotonic()

    def wall(self) -> int:
        return times.now()

    def monotonic(self) -> int:
        return monotonic()

    def steady(self) -> int:
        return self.steady_at(self.monotonic())

    def steady_at(self, monotonic: int) -> int:
        return monotonic + self._offset

    def skew(self) -> int:
        """How far the wall clock is ahead of the steady one."""
        return self.wall() - self.steady()

    def resume(self, steady: int) -> None:
        """Count on from a reading that an earlier process saved."""
        self._offset = steady - self.monotonic()


class JumpLog:
    """Says in the log when the wall clock has jumped. Call `check` about once a second."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._skew = clock, clock.skew()

    def check(self) -> int:
        """Returns how far the clock has jumped ahead since the last check. That is 0 if it has not jumped."""
        before, self._skew = self._skew, self._clock.skew()
        if (jump := self._skew - before) > _LEAST_JUMP:
            _warn(f"The host's clock jumped ahead by {_format_span(jump)}, or the host slept", self._clock)
        elif jump < -_LEAST_JUMP:
            _warn(f"The host's clock jumped back by {_format_span(-jump)}", self._clock)
        return jump if abs(jump) > _LEAST_JUMP else 0


def log_jump_since(saved_wall: int, wait: int, clock: Clock) -> None:
    """Warn if the wall clock has jumped since `saved_wall`, which was read before a restart.

    A jump ahead looks like a long stop. Either matters only if it is longer than the wait.
    """
    if (gap := clock.wall() - saved_wall) > max(wait, _LEAST_JUMP):
        _warn(f"The run was stopped for {_format_span(gap)}, or the host's clock jumped ahead meanwhile", clock)
    elif gap < -_LEAST_JUMP:
        _warn(f"The host's clock jumped back by at least {_format_span(-gap)} while the run was stopped", clock)


def _warn(what: str, clock: Clock) -> None:
    logger.warning(
        "%s. It now says %s. The work goes on, and nothing expires for it. New records take their dates from this "
        "clock, so set it right if it is wrong.",
        what,
        times.format_time(clock.wall())[:19] + "Z",
    )


def _format_span(span: int) -> str:
    """
    >>> _format_span(3600 * times.SECOND), _format_span(30 * 86_400 * times.SECOND)
    ('1:00:00', '30 days, 0:00:00')
    """
    return str(timedelta(seconds=round(span / times.SECOND)))
