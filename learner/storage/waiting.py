"""The unlabeled images that the queue may offer. They are all in memory but for their pictures, and are committed with
the checkpoint, which writes only what has changed.
"""

import contextlib
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lookback.core.deep_images import as_jpeg
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.image_bytes import ABSENT, ImageBytes, memory_used
from lookback.core.pixel_ranges import Ranges

_SCHEMA = """CREATE TABLE IF NOT EXISTS waiting_images (
    id TEXT UNIQUE NOT NULL, time INTEGER, source TEXT, number INTEGER, worth REAL, recipe TEXT,
    input BLOB, picture BLOB)"""
_SMALL_FILE, _PICTURE_SIDE = 300_000, 1024
_MOST_BYTES_UNWRITTEN = 64 << 20


@dataclass(slots=True)
class WaitingImage:
    id: str
    time: int
    source: str | None
    number: int
    """How many images the run had had when this one was added."""
    worth: float
    """From 0 to 1: how much its label seemed to be worth then."""
    recipe: str
    """That of the encoder which made `input`."""
    input: bytes


class Changes(NamedTuple):
    rows: list[tuple[Any, ...]]
    removed: set[str]

    def write(self, database: sqlite3.Connection) -> None:
        database.executemany("DELETE FROM waiting_images WHERE id = ?", zip(self.removed))
        database.executemany("INSERT OR REPLACE INTO waiting_images VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self.rows)


class Waiting:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute(_SCHEMA)
        self.images: dict[str, WaitingImage] = {}
        self._unwritten: dict[str, ImageBytes] = {}
        """The file of each image that is not written yet."""
        self._handed: set[str] = set()
        self._removed: set[str] = set()
        self._bytes = 0
        self.commits = 0
        """How many commits have saved new images."""
        self.ranges: Callable[[], Ranges] = Ranges
        """Gives the pixel ranges with which the present model reads images of more than 8 bits."""

    def load(self) -> None:
        rows = self._database.execute("SELECT id, time, source, number, worth, recipe, input FROM waiting_images")
        self.images = {row[0]: WaitingImage(*row) for row in rows}

    def add(self, image: WaitingImage, file: ImageBytes) -> None:
        """A large file is made small only when it is written, since its label may come before that."""
        if self._bytes + memory_used(file) > _MOST_BYTES_UNWRITTEN:
            file = _picture(file, self.ranges()) or ABSENT
        self.images[image.id], self._unwritten[image.id] = image, file
        self._bytes += memory_used(file)

    def remove(self, id_: str) -> None:
        if self.images.pop(id_, None):
            self._bytes -= memory_used(self._unwritten.pop(id_, ABSENT))
            self._removed.add(id_)

    def is_saved(self, id_: str) -> bool:
        """Whether other processes can read the image's picture."""
        return id_ not in self._unwritten and id_ not in self._handed

    def picture(self, id_: str) -> bytes | None:
        """That of an image which is saved."""
        row = self._database.execute("SELECT picture FROM waiting_images WHERE id = ?", [id_]).fetchone()
        return row[0] if row else None

    @property
    def fullness(self) -> float:
        return self._bytes / _MOST_BYTES_UNWRITTEN

    def hand_over(self) -> Changes:
        rows = [
            (id_, one.time, one.source, one.number, one.worth, one.recipe, one.input, _picture(file, self.ranges()))
            for id_, file in self._unwritten.items()
            for one in [self.images[id_]]
        ]
        changes, self._handed = Changes(rows, self._removed), set(self._unwritten)
        self._unwritten, self._removed, self._bytes = {}, set(), 0
        return changes

    def release(self) -> None:
        self.commits += bool(self._handed)
        self._handed = set()


def _picture(file: ImageBytes, ranges: Ranges) -> bytes | None:
    with contextlib.suppress(BadRecordError, LookbackError):
        return (bytes(file) or None) if len(file) <= _SMALL_FILE else as_jpeg(bytes(file), _PICTURE_SIDE, ranges)
    return None
