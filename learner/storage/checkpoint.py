"""A run's checkpoint and Parquet parts, and the order in which both are written."""

import contextlib
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lookback.core.clock import Clock
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.parts import part_name, part_names, table_of
from lookback.core.formats.run_file import read_run_file, write_run_file
from lookback.core.formats.tables import SCHEMAS
from lookback.learner.archive import records
from lookback.learner.archive.archive import Archive
from lookback.learner.storage import migrations, parts, states, waiting
from lookback.learner.storage.ledger import Changes, Ledger
from lookback.learner.storage.merging import Listed, Merge
from lookback.learner.storage.waiting import Waiting

if TYPE_CHECKING:  # That module imports torch.
    from lookback.learner.storage.packing import Packed

CHECKPOINT = "checkpoint.sqlite"
_COMMIT_S = 600
"""How long a write waits for the other thread's commit."""
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, rows INTEGER, time INTEGER)",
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
        self.number = states.last_number(database)
        """The number of the last checkpoint, which may still be on its way to the disk."""
        self.is_whole = True
        """Whether the last checkpoint is whole, and not light. `states` explains the two."""
        self._states = states.StateWriter()
        self.merges: list[Merge] = []
        """The merges whose new parts are drafted. The next checkpoint commits them."""
        self._clock: Clock | None = None
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._saving: tuple[Future[None], dict[str, pa.Table]] | None = None

    def load(self) -> dict[str, Any]:
        """The state at the last checkpoint. Empty if there is none."""
        return states.read_state(self.database)

    def follow(self, clock: Clock) -> None:
        """Note the steady time with each part. A part that has none, from an earlier version, counts as new."""
        self._clock = clock
        self.database.execute("UPDATE parts SET time = ? WHERE time IS NULL", [clock.steady()])

    def commit(self, state: "Packed", tables: dict[str, pa.Table], wait: bool = True, is_whole: bool = True) -> None:
        """Save a checkpoint with its rows. Unless `wait`, another thread writes it: see `finish_commit`."""
        self.finish_commit()
        self.number, self.is_whole = self.number + 1, is_whole
        work = (
            self.number,
            state,
            (self.ledger.hand_over(), self.archive.hand_over(), self.waiting.hand_over()),
            tables,
            self.merges,
        )
        self.merges = []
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
        merges: Sequence[Merge],
    ) -> None:
        """A crash between any two steps loses and doubles nothing.

        1. Stage the parts. After a crash they are discarded, and their rows are made again.
        2. Commit the state, the ledger, the archive and the parts' names, in one transaction.
        3. Publish the parts, and put merged ones in place. After a crash `recover` finishes this.
        """
        named = {part_name(name, number): table for name, table in tables.items()}
        for name, table in named.items():
            parts.stage(self.folder, name, table)

        for part in changes:
            part.write(database)
        self._states.write(database, number, state, self.is_whole)
        now = self._clock.steady() if self._clock else None
        _commit_parts(database, [Listed(name, len(table), now) for name, table in named.items()], merges)

        parts.publish(self.folder, named)
        self._replace(merges)

    def _replace(self, merges: Sequence[Merge]) -> None:
        old = [part.name for merge in merges for part in merge.old]
        parts.replace(self.folder, old, [merge.new.name for merge in merges])

    def _save_and_close(self, database: sqlite3.Connection, *work: Any) -> None:
        with contextlib.closing(database):
            self._save(database, *work)

    def _announce(self, tables: dict[str, pa.Table]) -> None:
        self.ledger.release()
        self.archive.release()
        self.waiting.release()
        self.on_commit(self.number, tables)

    def listed_parts(self) -> list[Listed]:
        """The committed parts, in order."""
        return list(map(Listed._make, self.database.execute("SELECT name, rows, time FROM parts ORDER BY name")))

    def commit_merges(self, merges: Sequence[Merge]) -> None:
        """Put drafted parts in place, with no checkpoint."""
        _commit_parts(self.database, [], merges)
        self._replace(merges)

    def recover(self) -> None:
        """Finish what a crash interrupted, and give the tables the columns of the present format."""
        absent = self._names("parts") - part_names(self.folder)
        merged = {name for name in absent if name.count("-") > 1}
        parts.publish(self.folder, sorted(absent - merged))
        parts.replace(self.folder, self._names("merged_parts"), merged)
        parts.discard_replaced(self.folder)
        parts.discard_staged(self.folder)
        parts.create_tables(self.folder)
        migrations.upgrade_tables(self.folder)

    def _names(self, table: str) -> set[str]:
        return {name for (name,) in self.database.execute(f"SELECT name FROM {table}")}

    def _check_parts(self) -> None:
        """Check that the tables are as the checkpoint says, but for what `recover` can finish."""
        listed, found = self._names("parts"), part_names(self.folder)
        places = parts.staged_path, parts.draft_path
        missing = sorted(name for name in listed - found if not any(at(self.folder, name).exists() for at in places))
        if missing:
            raise DamagedRunError(
                f"{self.folder / missing[0]} is missing, and the checkpoint counts on it. "
                "Restore it from a copy, or start a new run with another --out."
            )
        unlisted = {part_name(table, 0) for table in SCHEMAS}
        if listed - found:  # A merge may have been interrupted.
            unlisted |= self._names("merged_parts")
        if unknown := sorted(found - listed - unlisted):
            raise LookbackError(
                f"{self.folder / unknown[0]} is not known to {CHECKPOINT}, which must be missing or older than the "
                "tables. Restore both from one copy, or start a new run with another --out."
            )

    def mark_finished(self) -> None:
        listed = self.listed_parts()
        rows = {table: sum(part.rows for part in listed if table_of(part.name) == table) for table in SCHEMAS}
        write_run_file(self.folder, read_run_file(self.folder) | {"finished": True, "rows": rows})


def _create_schema(database: sqlite3.Connection) -> None:
    for statement in (*states.SCHEMA, *_SCHEMA):
        database.execute(statement)
    Ledger(database)
    Archive(database)
    Waiting(database)


def _commit_parts(database: sqlite3.Connection, new: Sequence[Listed], merges: Sequence[Merge]) -> None:
    if old := [(part.name,) for merge in merges for part in merge.old]:
        database.execute("DELETE FROM merged_parts")
        database.executemany("DELETE FROM parts WHERE name = ?", old)
        database.executemany("INSERT INTO merged_parts VALUES (?)", old)
    database.executemany("INSERT INTO parts VALUES (?, ?, ?)", [*new, *(merge.new for merge in merges)])
    database.commit()


def connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / CHECKPOINT, timeout=_COMMIT_S, check_same_thread=False)
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA cache_size = -32000")
    # Freed pages are not overwritten, as an erasure rewrites the file. A longer log has more pages that repeat.
    database.execute("PRAGMA secure_delete = FAST")
    database.execute("PRAGMA wal_autocheckpoint = 4000")
    return database
