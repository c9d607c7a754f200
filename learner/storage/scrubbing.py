"""Removes what was deleted from a SQLite database from its files too."""

import contextlib
import sqlite3

from lookback.core.errors import LookbackError

_READERS_WAIT_MS = 20_000


def scrub(database: sqlite3.Connection) -> None:
    """Rewrite the database and empty its log, since both keep deleted bytes until those are overwritten."""
    remedy = "The images are no longer used, but the disk may still hold their bytes. Run the command again"
    (patience_ms,) = database.execute("PRAGMA busy_timeout").fetchone()
    try:
        database.execute("VACUUM")
        database.execute(f"PRAGMA busy_timeout = {_READERS_WAIT_MS}")
        is_blocked = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError as error:
        with contextlib.suppress(sqlite3.OperationalError):  # The half-written copy in the log has filled the disk.
            database.execute("PRAGMA busy_timeout = 0")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        raise LookbackError(
            f"Rewriting a database failed: {error}. {remedy}, with free space for two more copies of it."
        ) from None
    finally:
        database.execute(f"PRAGMA busy_timeout = {patience_ms}")
    if is_blocked:
        raise LookbackError(f"Another program is reading the run's database. {remedy} once it has ended.")
