"""Finds the watched photo that a label names, with the names in SQLite, so that they take no memory."""

import sqlite3
from collections.abc import Callable, Iterable

from lookback.producers.label_formats.matching import Index, Matcher, Spelling
from lookback.producers.tables.cells import encodable
from lookback.producers.watch.notes import Notes

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS watched_names (spelling TEXT, key BLOB, id TEXT, PRIMARY KEY (spelling, key, id)) "
    "WITHOUT ROWID"
)


class StoredMatcher(Matcher):
    """`all_ids` gives the photos found so far, and `exists` says whether an id is one of them."""

    def __init__(
        self,
        database: sqlite3.Connection,
        notes: Notes,
        all_ids: Callable[[], Iterable[str]],
        exists: Callable[[str], bool],
    ) -> None:
        database.execute(_SCHEMA)
        self._exists = exists
        self._stored: list[_StoredIndex] = []

        def index(spelling: Spelling) -> Index:
            self._stored.append(_StoredIndex(spelling, database, notes, all_ids, exists))
            return self._stored[-1]

        super().__init__(index)

    def add(self, id: str) -> None:
        for index in self._stored:
            if index.is_built:
                index.add([id])

    def has(self, id: str) -> bool:
        return id == encodable(id) and self._exists(id)


class _StoredIndex(Index):
    """Built when first asked, and kept from then on. Keys are written backwards, so that a path's end is a range.

    A photo that went before it was read stays in the table, so each id that is found is checked.
    """

    def __init__(
        self,
        spelling: Spelling,
        database: sqlite3.Connection,
        notes: Notes,
        all_ids: Callable[[], Iterable[str]],
        exists: Callable[[str], bool],
    ) -> None:
        super().__init__(spelling)
        self._database, self._notes, self._all_ids, self._exists = database, notes, all_ids, exists
        self._note = f"index {spelling.name}"

    @property
    def is_built(self) -> bool:
        return bool(self._notes.get(self._note))

    def add(self, ids: Iterable[str]) -> None:
        rows = ((self.spelling.name, _backwards(self.key(id_)), id_) for id_ in ids)
        self._database.executemany("INSERT OR IGNORE INTO watched_names VALUES (?, ?, ?)", rows)

    def catch_up(self) -> None:
        if not self.is_built:
            self.add(self._all_ids())
            self._notes.set(self._note, "built")

    def spelled(self, key: str) -> list[str]:
        return self._between(start := _backwards(key), start + b"\0")

    def ending_in(self, key: str) -> list[str]:
        return self._between(_backwards(f"/{key}"), _backwards(f"0{key}"))  # "0" follows "/".

    def _between(self, first: bytes, end: bytes) -> list[str]:
        query = "SELECT id FROM watched_names WHERE spelling = ? AND key >= ? AND key < ?"
        found = self._database.execute(query, [self.spelling.name, first, end])
        return sorted(id_ for (id_,) in found if self._exists(id_))


def _backwards(key: str) -> bytes:
    return key.encode(errors="surrogatepass")[::-1]
