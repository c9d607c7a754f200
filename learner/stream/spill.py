"""Image files kept on disk for the span of one tick."""

import sqlite3
import weakref


class Spill:
    """Files by id, in a temporary database that is made when the first one comes and goes with this object."""

    def __init__(self) -> None:
        self._disk: sqlite3.Connection | None = None

    def put(self, id_: str, data: bytes) -> None:
        if not self._disk:
            self._disk = sqlite3.connect("", check_same_thread=False)
            weakref.finalize(self, self._disk.close)
            self._disk.execute("PRAGMA journal_mode = OFF")
            self._disk.execute("CREATE TABLE files (id TEXT UNIQUE, data BLOB)")
        self._disk.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", [id_, data])

    def get(self, id_: str) -> bytes:
        """Empty if there is none."""
        row = self._disk and self._disk.execute("SELECT data FROM files WHERE id = ?", [id_]).fetchone()
        return bytes(row[0]) if row else b""
