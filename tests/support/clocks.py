"""Clocks that tests move: one to pass to a stage, and one for the processes that a test starts."""

import sys

from lookback.core import times
from lookback.core.clock import Clock

HOUR = 3600 * times.SECOND
DAY = 24 * HOUR

_WITH_SHIFTED_CLOCK = """
import pathlib, sys, time
real, shift = time.time_ns, pathlib.Path(sys.argv.pop(1))
time.time_ns = lambda: real() + 1000 * int(shift.read_text())
time.time = lambda: time.time_ns() / 1e9
from lookback.__main__ import main
main()
"""


class FakeClock(Clock):
    """Time passes only by `sleep`. `jump` sets the wall clock alone, as an administrator does."""

    def __init__(self, wall=None):
        self._wall, self._monotonic = times.now() if wall is None else wall, 0
        super().__init__()

    def wall(self):
        return self._wall

    def monotonic(self):
        return self._monotonic

    def sleep(self, span):
        self._wall += span
        self._monotonic += span

    def jump(self, span):
        self._wall += span


class HostClock:
    """The wall clock of every Lookback process that is started with `program`."""

    def __init__(self, folder):
        self._file = folder / "clock"
        self.program = [sys.executable, "-c", _WITH_SHIFTED_CLOCK, self._file]
        self.set_off_by(0)

    def set_off_by(self, span):
        (draft := self._file.with_suffix(".draft")).write_text(str(span))
        draft.replace(self._file)
