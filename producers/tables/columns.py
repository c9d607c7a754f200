"""Finds a table's columns by their usual names, or by the names that the user gave."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lookback.core.errors import LookbackError

# The usual names, the most certain first. Two columns whose names are in one group are ambiguous.
FILE_NAMES = (
    "path filepath imagepath imgpath relativepath",
    "file filename imagefile imagefilename imagename imgname photoname",
    "image img photo picture",
)
ID_NAMES = ("imageid imgid photoid fileid", "id")
LABEL_NAMES = (
    "label labels",
    "class classname labelname category choice",
    "tag target annotation",
    "categoryname",
    "classid categoryid labelid classindex labelindex classidx labelidx",
)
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
        for line in [spelled(self.named)] if self.named else self.usual:
            if found := [name for name in names if spelled(name) in line.split()]:
                return found
        return []

    def several(self, header: Sequence[str]) -> list[str]:
        """The columns that the user has listed, as in `folder,file`. It is empty unless all are there."""
        if not self.named or "," not in self.named or self.named in header:
            return []
        found = [self._replace(named=part.strip()).candidates(header) for part in self.named.split(",")]
        return [names[0] for names in found] if all(len(names) == 1 for names in found) else []

    @property
    def is_needed(self) -> bool:
        return self.required or self.named not in (None, NO_COLUMN)


def fit(header: list[str], wanted: Mapping[str, Column]) -> tuple[bool, int]:
    """Whether a row can be the header, and how many of the wanted columns it names."""
    found = [column for column in wanted.values() if column.candidates(header) or column.several(header)]
    return all(column in found for column in wanted.values() if column.required), len(found)


def choose(file: str, header: list[str], wanted: Mapping[str, Column]) -> dict[str, str]:
    """The name of each wanted column that is there. No column serves twice, and named ones go first."""
    chosen: dict[str, str] = {}
    for role, column in sorted(wanted.items(), key=lambda item: not item[1].named):
        found = column.candidates(name for name in header if column.named or name not in chosen.values())
        if len(found) > 1:
            remedy = f"Name the right one with {column.option}" if len(set(found)) > 1 else "Rename all but one"
            raise LookbackError(
                f"{file} has several columns that could hold {column.holds}: {listed(found)}. {remedy}."
            )
        if found:
            chosen[role] = found[0]
        elif column.is_needed:
            missing = repr(column.named) if column.named else f"for {column.holds}"
            raise LookbackError(
                f"{file} has no column {missing}. Its header is: {listed(header)}. "
                f"Name the column with {column.option}, or add a header that calls it {column.usual[0].split()[0]!r}. "
                "If that row is no header, give the columns' numbers instead, as in --id-column 1 --label-column 2."
            )
    return chosen


def describe(chosen: Mapping[str, str], wanted: Mapping[str, Column]) -> str:
    return ", ".join(f"{name!r} for {wanted[role].holds}" for role, name in chosen.items())


@functools.lru_cache(4096)
def spelled(name: str) -> str:
    """
    >>> {spelled(name) for name in ("file_name", " File Name ", "FILENAME:")}
    {'filename'}
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:20] if name) + " and more" * (len(names) > 20) or "empty"
