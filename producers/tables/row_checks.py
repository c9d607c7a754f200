"""Refuses rows of a table that parse, but not as their author meant."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from lookback.core.errors import LookbackError
from lookback.producers.photos import has_photo_suffix
from lookback.producers.tables.table import Table

DELIMITERS = ",;\t|"

DELIMITER = re.compile(f"[{DELIMITERS}]")


def repeats_header(place: str, texts: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row is the header again, as in files that were joined. It must have its columns in the same places."""
    names = [name.casefold() for name in header]
    again = {column: text.casefold() for column, text in enumerate(texts) if text and text.casefold() in names}
    if len(set(again.values())) < min(2, sum(map(bool, names))):
        return False
    if any(names[column : column + 1] != [name] for column, name in again.items()):
        raise LookbackError(
            f"{place} is a second header, with the columns in another order. "
            "Give the joined files the same order of columns."
        )
    return True


def require_no_swallowed_rows(place: str, row: Sequence[str], delimiter: str, width: int) -> None:
    """Two stray quotes pair up, and make one cell of all the lines between them."""
    for line in (line for cell in row if delimiter in cell for line in cell.splitlines()[1:] if delimiter in line):
        is_prose = f"{delimiter} " in line
        if any(map(has_photo_suffix, cells := line.split(delimiter))) or (len(cells) == width and not is_prose):
            raise LookbackError(
                f"{place} has a quoted cell that takes in what looks like another row: {line!r:.60}. "
                "Delete the stray quote, or if the cell is meant so, its line breaks."
            )


def require_split(place: str, first: str, is_name: bool, is_alone: bool) -> None:
    """For a row that fills only its first cell, as one does that has another delimiter, or quotes around it all."""
    *before, _ = parts = DELIMITER.split(first)
    may_be_name = has_photo_suffix(first) or (not is_alone and not re.search("[;\t]", first))
    if any(map(has_photo_suffix, before)) or (len(parts) > 1 and not (is_name and may_be_name)):
        raise LookbackError(
            f"{place} is all in one cell: {first!r:.60}. "
            "Part its cells as the header's are parted, with no quotes around the whole row."
        )


def require_no_better_names(table: Table, name: str, used: Collection[str]) -> None:
    """A column such as `id` may only number the rows, and its numbers would fit photos named 1.jpg, 2.jpg."""
    ids = table.sample([name])[name]
    named = [id_ for id_ in ids if id_ not in (None, "")]
    if 2 * sum(has_photo_suffix(str(id_)) for id_ in named) >= len(named):
        return
    for other, cells in table.sample([column for column in table.header if column not in used]).items():
        filled = [pair for pair in zip(ids, cells, strict=False) if not any(cell in (None, "") for cell in pair)]
        files = [(id_, cell) for id_, cell in filled if isinstance(cell, str) and has_photo_suffix(cell.split("?")[0])]
        differing = [(id_, cell) for id_, cell in files if _stem(cell) != _stem(str(id_))]
        if differing and 2 * len(files) > len(filled):
            raise LookbackError(
                f"{table.file} has two columns that could name the image: {name!r} has {differing[0][0]!r:.60} where "
                f"{other!r} has {differing[0][1]!r:.60}. Name the right one with --id-column."
            )


def _stem(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/"))
    return path.stem if has_photo_suffix(name) else path.name
