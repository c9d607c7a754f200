"""Pictures of labeled images, from the run's archive.

This is the only analysis code that opens the checkpoint. The page does without these pictures if it cannot be read.
"""

import contextlib
import json
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from lookback.core.asking.pictures import run_picture
from lookback.core.errors import BadRecordError
from lookback.core.formats.read_only import read_only_uri

_CHECKPOINT = "checkpoint.sqlite"
_RECORDS = """
SELECT images.id, examples.label, examples.source, EXISTS (SELECT 1 FROM example_files WHERE slot = images.slot)
FROM images JOIN examples USING (slot) WHERE images.id IN (SELECT value FROM json_each(?))
"""
_FILE = "SELECT data FROM images JOIN example_files USING (slot) WHERE id = ?"
SOURCES = "SELECT id, source FROM images WHERE id IN (SELECT value FROM json_each(?)) AND time IS NOT NULL"
"""Several times as fast as `Ledger.find`. An entry of format 1 has no time, and no source either."""


class Archived(NamedTuple):
    label: str | None
    source: str | None
    has_file: bool


def find_archived(folder: Path, ids: list[str]) -> dict[str, Archived]:
    rows = _query(folder, _RECORDS, json.dumps(ids))
    return {id_: Archived(label, source, bool(has_file)) for id_, label, source, has_file in rows}


def ledger_sources(folder: Path, ids: list[str]) -> dict[str, str | None]:
    return dict(_query(folder, SOURCES, json.dumps(ids)))


def archived_picture(folder: Path, id_: str, side: int) -> bytes | None:
    """A JPEG that fits a square of this side. Nothing is cached, so an image that was erased is gone at once."""
    for (data,) in _query(folder, _FILE, id_):
        with contextlib.suppress(BadRecordError):
            return run_picture(folder, data, side)
    return None


def _query(folder: Path, query: str, value: str) -> list[Any]:
    path = folder.absolute() / _CHECKPOINT
    try:
        with contextlib.closing(sqlite3.connect(read_only_uri(path), uri=True, timeout=2)) as database:
            return database.execute(query, [value]).fetchall()
    except sqlite3.Error:  # A copy of the tables has no checkpoint, and one of format 1 has no archive.
        return []
