"""Finds the header among a table's first rows, or finds that it has none."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lookback.producers.photos import has_photo_suffix
from lookback.producers.tables.columns import Column, fit
from lookback.producers.tables.table import Row

MOST_ROWS_ABOVE_HEADER = 50


class Header(NamedTuple):
    rank: tuple[int, ...]
    """Of several ways to read a file, the highest is right. It begins with 0 if the needed columns are not found."""
    names: list[str]
    first_row: int
    """The number of the first row that holds data."""
    is_written: bool = True
    """If not, the names are made up, and the first row is data."""


def find_header(rows: Sequence[Row], wanted: Mapping[str, Column]) -> Header:
    """The first row that names the needed columns. Failing that none, or the row that comes closest."""
    filled = [(number, names) for number, row in rows if any(names := as_names(row))]
    data = [(number, names) for number, names in filled if not _is_comment(names)]
    with_photo = [(number, names) for number, names in data if any(map(has_photo_suffix, names))]
    above = [names for number, names in data if with_photo and number < with_photo[0][0] and sum(map(bool, names)) > 1]
    if data and _is_by_numbers(wanted) and not _is_pandas_header(data[0][1], wanted):
        return _numbered(with_photo if with_photo and len(above) < 2 else data, rank=(2, bool(with_photo)))
    best = Header((0, 0, 0), [], 1)
    for at, (number, names) in enumerate(filled):
        whole, found = fit(names, wanted)
        is_quoted = any(column.named and column.named in names for column in wanted.values())
        is_data = any(map(has_photo_suffix, names)) and (is_quoted or found < 2)
        if whole and not is_data:
            below = filled[at + 1][1] if at + 1 < len(filled) else []
            is_data = _is_like(names, below, wanted)
        if whole and not is_data:
            return Header((2, found, len(names)), names, number + 1)
        if whole and is_quoted and (number, names) in data[:1]:  # The flags name the cells of the first row.
            return Header((2, found, len(names)), names, number, is_written=False)
        if not is_data and (rank := (0, found, sum(map(bool, names)))) > best.rank:
            best = Header(rank, names, number + 1)
    if with_photo and not above:
        header = _numbered(with_photo, rank=(1,))  # Nothing but a title stands above the first photo.
        if len(header.names) > 1:
            return header
        return best if best.names else header._replace(rank=(0, 0, 1))
    return best


def _is_comment(names: list[str]) -> bool:
    return names[0].startswith("#") and not (has_photo_suffix(names[0]) and any(names[1:]))


def _is_pandas_header(names: list[str], wanted: Mapping[str, Column]) -> bool:
    """pandas calls nameless columns 0, 1, 2."""
    named = [name for name in names if name]
    return named == [str(number) for number in range(len(named))] and fit(names, wanted)[0]


def _is_by_numbers(wanted: Mapping[str, Column]) -> bool:
    """Whether the user has given every needed column by its number, which says that there is no header."""
    numbers = (
        re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", column.named or "") for column in wanted.values() if column.required
    )
    return bool(wanted) and all(numbers)


def as_names(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell)[:200].strip().strip("\ufeff") for cell in row]


def _numbered(rows: Sequence[tuple[int, list[str]]], rank: tuple[int, ...]) -> Header:
    width = max(place for _, names in rows for place, name in enumerate(names, 1) if name)
    names = [str(number) for number in range(1, width + 1)]
    return Header((*rank, width), names, rows[0][0], is_written=False)


def _is_like(names: list[str], below: list[str], wanted: Mapping[str, Column]) -> bool:
    """Whether the name given for the images' column is one of a series with the cell below, as n01 is with n02."""
    named = next(iter(wanted.values())).named if wanted else None
    return any(
        name == named and len(name) > 1 and name != cell and re.sub(r"\d", "0", name) == re.sub(r"\d", "0", cell)
        for name, cell in zip(names, below, strict=False)
    )
