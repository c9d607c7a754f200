"""Every image that has had a label: its file, its standing label, and what the model has learned of it.

The archive lives in the checkpoint's database and is committed with it, so it knows what the saved model has learned.
Changes wait in memory until then. A checkpoint writes only those.
"""

import sqlite3
from collections.abc import Iterable, Sequence

from lookback.learner.archive.records import FAILED, FILES, INPUTS, ROW_BYTES, SCHEMA, Changes, Record, as_row, select
from lookback.learner.archive.shelves import Shelves

_MOST_ROWS_IN_MEMORY, _MOST_BYTES_IN_MEMORY = 40_000, 64 << 20


class Archive:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        for statement in SCHEMA:
            database.execute(statement)
        self._unwritten, self._handed = Changes(), Changes()
        self.shelves = Shelves()
        self.bytes = 0

    def load(self) -> None:
        """Index what the database holds. Call this first, and again after any change that was made in SQL."""
        self.shelves, self.bytes = Shelves(), 0
        for *facts, size in self.database.execute("SELECT slot, label, learned, hold, size FROM examples"):
            self.shelves.add(*facts)
            self.bytes += size

    def __len__(self) -> int:
        return len(self.shelves)

    def add(self, record: Record, file: bytes | None) -> None:
        record.size = ROW_BYTES + len(file or b"")
        self.bytes += record.size
        if file:
            self._hold(FILES, record.slot, file)
        self._put(record)

    def add_input(self, record: Record, input_: bytes) -> None:
        """Keep the encoder's output beside a file that has none yet."""
        record.size += len(input_)
        self.bytes += len(input_)
        self._hold(INPUTS, record.slot, input_)
        self._unwritten.rows[record.slot] = as_row(record)

    def relabel(self, record: Record, label: str | None, now: int) -> None:
        self._unshelve(record)
        record.label, record.changed, record.hold = label, now, 0
        self._put(record)

    def set_aside(self, record: Record) -> None:
        """Keep an image that the model fails on out of training, until its label or the model changes."""
        self._unshelve(record)
        record.hold = FAILED
        self._put(record)

    def note_learned(self, record: Record, name: str | None, version: int) -> None:
        """From `version` on, the model holds the image as this class, or with None not at all."""
        self._unshelve(record)
        if 0 < record.version < version:
            self._unwritten.lessons.append((record.slot, record.version, record.learned))
        record.learned, record.version = name, version
        self._put(record)

    def remove(self, record: Record) -> None:
        self._unshelve(record)
        self.bytes -= record.size
        self._unwritten.removed.add(record.slot)

    def records(self, slots: Iterable[int | None]) -> dict[int, Record]:
        """Copies of those records that exist. Change one only through this class, and do not keep it."""
        unwritten, handed = self._unwritten, self._handed
        found, missing = {}, []
        for slot in slots:
            if slot is None or slot in unwritten.removed or slot in handed.removed:
                continue
            if row := unwritten.rows.get(slot) or handed.rows.get(slot):
                found[slot] = Record(*row)
            else:
                missing.append(slot)
        return found | {row[0]: Record(*row) for row in select(self.database, "examples", missing)}

    def read(self, table: str, slots: Iterable[int]) -> dict[int, bytes]:
        """The bytes that these slots have in `FILES` or in `INPUTS`."""
        unwritten, handed = self._unwritten.data[table], self._handed.data[table]
        found = {slot: unwritten.get(slot) or handed.get(slot) for slot in slots}
        missing: Sequence[int] = [slot for slot, data in found.items() if not data]
        return {slot: data for slot, data in found.items() if data} | dict(select(self.database, table, missing))

    @property
    def fullness(self) -> float:
        """The unwritten changes, as a share of those that may stay in memory. Above 1, they are written."""
        return max(len(self._unwritten.rows) / _MOST_ROWS_IN_MEMORY, self._unwritten.bytes / _MOST_BYTES_IN_MEMORY)

    def write(self) -> None:
        """Move all changes into the open transaction. SQLite makes this wait for any commit that is under way."""
        changes, self._unwritten = self._unwritten, Changes()
        changes.write(self.database)
        if self.database.in_transaction:  # The commit is then over, and its rows may be older than these.
            self.release()

    def hand_over(self) -> Changes:
        """Take all changes for a checkpoint. Reads still see them until `release` says that the database has them."""
        self._handed, self._unwritten = self._unwritten, Changes()
        return self._handed

    def release(self) -> None:
        self._handed = Changes()

    def _hold(self, table: str, slot: int, data: bytes) -> None:
        self._unwritten.data[table][slot] = data
        self._unwritten.bytes += len(data)

    def _unshelve(self, record: Record) -> None:
        self.shelves.remove(record.slot, record.label, record.learned, record.hold)

    def _put(self, record: Record) -> None:
        self.shelves.add(record.slot, record.label, record.learned, record.hold)
        self._unwritten.rows[record.slot] = as_row(record)
        if self.fullness > 1:
            self.write()
