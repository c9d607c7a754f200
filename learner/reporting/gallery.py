"""The last few images and the last few mistakes, as thumbnails for the dashboard."""

import base64
import contextlib
import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.formats.view_files import GALLERY_FILE, read_view, write_view
from lookback.learner.model.encoders.pixels import open_image

SHOWN = 12
_SIDE = 128
_MOST_BYTES_WAITING = 8 << 20
_TIME_SHARE, _LEAST_TIME_S = 0.005, 0.01
"""Of the wall clock, for each row. Large photos take long to shrink, and then fewer are shown anew."""

Card = dict[str, Any]


class _Row:
    def __init__(self) -> None:
        self.cards: list[Card] = []
        """The newest first."""
        self._waiting: dict[str, tuple[Card, bytes, Callable[[bytes], bytes]]] = {}
        self._bytes = 0

    def add(self, card: Card, data: bytes, fetch: Callable[[bytes], bytes]) -> None:
        self._drop_waiting(card["id"])
        self._waiting[card["id"]] = card, data, fetch
        self._bytes += len(data)
        while len(self._waiting) > (1 if self._bytes > _MOST_BYTES_WAITING else SHOWN):
            self._drop_waiting(next(iter(self._waiting)))

    def remove(self, id_: str) -> None:
        self._drop_waiting(id_)
        self.cards = [card for card in self.cards if card["id"] != id_]

    def develop(self, seconds: float) -> None:
        until, new = time.thread_time() + seconds, []
        for card, data, fetch in reversed(self._waiting.values()):
            with contextlib.suppress(BadRecordError, LookbackError):  # Such as a file that has gone since.
                new.append(card | {"jpeg": _thumbnail(fetch(data))})
            if time.thread_time() > until:
                break
        self.cards = [*new, *(card for card in self.cards if card["id"] not in self._waiting)][:SHOWN]
        self._waiting, self._bytes = {}, 0

    def _drop_waiting(self, id_: str) -> None:
        if dropped := self._waiting.pop(id_, None):
            self._bytes -= len(dropped[1])


class Gallery:
    def __init__(self) -> None:
        self.images, self.mistakes = _Row(), _Row()
        self._written = time.monotonic()

    def load(self, folder: Path) -> None:
        if stored := read_view(folder / GALLERY_FILE):
            self.images.cards, self.mistakes.cards = stored["images"], stored["mistakes"]

    def write(self, folder: Path) -> None:
        for row in (self.images, self.mistakes):
            row.develop(max(_TIME_SHARE * (time.monotonic() - self._written), _LEAST_TIME_S))
        write_view(folder / GALLERY_FILE, {"images": self.images.cards, "mistakes": self.mistakes.cards})
        self._written = time.monotonic()


def _thumbnail(data: bytes) -> str:
    image, file = open_image(data, (_SIDE, _SIDE)), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85, comment=b"")
    return base64.b64encode(file.getvalue()).decode()
