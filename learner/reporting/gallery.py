"""The last few images and the last few mistakes, as thumbnails for the dashboard."""

import base64
import contextlib
import io
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.formats.view_files import GALLERY_FILE, read_view, write_view
from lookback.core.image_bytes import ImageBytes, memory_used
from lookback.learner.labels import Effect, LabelChange
from lookback.learner.model.encoders.pixels import open_image
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.stream.ticks import Tick

_SHOWN = 12
_SIDE = 128
_MOST_BYTES_WAITING = 8 << 20
_TIME_SHARE, _LEAST_TIME_S = 0.005, 0.01
"""Each row may spend this share of the time on thumbnails. Large photos are slow to shrink, so fewer are shown."""

Card = dict[str, Any]


class _Row:
    def __init__(self) -> None:
        self.cards: list[Card] = []
        """The newest first."""
        self._waiting: dict[str, tuple[Card, ImageBytes]] = {}
        self._bytes = 0

    def add(self, card: Card, data: ImageBytes) -> None:
        self._drop_waiting(card["id"])
        self._waiting[card["id"]] = card, data
        self._bytes += memory_used(data)
        while len(self._waiting) > (1 if self._bytes > _MOST_BYTES_WAITING else _SHOWN):
            self._drop_waiting(next(iter(self._waiting)))

    def remove(self, id_: str) -> None:
        self._drop_waiting(id_)
        self.cards = [card for card in self.cards if card["id"] != id_]

    def make_thumbnails(self, seconds: float) -> None:
        until, new = time.thread_time() + seconds, []
        for card, data in reversed(self._waiting.values()):
            with contextlib.suppress(BadRecordError, LookbackError):  # Such as a file that has gone since.
                new.append(card | {"jpeg": _thumbnail(bytes(data))})
            if time.thread_time() > until:
                break
        self.cards = [*new, *(card for card in self.cards if card["id"] not in self._waiting)][:_SHOWN]
        self._waiting, self._bytes = {}, 0

    def _drop_waiting(self, id_: str) -> None:
        if dropped := self._waiting.pop(id_, None):
            self._bytes -= memory_used(dropped[1])


class Gallery:
    def __init__(self) -> None:
        self.images, self.mistakes = _Row(), _Row()
        self._written = time.monotonic()

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        newest = made.images[-_SHOWN:], made.answers[-_SHOWN:], made.confidences[-_SHOWN:]
        for image, answer, confidence in zip(*newest, strict=True):
            card = {"id": image.id, "time": image.time, "predicted": answer, "confidence": confidence}
            self.images.add(card, image.data)

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        for change in changes:
            pair = change.pair
            if change.revision:
                self.mistakes.remove(pair.id)
            elif change.predicted not in (None, pair.label) and change.effect is Effect.FIRST and change.file:
                card = {"id": pair.id, "time": pair.image_time, "predicted": change.predicted, "label": pair.label}
                self.mistakes.add(card, change.file)

    def remove(self, id_: str) -> None:
        self.images.remove(id_)
        self.mistakes.remove(id_)

    def rename(self, old: str, new: str) -> None:
        for row in (self.images, self.mistakes):
            for card in row.cards:
                card.update({key: new for key in ("predicted", "label") if card.get(key) == old})
        self.mistakes.cards = [card for card in self.mistakes.cards if card["predicted"] != card["label"]]

    def load(self, folder: Path) -> None:
        if stored := read_view(folder / GALLERY_FILE):
            self.images.cards, self.mistakes.cards = stored["images"], stored["mistakes"]

    def write(self, folder: Path) -> None:
        for row in (self.images, self.mistakes):
            row.make_thumbnails(max(_TIME_SHARE * (time.monotonic() - self._written), _LEAST_TIME_S))
        write_view(folder / GALLERY_FILE, {"images": self.images.cards, "mistakes": self.mistakes.cards})
        self._written = time.monotonic()


def _thumbnail(data: bytes) -> str:
    image, file = open_image(data, (_SIDE, _SIDE)), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, "JPEG", quality=85, comment=b"")
    return base64.b64encode(file.getvalue()).decode()
