"""The injector's waiting labels, on disk so that memory does not bound them."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from lookback.core.errors import LookbackError
from lookback.core.events import Label


@contextlib.contextmanager
def explaining_disk_errors(folder: Path) -> Iterator[None]:
    """Turns a failure of `PendingOnDisk` in `folder` into a message for the user."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise LookbackError(
            f"The injector cannot keep its waiting labels in {folder}: {error}. Free some space, or set kafka.state "
            "to another folder. No label is lost: they are read from Kafka again."
        ) from None


class PendingOnDisk:
    """A scratch copy, gone when the process ends. After a restart it is filled again from the topic."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=folder) as file:  # Unlinked while open, so that a kill leaves nothing.
            self._database = sqlite3.connect(file.name)
            self._database.executescript("""
                PRAGMA journal_mode = OFF;
                PRAGMA synchronous = OFF;
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA cache_size = -32000;
                CREATE TABLE labels (
                    part INTEGER, place INTEGER, time INTEGER, id TEXT, label TEXT, PRIMARY KEY (part, place)
                ) WITHOUT ROWID;
                CREATE INDEX labels_time ON labels (time);
                BEGIN;
            """)

    def put(self, label: Label) -> None:
        _, partition, offset = label.origin.split(":")
        row = (int(partition), int(offset), label.time, label.id, label.label)
        self._database.execute("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?)", row)

    def take(self, before: int, most: int) -> list[Label]:
        query = "SELECT id, time, label, part, place FROM labels WHERE time < ? ORDER BY time LIMIT ?"
        rows = self._database.execute(query, (before, most)).fetchall()
        self._database.executemany("DELETE FROM labels WHERE part = ? AND place = ?", [row[3:] for row in rows])
        return [Label(*row[:3]) for row in rows]

    def earliest(self) -> int | None:
        time: int | None = self._database.execute("SELECT min(time) FROM labels").fetchone()[0]
        return time

    def first_offset(self, partition: int) -> int | None:
        """The offset of this partition's oldest label that still waits."""
        query = "SELECT min(place) FROM labels WHERE part = ?"
        offset: int | None = self._database.execute(query, (partition,)).fetchone()[0]
        return offset
