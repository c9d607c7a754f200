"""A pretrained backbone's features on disk, so that it sees an image once however late the label comes.

It is only a cache: whatever is missing is computed again from the image.
"""

import sqlite3
import time
from pathlib import Path

from lookback.core.errors import LookbackError

FILE = "features.sqlite"

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS features (kind TEXT, digest INTEGER, stored REAL, data BLOB, UNIQUE (digest, kind));
CREATE INDEX IF NOT EXISTS features_stored ON features (stored);
"""


def _explained(path: Path, error: sqlite3.Error) -> LookbackError:
    return LookbackError(f"Cannot use {path}: {error}. It is only a cache, so delete it and run again.")


class FeatureCache:
    """The cache holds nothing until `open` is called."""

    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        self._keep_s: float | None = None

    def open(self, folder: Path, keep_s: float | None = None) -> None:
        self._database, self._keep_s = sqlite3.connect(folder / FILE, timeout=60), keep_s
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise _explained(folder / FILE, error) from None

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def get(self, kind: str, digest: int) -> bytes | None:
        query = "SELECT data FROM features WHERE digest = ? AND kind = ?"
        row = self._database.execute(query, (digest, kind)).fetchone() if self._database else None
        return row[0] if row else None

    def put_all(self, kind: str, features: dict[int, bytes]) -> None:
        """Store a batch in one transaction, since the features' last digits depend on the batch's other images."""
        if self._database and features:
            now = time.time()
            with self._database as database:
                rows = [(kind, digest, now, data) for digest, data in features.items()]
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?, ?)", rows)
                if self._keep_s:
                    database.execute("DELETE FROM features WHERE stored < ?", (now - self._keep_s,))
