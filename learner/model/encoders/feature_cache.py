"""A pretrained backbone's features on disk, so that it sees an image once however late the label comes.

It is only a cache: whatever is missing is computed again from the image.
"""

import contextlib
import sqlite3
import time
from pathlib import Path

from lookback.core.errors import LookbackError
from lookback.learner.storage.scrubbing import scrub

FILE = "features.sqlite"
_MOST_ROWS = 5_000_000
"""What a live run keeps, which for `photos` is about 20 GB."""
_MOST_UNWRITTEN, _LONGEST_UNWRITTEN_S = 4096, 120

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -16000;
CREATE TABLE IF NOT EXISTS features (kind TEXT, digest INTEGER, stored REAL, data BLOB, UNIQUE (digest, kind));
CREATE INDEX IF NOT EXISTS features_stored ON features (stored);
"""


def _explained(path: Path, error: sqlite3.Error) -> LookbackError:
    return LookbackError(f"Cannot use {path}: {error}. It is only a cache, so delete it and run again.")


class FeatureCache:
    """Without a folder, the cache holds nothing. Its file is made at the first use."""

    def __init__(self, folder: Path | None = None, keep_s: float | None = None) -> None:
        """A live run gives `keep_s`. It then writes seldom, since what a crash loses is only computed again."""
        self._folder, self._keep_s = folder, keep_s
        self._unwritten: dict[tuple[str, int], bytes] = {}
        self._written_at = time.monotonic()
        self._database: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection | None:
        if self._folder and not self._database:
            self._database = sqlite3.connect(self._folder / FILE, timeout=60)
            try:
                self._database.executescript(_SCHEMA)
            except sqlite3.DatabaseError as error:
                raise _explained(self._folder / FILE, error) from None
        return self._database

    def erase(self, digests: list[int]) -> None:
        self._write()
        if self._folder and (self._folder / FILE).exists() and (database := self._open()):
            database.executemany("DELETE FROM features WHERE digest = ?", zip(digests))
            database.commit()
            scrub(database)

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._write()
        if self._database:
            self._database.close()
        self._database = None

    def get(self, kind: str, digest: int) -> bytes | None:
        if found := self._unwritten.get((kind, digest)):
            return found
        query = "SELECT data FROM features WHERE digest = ? AND kind = ?"
        row = database.execute(query, (digest, kind)).fetchone() if (database := self._open()) else None
        return row[0] if row else None

    def put_all(self, kind: str, features: dict[int, bytes]) -> None:
        """Store a batch in one transaction, since the features' last digits depend on the batch's other images."""
        if self._folder:
            self._unwritten |= {(kind, digest): data for digest, data in features.items()}
        is_due = len(self._unwritten) >= _MOST_UNWRITTEN or time.monotonic() > self._written_at + _LONGEST_UNWRITTEN_S
        if is_due or not self._keep_s:
            self._write()

    def _write(self) -> None:
        now, self._written_at = time.time(), time.monotonic()
        rows, self._unwritten = [(*key, now, data) for key, data in self._unwritten.items()], {}
        if rows and (database := self._open()):
            with database:
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", rows)
                if self._keep_s:
                    database.execute("DELETE FROM features WHERE stored < ?", (now - self._keep_s,))
                    database.execute(
                        "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?", (_MOST_ROWS,)
                    )
