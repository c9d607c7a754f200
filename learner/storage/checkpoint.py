"""A run's checkpoint and Parquet parts, and the order in which both are written."""

import contextlib
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.parts import part_name, part_names, table_of
from lookback.core.formats.run_file import read_run_file, write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.archive import records
from lookback.learner.archive.archive import Archive
from lookback.learner.storage import migrations, parts, waiting
from lookback.learner.storage.ledger import Changes, Ledger
from lookback.learner.storage.waiting import Waiting

if TYPE_CHECKING:  # That module imports torch.
    from lookback.learner.storage.packing import Packed

CHECKPOINT = "checkpoint.sqlite"
_COMMIT_S = 600
"""How long a write waits for the other thread's commit."""
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS checkpoint (id INTEGER PRIMARY KEY, number INTEGER, state TEXT, arrays BLOB)",
    "CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, rows INTEGER)",
    "CREATE TABLE IF NOT EXISTS merged_parts (name TEXT PRIMARY KEY)",
)


class Store:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self.database = database
        for statement in _SCHEMA:
            database.execute(statement)
        self._check_parts()  # Check before migrating, so that a refused folder stays in its format.
        migrations.upgrade_run_file(folder)
        migrations.upgrade_database(database, _create_schema, folder / CHECKPOINT)
        self.ledger, self.archive, self.waiting = Ledger(database), Archive(database), Waiting(database)
        self.on_commit: Callable[[int, dict[str, pa.Table]], None] = lambda number, tables: None
        """Called with each checkpoint's number and rows, once they are published."""
        self.on_forget: Callable[[list[str]], None] = lambda ids: None
        """Called with the ids that are being erased, for stages that keep images in this database."""
        self._number: int = database.execute("SELECT coalesce(max(number), 0) FROM checkpoint").fetchone()[0]
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._saving: tuple[Future[None], dict[str, pa.Table]] | None = None

    def load(self) -> tuple[str, bytes] | None:
        """The last checkpoint's packed state, if there is one."""
        row: tuple[str, bytes] | None = self.database.execute("SELECT state, arrays FROM checkpoint").fetchone()
        return row

    def commit(self, state: "Packed", tables: dict[str, pa.Table], wait: bool = True) -> None:
        """Save a checkpoint with its rows. Unless `wait`, another thread writes it: see `finish_commit`."""
        self.finish_commit()
        self._number += 1
        work = (
            self._number,
            state,
            (self.ledger.hand_over(), self.archive.hand_over(), self.waiting.hand_over()),
            tables,
        )
        if wait or self.database.in_transaction:  # What is in that transaction belongs to this checkpoint.
            self._save(self.database, *work)
            self._announce(tables)
        else:
            database = connect(self.folder)
            database.execute("BEGIN IMMEDIATE")  # Lock now, so that this thread's later writes wait their turn.
            self._saving = self._thread.submit(self._save_and_close, database, *work), tables

    @property
    def fullness(self) -> float:
        """The changes that wait for a checkpoint, as a share of those that may stay in memory."""
        return max(self.ledger.fullness, self.archive.fullness, self.waiting.fullness)

    @property
    def is_saving(self) -> bool:
        return self._saving is not None

    def finish_commit(self, wait: bool = True) -> None:
        """Finish the commit that is under way, or raise its error. Unless `wait`, only if it is done."""
        if self._saving and (wait or self._saving[0].done()):
            self._saving[0].result()
            tables, self._saving = self._saving[1], None
            self._announce(tables)

    def after_commit(self, work: Callable[[], None]) -> Future[None]:
        """Have the other thread do something once the last commit is on the disk."""
        saving = self._saving

        def then() -> None:
            if saving:
                saving[0].result()
            work()

        return self._thread.submit(then)

    def close(self) -> None:
        self._thread.shutdown()

    def _save(
        self,
        database: sqlite3.Connection,
        number: int,
        state: "Packed",
        changes: tuple[Changes, records.Changes, waiting.Changes],
        tables: dict[str, pa.Table],
    ) -> None:
        """A crash between any two steps loses and doubles nothing.

        1. Stage the parts. After a crash they are discarded, and their rows are made again.
        2. Commit the state, the ledger, the archive and the parts' names, in one transaction.
        3. Publish the parts. After a crash `recover` finishes this.
        """
        named = {part_name(name, number): table for name, table in tables.items()}
        for name, table in named.items():
            parts.stage(self.folder, name, table)

        for part in changes:
            part.write(database)
        row = number, state.text, state.archive()
        database.execute("INSERT OR REPLACE INTO checkpoint VALUES (1, ?, ?, ?)", row)
        _commit_parts(database, {name: len(table) for name, table in named.items()})

        parts.publish(self.folder, named)

    def _save_and_close(self, database: sqlite3.Connection, *work: Any) -> None:
        with contextlib.closing(database):
            self._save(database, *work)

    def _announce(self, tables: dict[str, pa.Table]) -> None:
        self.ledger.release()
        self.archive.release()
        self.waiting.release()
        self.on_commit(self._number, tables)

    def listed_parts(self) -> dict[str, int]:
        """The committed parts in order, with their numbers of rows."""
        return dict(self.database.execute("SELECT name, rows FROM parts ORDER BY name"))

    def replace_parts(self, old: list[str], new: dict[str, int]) -> None:
        """Commit the open transaction with this change to the list of parts."""
        self.database.executemany("DELETE FROM parts WHERE name = ?", zip(old))
        self.database.executemany("INSERT INTO merged_parts VALUES (?)", zip(old))
        _commit_parts(self.database, new)

    def recover(self) -> None:
        """Finish what a crash interrupted, and give the tables the columns of the present format."""
        # Merged parts go before their replacements come: a reader may then miss rows, but never sees one twice.
        for name in self._merged_parts():
            (self.folder / name).unlink(missing_ok=True)
        parts.publish(self.folder, self.listed_parts().keys() - part_names(self.folder))
        self.database.execute("DELETE FROM merged_parts")
        self.database.commit()
        parts.discard_staged(self.folder)
        parts.create_tables(self.folder)
        migrations.upgrade_tables(self.folder)

    def _merged_parts(self) -> list[str]:
        return [name for (name,) in self.database.execute("SELECT name FROM merged_parts")]

    def _check_parts(self) -> None:
        """Check that the tables are as the checkpoint says, but for what `recover` can finish."""
        listed, found = set(self.listed_parts()), part_names(self.folder)
        missing = sorted(name for name in listed - found if not parts.staged_path(self.folder, name).exists())
        if missing:
            raise DamagedRunError(
                f"{self.folder / missing[0]} is missing, and the checkpoint counts on it. "
                "Restore it from a copy, or start a new run with another --out."
            )
        if unknown := sorted(found - listed - {*self._merged_parts(), *(part_name(table, 0) for table in SCHEMAS)}):
            raise LookbackError(
                f"{self.folder / unknown[0]} is not known to {CHECKPOINT}, which must be missing or older than the "
                "tables. Restore both from one copy, or start a new run with another --out."
            )

    def mark_finished(self) -> None:
        listed = self.listed_parts().items()
        rows = {table: sum(count for name, count in listed if table_of(name) == table) for table in SCHEMAS}
        write_run_file(self.folder, read_run_file(self.folder) | {"finished": True, "rows": rows})


def _create_schema(database: sqlite3.Connection) -> None:
    for statement in _SCHEMA:
        database.execute(statement)
    Ledger(database)
    Archive(database)
    Waiting(database)


def _commit_parts(database: sqlite3.Connection, rows: dict[str, int]) -> None:
    database.executemany("INSERT INTO parts VALUES (?, ?)", rows.items())
    database.commit()


def connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / CHECKPOINT, timeout=_COMMIT_S, check_same_thread=False)
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA cache_size = -32000")
    return database
