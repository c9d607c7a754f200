"""Reads a text table whose cells are parted by commas, semicolons, tabs, bars or spaces."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

from lookback.core.errors import LookbackError
from lookback.producers.photos import has_photo_suffix
from lookback.producers.tables.columns import Column
from lookback.producers.tables.headers import MOST_ROWS_ABOVE_HEADER, Header, as_names, find_header
from lookback.producers.tables.row_checks import (
    DELIMITER,
    DELIMITERS,
    repeats_header,
    require_no_swallowed_rows,
    require_split,
)
from lookback.producers.tables.table import MISSING, Row, Table
from lookback.producers.tables.text import opened, require_few_lines

csv.field_size_limit(2**31 - 1)  # A cell may hold an image.

SPACED, TO_THE_END = "text parted by spaces", "2-"
"""The format of a list, and the column that stands for all its words after the name."""

_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SUFFIX = re.compile(r"(\.\w{3,4})(?:\s+|$)")
_NUMBER = re.compile(r"-?[\d.]+")
_LINES_LOOKED_AT, _LINED_UP = 10_000, 0.9
"""A list may be sorted by class, so its first rows do not show whether its words line up as columns."""


def delimited_table(path: Path, wanted: Mapping[str, Column], encoding: str) -> Table:
    """The delimiter is the one under which a header shows, or else the name of a photo."""
    require_few_lines(path, encoding)
    name = next(iter(wanted.values()))

    def top(delimiter: str) -> Header:
        with opened(path, encoding) as file:
            if delimiter == " ":
                return _spaced_header(list(itertools.islice(file, _LINES_LOOKED_AT)), wanted)
            rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            return find_header(list(enumerate(itertools.islice(rows, MOST_ROWS_ABOVE_HEADER), 1)), wanted)

    delimiter, header = max(((delimiter, top(delimiter)) for delimiter in DELIMITERS), key=lambda pair: pair[1].rank)
    if not header.rank[0] or len(header.names) < 2:
        # A rank ends in the number of columns, which spaces nearly always win. It counts only against a lone column.
        spaced, depth = top(" "), 2 if len(header.names) > 1 else None
        if spaced.rank[:depth] > header.rank[:depth]:
            delimiter, header = " ", spaced
    name_at = header.names.index(found[0]) if (found := name.candidates(header.names)) else 0
    rows = functools.partial(_rows, path, encoding, delimiter, header, name_at)
    format_ = SPACED if delimiter == " " else f"text parted by {_NAMES[delimiter]}"
    return Table(path.name, format_, header.names, rows, has_header=header.is_written)


def _rows(
    path: Path, encoding: str, delimiter: str, header: Header, name_at: int, columns: Sequence[str]
) -> Iterator[Row]:
    """A quick test passes the usual row. Only the others go through the slow checks of `_is_data`."""
    if not (names := header.names):
        return
    width = max((place for place, name in enumerate(names, 1) if name), default=0)
    place_of = {name: place for place, name in enumerate(names)}
    places = [place_of[name] for name in columns]
    folded = {name.casefold() for name in names if name} if header.is_written else set()
    folded |= {f"\ufeff{name}" for name in folded}
    odd_names = folded | {""}
    pick = itemgetter(*places) if len(places) > 1 else lambda row: [row[place] for place in places]
    last, least = width - 1, max(places, default=0) + 1
    with opened(path, encoding) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        spaced = (_spaced(line, name_at == 0, width == 2) for line in file)
        line = 0
        try:
            for number, row in enumerate(spaced if delimiter == " " else reader, 1):
                spans_lines, line = reader.line_num > line + 1, reader.line_num
                if number < header.first_row:
                    continue
                if (
                    spans_lines
                    or len(row) != width
                    or row[name_at].strip().casefold() in odd_names
                    or (end.strip().casefold() in folded if (end := row[last]) else DELIMITER.search(row[0]))
                ):
                    if not _is_data(f"{path.name}, row {number}", row, header, delimiter, width, name_at):
                        continue
                    row.extend([MISSING] * (least - len(row)))
                yield number, pick(row)
        except csv.Error as error:
            raise LookbackError(
                f"{path.name}, line {line + 1}: the quotes do not pair up ({error}). "
                "Close each quote right before the delimiter, and double any quote inside a cell."
            ) from None


def _is_data(place: str, row: list[str], header: Header, delimiter: str, width: int, name_at: int) -> bool:
    """False for a blank row or the header again. Raises `LookbackError` for a row that is not as its author meant."""
    texts = as_names(row)
    if not any(texts) or (header.is_written and repeats_header(place, texts, header.names)):
        return False
    require_no_swallowed_rows(place, row, delimiter, width)
    if any(texts[width:]):
        raise LookbackError(
            f"{place} has more cells than {'the header has names' if header.is_written else 'the first rows'}. "
            "Put quotes around any cell that holds the delimiter, or name every column."
        )
    if width > 1 and not any(texts[1:]):
        require_split(place, row[0], is_name=name_at == 0, is_alone=len(row) == 1)
    return True


def _spaced_header(lines: list[str], wanted: Mapping[str, Column]) -> Header:
    """With no header, the words after a name are one label.

    They are columns instead if they line up and hold numbers, or if the user asks for a third column.
    """
    begins_with_name = next(iter(wanted.values())).named in (None, "1")
    numbers = [int(part) for one in wanted.values() for part in (one.named or "").split(",") if part.isdecimal()]

    def split(is_pair: bool, count: int = MOST_ROWS_ABOVE_HEADER) -> list[tuple[int, list[str]]]:
        return [(number, _spaced(line, begins_with_name, is_pair)) for number, line in enumerate(lines[:count], 1)]

    if any(one.named == TO_THE_END for one in wanted.values()):
        return find_header(split(is_pair=True), wanted)
    header = find_header(split(is_pair=False), wanted)
    if header.is_written or max(numbers, default=0) > 2:
        return header
    data = [row for _, row in split(False, len(lines))[header.first_row - 1 :] if row]
    lined_up = sum(len(row) == len(header.names) and any(map(_NUMBER.fullmatch, row[1:])) for row in data)
    return header if lined_up > _LINED_UP * len(data) else find_header(split(is_pair=True), wanted)


def _spaced(line: str, begins_with_name: bool, is_pair: bool) -> list[str]:
    """A photo's name ends at its extension, so it may hold spaces. So may a label that is the only other cell.

    >>> _spaced("my cat.jpg green glass", True, True), _spaced("my cat.jpg 3 1", True, False)
    (['my cat.jpg', 'green glass'], ['my cat.jpg', '3', '1'])
    """
    line, cells = line.strip(), []
    if begins_with_name and not line.startswith('"'):
        for match in _SUFFIX.finditer(line):
            if has_photo_suffix(match[1]):
                cells, line = [line[: match.end(1)]], line[match.end() :]
                break
        if is_pair and line and '"' not in line:
            return [*cells, line] if cells else line.split(maxsplit=1)
    return cells + (next(csv.reader([line], delimiter=" ", skipinitialspace=True)) if '"' in line else line.split())
