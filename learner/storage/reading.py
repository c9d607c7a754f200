"""Reads the checkpoint of a run that may be running. It writes nothing in the run folder."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file, require_known_format
from lookback.learner.archive.archive import Archive
from lookback.learner.storage.checkpoint import CHECKPOINT
from lookback.learner.storage.ledger import FORGOTTEN
from lookback.learner.storage.states import read_outline


@contextlib.contextmanager
def read_only(folder: Path) -> Iterator[sqlite3.Connection]:
    """Keep each transaction short: while one is open, the learner's log can only grow."""
    path = folder / CHECKPOINT
    # Without a log there is no writer, and then SQLite needs no right to make one.
    mode = "mode=ro" if path.with_name(f"{CHECKPOINT}-wal").exists() else "immutable=1"
    try:
        uri = f"{path.absolute().as_uri()}?{mode}"
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=60)) as database:
            require_known_format(database.execute("PRAGMA user_version").fetchone()[0], path)
            yield database
    except sqlite3.Error as error:
        remedy = "If it is damaged, restore it from a copy."
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL):
            remedy = "Reading needs a little space too. If the disk is full, free some and run again."
        raise LookbackError(f"Cannot read {path}: {error}. {remedy}") from None


def saved_outline(folder: Path) -> dict[str, Any]:
    """The learner's state at the last checkpoint, without its arrays. Empty if there is none yet."""
    return dict(_outline(folder).get("learner", {}))


def unsaved_updates(folder: Path) -> int:
    """How many updates the learner had made beyond the model that it last saved."""
    reached = (state := _outline(folder)).get("reached_version")
    return int(reached - state["learner"]["model"]["version"]) if reached else 0


def _outline(folder: Path) -> dict[str, Any]:
    if not (folder / CHECKPOINT).exists():
        return {}
    with read_only(folder) as database:
        return read_outline(database)


def count_undone(folder: Path) -> int:
    """How many labels and withdrawals stay out of training."""
    if not saved_outline(folder).get("keeper"):
        return 0
    with read_only(folder) as database:
        return int(database.execute("SELECT count(*) FROM examples WHERE hold").fetchone()[0])


def copies_of(folder: Path, ids: list[str]) -> list[str]:
    """The ids that are not forgotten, and whose image has the same bytes as one of these."""
    digests = "SELECT digest FROM images WHERE id IN (SELECT value FROM json_each(?))"
    query = f"SELECT id FROM images WHERE digest IN ({digests}) AND slot IS NOT {FORGOTTEN} ORDER BY id"
    with read_only(folder) as database:
        return [id_ for (id_,) in database.execute(query, [json.dumps(ids)])]


@contextlib.contextmanager
def open_archive(folder: Path) -> Iterator[Archive]:
    """The run's archive, not yet loaded."""
    run = read_run_file(folder)
    if not run["settings"]["archive"]["size"]:
        raise LookbackError(f"{folder} keeps no archive, as its archive.size is 0. Make a run with a higher one.")
    if not (state := saved_outline(folder)).get("keeper"):
        remedy = "Run it again with another --out." if run["finished"] else "Start it with this version, and try again."
        raise LookbackError(f"{folder} has no archive{', as it is from an earlier version' * bool(state)}. {remedy}")
    with read_only(folder) as database:
        yield Archive(database)
