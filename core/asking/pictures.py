"""The picture of an image in the queue, from the checkpoint of a learner that may be running."""

import contextlib
import sqlite3
from pathlib import Path

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.formats.read_only import read_only_uri
from lookback.core.image_files import as_jpeg

_CHECKPOINT = "checkpoint.sqlite"
_FILE = """
SELECT picture FROM waiting_images WHERE id = :id AND picture IS NOT NULL
UNION ALL SELECT data FROM images JOIN example_files USING (slot) WHERE id = :id
"""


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
            return as_jpeg(data, side)
    return None
