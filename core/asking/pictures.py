"""The picture of an image in the queue, from the checkpoint of a learner that may be running."""

import contextlib
import json
import sqlite3
from pathlib import Path

from lookback.core.deep_images import as_jpeg, may_be_deep
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.formats.read_only import read_only_uri
from lookback.core.pixel_ranges import Ranges

_CHECKPOINT = "checkpoint.sqlite"
_FILE = """
SELECT picture FROM waiting_images WHERE id = :id AND picture IS NOT NULL
UNION ALL SELECT data FROM images JOIN example_files USING (slot) WHERE id = :id
"""
_RANGES = "SELECT json_extract(state, '$.learner.model.ranges') FROM checkpoint"


def queued_picture(folder: Path, id_: str, side: int) -> bytes | None:
    """A JPEG that fits a square of this side, of a waiting image or an archived one. None if the run keeps none."""
    path = folder.absolute() / _CHECKPOINT
    try:
        with contextlib.closing(sqlite3.connect(read_only_uri(path), uri=True, timeout=10)) as database:
            files = database.execute(_FILE, {"id": id_}).fetchall()
    except sqlite3.Error as error:
        raise LookbackError(f"Cannot read pictures from {path}: {error}. Check that you may read it.") from None
    for (data,) in files:
        with contextlib.suppress(BadRecordError):
            return run_picture(folder, data, side)
    return None


def run_picture(folder: Path, data: bytes, side: int) -> bytes:
    """As `as_jpeg`, in the range with which the run's model reads the file. Raises `BadRecordError`."""
    stored = None
    if may_be_deep(data):
        uri = read_only_uri(folder.absolute() / _CHECKPOINT)
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            (stored,) = database.execute(_RANGES).fetchone() or [None]
    return as_jpeg(data, side, Ranges(**json.loads(stored)) if stored else None)
