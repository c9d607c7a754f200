"""Reads a long column of times quickly, and in little memory."""

import contextlib
import re
from array import array
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import floordiv, sub
from typing import Any
from zoneinfo import ZoneInfo

from lookback.core.settings.files import FileSettings
from lookback.producers.tables.dates import EPOCH, MICROSECOND, NAIVE_EPOCH, YEARS, microseconds, read_times

NO_TIME = -(2**63)

_ISO_WITH_DASHES = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_DATE_AND_CLOCK = re.compile(r"(\d+[./-]\d\d?[./-]\d+) ([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_BATCH = 256


class TimeColumn:
    """Converts ISO cells at once. Other cells wait until `finish`, which gives each distinct one to `read_times`.

    Of a cell such as `04/03/2025 09:30` only the date waits, since many rows share it.
    """

    def __init__(self, files: FileSettings, place: Callable[[int], str]) -> None:
        self._files, self._place = files, place
        self._zone = UTC if files.timezone == "UTC" else ZoneInfo(files.timezone)
        self._times = array("q")
        """Until `finish`, a cell that waits has its seconds since midnight here, or `NO_TIME` if it waits whole."""
        self._waits_for = array("i")
        """For each cell, its index in `_waiting`, or -1."""
        self._waiting: list[tuple[int, Any]] = []
        self._index_of: dict[str, int] = {}
        self._has_date_cell = False
        self._batch: list[Any] = []

    def add(self, cell: Any) -> None:
        self._batch.append(cell)
        if len(self._batch) == _BATCH:
            self._flush()

    def _flush(self) -> None:
        """A batch that is all in ISO, in UTC or with offsets, is converted with no Python code for each cell."""
        batch, self._batch = self._batch, []
        with contextlib.suppress(TypeError, ValueError):
            if all(map(_ISO_WITH_DASHES.fullmatch, batch)):
                moments = list(map(datetime.fromisoformat, batch))
                epoch = NAIVE_EPOCH if self._zone is UTC and not min(moments).tzinfo else EPOCH
                if min(moments).year in YEARS and max(moments).year in YEARS:
                    self._times.extend(map(floordiv, map(sub, moments, repeat(epoch)), repeat(MICROSECOND)))
                    self._waits_for.extend([-1] * len(batch))
                    return
        for cell in batch:
            self._add_one(cell)

    def _add_one(self, cell: Any) -> None:
        time, waits_for = self._at_once(cell), -1
        if time == NO_TIME and cell is not None and cell != "":
            if type(cell) is str and (match := _DATE_AND_CLOCK.fullmatch(cell)):
                cell, hours, minutes, seconds = match.groups("0")
                time = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
            if (waits_for := self._index_of.setdefault(repr(cell), len(self._waiting))) == len(self._waiting):
                self._waiting.append((len(self._times), cell))
                self._has_date_cell |= isinstance(cell, datetime)
        self._times.append(time)
        self._waits_for.append(waits_for)

    def finish(self) -> Sequence[int]:
        """Each cell's time, or `NO_TIME`. Raises `LookbackError`."""
        self._flush()
        found = read_times([(self._place(index), cell) for index, cell in self._waiting], self._files)
        midnights: dict[int, datetime] = {}
        for index, waits_for in enumerate(self._waits_for if found else ()):
            if waits_for < 0 or (time := found[waits_for]) is None:
                continue
            if (seconds := self._times[index]) != NO_TIME:
                if time not in midnights:
                    day = datetime.fromtimestamp(time // 1_000_000, self._zone)
                    midnights[time] = datetime(day.year, day.month, day.day)
                time = microseconds(midnights[time] + timedelta(0, seconds), self._zone)
            self._times[index] = time
        return self._times

    def _at_once(self, cell: Any) -> int:
        try:
            if type(cell) is str and _ISO_WITH_DASHES.fullmatch(cell):
                return microseconds(datetime.fromisoformat(cell), self._zone)
            if isinstance(cell, datetime) and self._has_date_cell:  # The first one waits, to be compared with text.
                return microseconds(cell, self._zone)
        except ValueError:
            pass  # `read_times` will explain.
        return NO_TIME
