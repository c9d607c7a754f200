"""Finds the image that a label names."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from posixpath import splitext
from urllib.parse import unquote

from lookback.core.errors import BadRecordError

_MOST_SHOWN = 3


class Matcher:
    """A name is an id, the end of one id, or a longer path that ends in an id.

    Letter case and a missing extension are forgiven only where the name as written fits nothing.

    >>> matcher = Matcher()
    >>> matcher.add("north/007.jpg")
    >>> {matcher.match(name) for name in ("007.jpg", "007", "007.JPG", "C:\\\\photos\\\\north\\\\007.jpg")}
    {'north/007.jpg'}
    """

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._in_order: list[str] = []
        self._indexes = (
            _Index(self._in_order, str, str),
            _Index(self._in_order, _folded, _folded),
            _Index(self._in_order, lambda path: _folded(splitext(path)[0]), _folded),
        )
        self._uploads = _Index(self._in_order, as_uploaded, str.casefold)

    def add(self, id: str) -> None:
        if id not in self._ids:
            self._ids.add(id)
            self._in_order.append(id)

    def match(self, name: str, from_studio: bool = False) -> str:
        """The id. Raises `BadRecordError` with the reason "unmatched" or "ambiguous"."""
        found = self.candidates(name, from_studio)
        if len(found) == 1:
            return found[0]
        if found:
            shown = ", ".join(found[:_MOST_SHOWN]) + (" and more" if len(found) > _MOST_SHOWN else "")
            raise BadRecordError("ambiguous", f"{name!r} could be any of {shown}. Give its path under the folder.")
        raise BadRecordError("unmatched", f"No image is named {name!r}.")

    def candidates(self, name: str, from_studio: bool = False) -> Sequence[str]:
        """Every id that the name fits equally well."""
        if name in self._ids:
            return [name]
        path = _as_path(name)
        indexes = (*self._indexes, self._uploads) if from_studio else self._indexes
        return next((found for index in indexes if (found := index.find(path))), [])


def folder_above(id: str, name: str) -> str | None:
    """The folder in which a name puts an id, if the name is the longer path.

    >>> folder_above("1.jpg", "D:/photos/north/1.jpg"), folder_above("north/1.jpg", "1.jpg")
    ('north', None)
    """
    above = _as_path(name).split("/")[: -1 - _plain(id).count("/")]
    return _folded(above[-1]) if above else None


def rival_names(id: str, names: Iterable[str]) -> str | None:
    """A message if names that fit one id mean different files, as north/1.jpg and south/1.jpg do for 1.jpg."""
    by_folder = {folder: name for name in names if (folder := folder_above(id, name))}
    if len(by_folder) < 2:
        return None
    first, second, *_ = by_folder.values()
    return f"{first!r} and {second!r} both fit {id!r}. Give --data the folder above, or delete the rows of the other."


class _Index:
    """Ids by their whole path and by each shorter end of it, under one way of spelling. Built when first asked."""

    def __init__(self, ids: list[str], spell_id: Callable[[str], str], spell_name: Callable[[str], str]) -> None:
        self._ids, self._indexed = ids, 0
        self._spell_id, self._spell_name = spell_id, spell_name
        self._whole: dict[str, list[str]] = {}
        self._ends: dict[str, list[str]] = {}

    def find(self, path: str) -> Sequence[str]:
        for id_ in self._ids[self._indexed :]:
            for place, end in enumerate(_ends(self._spell_id(_plain(id_)))):
                table = self._ends if place else self._whole
                table.setdefault(end, []).append(id_)
        self._indexed = len(self._ids)

        whole, *ends = _ends(self._spell_name(path))
        if found := self._whole.get(whole) or self._ends.get(whole):
            return found
        for end in ends:
            if found := self._whole.get(end):
                return found + self._ends.get(end, [])  # The dropped folder may belong to another id.
        return ()


def _as_path(name: str) -> str:
    return _plain(unquote(name) if "://" in name else name)


def _plain(name: str) -> str:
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


def _ends(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
