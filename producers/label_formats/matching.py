"""Finds the image that a label names."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from lookback.core.errors import BadRecordError

_MOST_SHOWN = 3

_Table = dict[str, str | list[str]]
"""Ids by a spelling. Nearly all have it to themselves, and a list for each would double the memory."""


class Matcher:
    """A name is an id, the end of one id, or a longer path that ends in an id.

    Letter case and a missing extension are forgiven only where the name as written fits nothing.

    >>> matcher = Matcher()
    >>> matcher.add("north/007.jpg")
    >>> {matcher.match(name) for name in ("007.jpg", "007", "007.JPG", "C:\\\\photos\\\\north\\\\007.jpg")}
    {'north/007.jpg'}
    """

    def __init__(self, index: "Callable[[Spelling], Index] | None" = None) -> None:
        """`index` makes the index for one way of spelling. By default it is held in memory."""
        self._ids: dict[str, str] = {}
        """Each id under itself, so that a caller can keep this copy of the text in place of its own."""
        self._in_order: list[str] = []
        index = index or (lambda spelling: _MemoryIndex(spelling, self._in_order))
        self._indexes = (
            index(Spelling("exact", str, str)),
            index(Spelling("folded", _folded, _folded)),
            index(Spelling("stem", _without_extension, _folded)),
        )
        self._all_have_extensions = True
        self._uploads = index(Spelling("upload", as_uploaded, str.casefold))

    def has(self, id: str) -> bool:
        return id in self._ids

    def add(self, id: str) -> None:
        if id not in self._ids:
            self._ids[id] = id
            self._in_order.append(id)
            self._all_have_extensions &= "." in id and id.rpartition(".")[2].isalnum()

    def match(self, name: str, from_studio: bool = False) -> str:
        """The id. Raises `BadRecordError` with the reason "unmatched" or "ambiguous"."""
        if id_ := self._ids.get(name):
            return id_
        found = self.candidates(name, from_studio)
        if len(found) == 1:
            return found[0]
        if found:
            shown = ", ".join(found[:_MOST_SHOWN]) + (" and more" if len(found) > _MOST_SHOWN else "")
            remedy = (
                "If the labels are about one subfolder, give --data that one. Otherwise give each path under the "
                "folder, or its folder's column too, as in --id-column folder,file"
            )
            raise BadRecordError("ambiguous", f"{name!r} could be any of {shown}. {remedy}.")
        raise BadRecordError("unmatched", f"No image is named {name!r}.")

    def candidates(self, name: str, from_studio: bool = False) -> Sequence[str]:
        """Every id that the name fits equally well."""
        if self.has(name):
            return [name]
        path = _as_path(name)
        is_bare = self._all_have_extensions and path.isascii() and "." not in path  # Spares building two indexes.
        for index in self._indexes[2:] if is_bare else self._indexes:
            if found := index.find(path):
                return found
        return self._uploads.find(path) if from_studio else []


def folder_above(id: str, name: str) -> str | None:
    """The folder in which a name puts an id, if the name is the longer path.

    >>> folder_above("1.jpg", "D:/photos/north/1.jpg"), folder_above("north/1.jpg", "1.jpg")
    ('north', None)
    """
    if "/" not in name and "\\" not in name:
        return None
    above = _as_path(name).split("/")[: -1 - _plain(id).count("/")]
    return _folded(above[-1]) if above else None


def rival_names(id: str, names: Iterable[str]) -> str | None:
    """A message if names that fit one id mean different files, as north/1.jpg and south/1.jpg do for 1.jpg."""
    by_folder = {folder: name for name in names if (folder := folder_above(id, name))}
    if len(by_folder) < 2:
        return None
    first, second, *_ = by_folder.values()
    return f"{first!r} and {second!r} both fit {id!r}. Give --data the folder above, or delete the rows of the other."


class Spelling(NamedTuple):
    name: str
    of_id: Callable[[str], str]
    of_name: Callable[[str], str]


class Index(ABC):
    """Ids by their whole path and by each shorter end of it, under one way of spelling."""

    def __init__(self, spelling: Spelling) -> None:
        self.spelling = spelling

    def key(self, id_: str) -> str:
        return self.spelling.of_id(_plain(id_))

    def find(self, path: str) -> Sequence[str]:
        self.catch_up()
        end = self.spelling.of_name(path)
        if found := self.spelled(end) or self.ending_in(end):
            return found
        while end := end.partition("/")[2]:
            if found := self.spelled(end):
                return found + self.ending_in(end)  # The dropped folder may belong to another id.
        return ()

    @abstractmethod
    def catch_up(self) -> None:
        """Take in the ids that the index lacks. An index that is never asked is never built."""

    @abstractmethod
    def spelled(self, key: str) -> list[str]:
        """The ids that have this key."""

    @abstractmethod
    def ending_in(self, key: str) -> list[str]:
        """The ids whose key is this one under some folder."""


class _MemoryIndex(Index):
    def __init__(self, spelling: Spelling, ids: list[str]) -> None:
        super().__init__(spelling)
        self._ids, self._indexed = ids, 0
        self._whole: _Table = {}
        self._ends: _Table = {}

    def find(self, path: str) -> Sequence[str]:
        """A name with no folder takes a short way, as a file may have a million."""
        if self._indexed == len(self._ids) and "/" not in (key := self.spelling.of_name(path)):
            return _as_list(self._whole.get(key) or self._ends.get(key) or [])
        return super().find(path)

    def catch_up(self) -> None:
        for id_ in self._ids[self._indexed :]:
            table, end = self._whole, self.key(id_)
            while end:
                if (there := table.setdefault(id_ if end == id_ else end, id_)) is not id_:
                    table[end] = there = _as_list(there)
                    there.append(id_)
                table, end = self._ends, end.partition("/")[2]
        self._indexed = len(self._ids)

    def spelled(self, key: str) -> list[str]:
        return _as_list(self._whole.get(key, []))

    def ending_in(self, key: str) -> list[str]:
        return _as_list(self._ends.get(key, []))


def _as_list(ids: str | list[str]) -> list[str]:
    return [ids] if isinstance(ids, str) else ids


def _as_path(name: str) -> str:
    return _plain(unquote(name) if "://" in name else name)


def _plain(name: str) -> str:
    if (
        name.isascii()
        and name[:1].isalnum()
        and name[-1].isalnum()
        and not ("\\" in name or "//" in name or "/." in name)
    ):
        return name
    parts = unicodedata.normalize("NFC", name.strip()).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _folded(path: str) -> str:
    """The path without letter case. A no-break space, as in the names of macOS screenshots, becomes a space."""
    return unicodedata.normalize("NFKC", path).casefold()


def as_uploaded(path: str) -> str:
    """
    >>> as_uploaded("cam/Café (2).jpg")
    'cam/café_2.jpg'
    """
    return re.sub(r"[^-\w./]", "", path.replace(" ", "_")).casefold()


def _without_extension(path: str) -> str:
    stem, _, extension = path.rpartition(".")
    return _folded(stem if stem and "/" not in extension and not stem.endswith("/") else path)
