"""Finds a table's columns by their usual names, or by the names that the user gave."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lookback.core.errors import LookbackError

# The usual names, the most certain first. Two columns whose names are in one group are ambiguous.
FILE_NAMES = (
    "path filepath imagepath imgpath relativepath",
    "file filename imagefile imagefilename imagename imgname photoname",
    "image img photo picture",
)
ID_NAMES = ("imageid imgid photoid fileid", "id")
LABEL_NAMES = ("label labels", "class classname labelname category choice", "tag target annotation")
LABEL_TIME_NAMES = (
    "labeltime labeledat labelledat labeledon labelledon labeldate labeltimestamp datelabeled datelabelled "
    "annotatedat annotationtime",
    "updatedat",
)
TIME_NAMES = ("time timestamp datetime date", "createdat")

NO_COLUMN = "none"


class Column(NamedTuple):
    """A column to look for."""

    holds: str
    usual: tuple[str, ...]
    named: str | None
    """The name that the user gave, or `NO_COLUMN` to do without."""
    option: str
    """How the user can name it."""
    required: bool = False

    def candidates(self, header: Iterable[str]) -> list[str]:
        names = list(header)
        if self.named in names:
            return [name for name in names if name == self.named]
        if self.named == NO_COLUMN:
            return []
        for line in [_spelled(self.named)] if self.named else self.usual:
            if found := [name for name in names if _spelled(name) in line.split()]:
                return found
        return []

    @property
    def is_needed(self) -> bool:
        return self.required or self.named not in (None, NO_COLUMN)


def fit(header: list[str], wanted: Mapping[str, Column]) -> tuple[bool, int]:
    """Whether a row can be the header, and how many of the wanted columns it names."""
    found = [column for column in wanted.values() if column.candidates(header)]
    return all(column in found for column in wanted.values() if column.required), len(found)


def choose(file: str, header: list[str], wanted: Mapping[str, Column]) -> dict[str, str]:
    """The name of each wanted column that is there. No column serves twice, and named ones go first."""
    chosen: dict[str, str] = {}
    for role, column in sorted(wanted.items(), key=lambda item: not item[1].named):
        found = column.candidates(name for name in header if column.named or name not in chosen.values())
        if len(found) > 1:
            remedy = f"Name the right one with {column.option}" if len(set(found)) > 1 else "Rename all but one"
            raise LookbackError(f"{file} has several columns that could hold {column.holds}: {_list(found)}. {remedy}.")
        if found:
            chosen[role] = found[0]
        elif column.is_needed:
            missing = repr(column.named) if column.named else f"for {column.holds}"
            raise LookbackError(
                f"{file} has no column {missing}. Its header is: {_list(header)}. "
                f"Name the column with {column.option}, or add a header that calls it {column.usual[0].split()[0]!r}."
            )
    return chosen


def describe(chosen: Mapping[str, str], wanted: Mapping[str, Column]) -> str:
    return ", ".join(f"{name!r} for {wanted[role].holds}" for role, name in chosen.items())


def _spelled(name: str) -> str:
    """
    >>> {_spelled(name) for name in ("file_name", " File Name ", "FILENAME:")}
    {'filename'}
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _list(names: list[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:20] if name) or "empty"
