"""Event times and durations. Both are whole microseconds; times count from 1970 in UTC."""

import re
import time
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from lookback.core.errors import LookbackError

SECOND = 1_000_000
FOREVER = 2**62
"""Later than any event."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {
    "ms": SECOND // 1000,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": 86_400 * SECOND,
    "w": 7 * 86_400 * SECOND,
}
_NUMBER = r"(\d+\.?\d*|\.\d+)"

LONGEST = 36_500 * _UNITS["d"]
"""The longest duration, a hundred years: sums of times and durations stay within the calendar."""


class Ticks(NamedTuple):
    """Cuts time into equal spans. Tick 0 starts at `origin`."""

    origin: int
    length: int

    def at(self, moment: int) -> int:
        return (moment - self.origin) // self.length

    def start(self, tick: int) -> int:
        return self.origin + tick * self.length


def now() -> int:
    return time.time_ns() // 1000


@lru_cache(maxsize=1024)  # The images of a tick often share a time.
def parse_time(text: str) -> int:
    """Read an RFC 3339 time.

    >>> parse_time("1970-01-01T01:00:02+01:00")
    2000000
    """
    moment = datetime.fromisoformat(text.upper())
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone")
    return (moment.astimezone(UTC) - _EPOCH) // _MICROSECOND


@lru_cache(maxsize=1024)
def format_time(moment: int) -> str:
    """Write an RFC 3339 time.

    >>> format_time(2_500_000)
    '1970-01-01T00:00:02.500000Z'
    """
    return (_EPOCH + moment * _MICROSECOND).isoformat(timespec="microseconds").replace("+00:00", "Z")


@lru_cache(maxsize=256)  # Settings keep their durations as text, and some are read in every tick.
def parse_duration(text: str, tick_length: int) -> int:
    """Read a duration. A bare number counts ticks.

    >>> parse_duration("1.5s", 100_000), parse_duration("3", 100_000)
    (1500000, 300000)
    """
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", text.strip())
    if not match or match[2] not in ("", *_UNITS):
        raise ValueError(f"{text!r} is not a duration; write ticks (100) or a time (250ms, 90s, 5m, 2h, 3d)")
    duration = round(Fraction(match[1]) * _UNITS.get(match[2], tick_length))
    if duration > LONGEST:
        raise ValueError(f"{text!r} is too long; the limit is 36500d")
    return duration


def parse_when(flag: str, text: str | None, now: int) -> int | None:
    """Read a flag's time, or how long before `now`.

    >>> parse_when("--to", "2s", 5 * SECOND), parse_when("--to", "1970-01-01T00:00:01Z", 0)
    (3000000, 1000000)
    """
    try:
        if text is None:
            return None
        return parse_time(text) if ":" in text or text[-1:].isdecimal() else now - parse_duration(text, 0)
    except (ValueError, OverflowError):
        raise LookbackError(
            f"{flag} takes a time with its zone, as in 2025-01-31T09:30:00Z, or how long ago, as in 90s, 2h or 3d. "
            f"It cannot use {text!r}."
        ) from None


def parse_rate(text: str, tick_length: int) -> Fraction:
    """Read a count per tick or per unit of time, as a count per tick.

    >>> parse_rate("0.25", 100_000), parse_rate("20/s", 100_000)
    (Fraction(1, 4), Fraction(2, 1))
    """
    match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e-\d\d?)?)(?:\s*/\s*([a-z]+))?", text.strip())
    if not match or match[2] not in (None, *_UNITS):
        raise ValueError(f"{text!r} is not a rate; write a count per tick (1, 0.25) or per time (20/s, 5/m)")
    return Fraction(match[1]) * tick_length / _UNITS.get(match[2], tick_length)
