"""Reads a column of times as people and spreadsheets write them, and refuses what could be read two ways."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any, cast
from zoneinfo import ZoneInfo

from dateutil import parser, tz

from lookback.core.errors import LookbackError
from lookback.core.settings.files import FileSettings
from lookback.producers.tables.cells import plain

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NAIVE_EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
_EXCEL_EPOCH = datetime(1899, 12, 30)
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_YEAR_FIRST = re.compile(r"^(\d{4})([./:-]) ?(\d\d?)\2 ?(\d\d?)(?!\d)")  # EXIF writes colons.
_ISO = re.compile(r"\d{4}-?\d\d-?\d\d([T _]\d\d:?\d\d(:?\d\d([.,]\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W*")
_MONTH_NAME = re.compile("JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC")
_CLOCK = re.compile(r"\d\d?(:\d\d(:\d\d([.,]\d+)?)?|(?= ?[AP]))( ?[A-Z]+){0,2}( ?[+-]\d\d?(:?\d\d)?)?")
_CLOCK_WITHOUT_COLONS = re.compile(r"(?<=\d[ T_])(\d\d?)([.H-])(\d\d)(?:\2(\d\d))?(Z?)$")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
YEARS = range(1971, 2200)


def read_times(
    cells: Sequence[tuple[str, Any]], files: FileSettings, option: str | None = "--time-column"
) -> list[int | None]:
    """The time in each (place, cell), or None for an empty cell. Raises `LookbackError`.

    One day above 12 decides the order of day and month for the whole column:

    >>> first, second = read_times([("row 1", "12/03/2025"), ("row 2", "13/03/2025")], FileSettings())
    >>> (second - first) // 1_000_000
    86400
    """
    values = [(place, plain(cell, place)) for place, cell in cells]
    _require_one_kind(values)
    day_first = files.dates == "day-first" if files.dates else _is_day_first(values)
    zone = UTC if files.timezone == "UTC" else ZoneInfo(files.timezone)
    times: list[int | None] = []
    for place, value in values:
        try:
            times.append(None if value is None else microseconds(_moment(value, day_first), zone))
        except (ValueError, OverflowError) as error:
            why = "" if isinstance(error, parser.ParserError) else f" ({error})"
            other = f", or name another column of times, or `none`, with {option}" if option else ""
            raise LookbackError(
                f"{place}: cannot read the time {value!r:.60}{why}. Write it as 2025-01-31 09:30:00{other}."
            ) from None
    return times


def _require_one_kind(values: Sequence[tuple[str, Any]]) -> None:
    """A spreadsheet that expects the month first converts 12/03 to December, and leaves 13/03 as text."""
    converted = next((place for place, value in values if isinstance(value, date)), None)
    for place, value in values if converted else ():
        if _year_last(value):
            raise LookbackError(
                f"{place} has the date {value!r:.60} as text, and {converted} a date cell. The spreadsheet converted "
                "only some, and may have swapped their day and month. Check them, and write all as 2025-01-31."
            )


def _year_last(value: object) -> re.Match[str] | None:
    """Match a date whose year comes last. A time of day after a date does not count as one.

    >>> [bool(_year_last(text)) for text in ("09.05.15", "2025-01-31 09.05.15", "2025-01-31_09-05-15")]
    [True, False, False]
    """
    return _YEAR_LAST.search(value) if isinstance(value, str) and not _YEAR_FIRST.match(value.strip()) else None


def _is_day_first(values: Sequence[tuple[str, Any]]) -> bool:
    dates = [(match, f"{value!r} ({place})") for place, value in values if (match := _year_last(value))]
    seen: dict[str, str] = {}
    for match, shown in dates:
        if int(match[1]) != int(match[3]):
            seen.setdefault("day" if int(match[1]) > 12 else "month" if int(match[3]) > 12 else "either", shown)
    short = [match for match, _ in dates if len(match[4]) == 2]
    if "day" in seen and len({match[4] for match in short}) > len({match[1] for match in short}):
        raise LookbackError(
            f"The date {seen['day']} is ambiguous: its day or its year could come first. "
            "Write all dates as 2025-01-31, or add --set files.dates=day-first."
        )
    if "day" in seen and "month" in seen:
        raise LookbackError(
            f"The day comes first in {seen['day']} and the month in {seen['month']}. Write all dates as 2025-01-31."
        )
    if seen.keys() == {"either"}:
        raise LookbackError(
            f"The date {seen['either']} is ambiguous: its day or its month could come first. "
            "Add --set files.dates=day-first or --set files.dates=month-first."
        )
    return "day" in seen


def microseconds(moment: datetime, zone: tzinfo) -> int:
    if moment.year not in YEARS:
        raise ValueError(f"that is in the year {moment.year}")
    if moment.tzinfo is None:
        if zone is UTC:
            return (moment - NAIVE_EPOCH) // MICROSECOND
        moment = moment.replace(tzinfo=zone)
    return (moment - EPOCH) // MICROSECOND


def _moment(value: Any, day_first: bool) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("it has no date")
    text = _WEEKDAY.sub("", " ".join(str(value).upper().split())).replace(".M.", "M")
    if _NUMBER.fullmatch(text):
        return _from_number(text.replace(",", "."))
    if _ISO.fullmatch(text):
        return datetime.fromisoformat(text)
    text = re.sub(r"\s*(GMT|UTC)(?=[+-]\d)", " ", text)  # dateutil would turn the sign of GMT+1 round.
    if re.search(r"\d ?[A-Z]{3,5}[+-]\d\d?(:?\d\d)?$", text) and ":" in text:
        raise ValueError("its offset counts from another zone than UTC")
    text = re.sub(r"([+-]\d\d:?\d\d) ?(\([\w ]+\)|\[[\w/]+\]|[A-Z]{3,5})$", r"\1", text)  # The offset is enough.
    text = _CLOCK_WITHOUT_COLONS.sub(lambda clock: f"{clock[1]}:{clock[3]}:{clock[4] or '00'}{clock[5]}", text)
    if not _MONTH_NAME.search(text):
        text = _spelled_out(text, day_first)
    # dateutil fills in what is missing, which shows when it is given two different defaults.
    one, other = (parser.parse(text, default=datetime(2000 + 4 * n, 2 * n + 1, n + 1), tzinfos=_zone) for n in (0, 1))
    if one != other:
        raise ValueError("it lacks a day, a month or a year")
    return cast(datetime, one)


def _spelled_out(text: str, day_first: bool) -> str:
    """A time in digits, in a form that leaves dateutil nothing to guess.

    >>> _spelled_out("4.3.25, 9:30", day_first=True)
    '2025-03-04 9:30'
    """
    if match := _YEAR_FIRST.match(text):
        year, month, day = int(match[1]), int(match[3]), int(match[4])
    elif match := _YEAR_LAST.search(text):
        if match[2] == "-" and len(match[4]) == 2:
            raise ValueError("its year could come first or last")
        year = int(match[4]) if len(match[4]) == 4 else datetime.strptime(match[4], "%y").year
        day, month = (int(match[1]), int(match[3])) if day_first else (int(match[3]), int(match[1]))
    else:
        raise ValueError("it has no date in a known form")
    clock = f"{text[: match.start()]} {text[match.end() :]}".strip(" ,_-").removeprefix("T").removeprefix("AT ")
    if clock and not _CLOCK.fullmatch(clock):
        raise ValueError(f"{clock!r:.30} is no time of day")
    return f"{date(year, month, day)} {clock}"


def _zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if name and offset_s is None:
        raise ValueError(f"{name} is not one offset everywhere; write the offset, as in +01:00")
    return None if offset_s is None else tz.tzoffset(None, offset_s)


def _from_number(text: str) -> datetime:
    """Within the years that photos have, each way to count time has a range of its own."""
    if re.fullmatch(r"(19|20)\d{6}(\d{6})?", text):
        return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    number = float(text)
    if 30_000 <= number < 70_000:
        return _EXCEL_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    for per_second in (1, 10**3, 10**6, 10**9):
        if 3e8 <= number / per_second < 5e9:
            return EPOCH + timedelta(seconds=number / per_second)
    raise ValueError("it is neither a Unix time nor a spreadsheet's day number")
