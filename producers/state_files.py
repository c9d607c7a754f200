"""The SQLite files in which a source keeps its state across restarts."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import require_known_format

FORMAT = 1


@contextlib.contextmanager
def open_state(path: Path, schema: str, durable: bool) -> Iterator[sqlite3.Connection]:
    """Open the database, which only this process may write. A backup may read it meanwhile.

    A commit survives a kill, and with `durable` a power cut too.
    """
    in_use = LookbackError(f"Another Lookback process is using {path.parent}. Stop it, or give this one another --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}-lock", timeout=0), contextlib.closing(sqlite3.connect(path)) as database:
            require_known_format(database.execute("PRAGMA user_version").fetchone()[0], path, FORMAT)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            database.executescript(f"BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT")
            yield database
    except Timeout:
        raise in_use from None
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            raise in_use from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise LookbackError(f"A file in {path.parent} is damaged: {error}. Restore it from a copy.") from None
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise LookbackError(f"Cannot write to {path.parent}: {error}. Check the disk, or --out.") from None
        raise
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise LookbackError(f"Cannot write to {path.parent}: {error.strerror}. Give another --out.") from None
