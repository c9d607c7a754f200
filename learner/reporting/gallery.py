"""The last few images of the run and of each source, with thumbnails and similar images, for the dashboard."""

import base64
import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lookback.core.deep_images import as_jpeg
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Similar
from lookback.core.formats.view_files import (
    GALLERY_FILE,
    GALLERY_IMAGES,
    GALLERY_IMAGES_A_SOURCE,
    GALLERY_SOURCES,
    read_view,
    write_view,
)
from lookback.core.image_bytes import ABSENT, ImageBytes, memory_used
from lookback.core.pixel_ranges import Ranges
from lookback.learner.labels import LabelChange
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.reporting.explained_mistakes import ExplainedMistakes
from lookback.learner.stream.ticks import Tick

_SIDE = 128
_MOST_BYTES_WAITING = 32 << 20
_TIME_SHARE, _MOST_SAVED_S = 0.005, 0.3
"""Each row may spend this share of the time on its cards, and save up this much for a burst of large photos."""

Card = dict[str, Any]


class _Waiting(NamedTuple):
    card: Card
    data: ImageBytes
    similar: Callable[[], list[Similar]] | None


class _Row:
    """Images wait here until a checkpoint, so that only those that are still the newest then cost any time."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        """The newest first."""
        self._waiting: dict[str | None, deque[_Waiting]] = {}
        """For each source, oldest first. The source that sent an image last is the last."""
        self._bytes = self._added = 0
        self._saved_s, self._made_at = _MOST_SAVED_S, time.monotonic()

    def load(self, cards: list[Card]) -> None:
        self.cards = [card | {"number": -place} for place, card in enumerate(cards)]

    def add(self, card: Card, data: ImageBytes, similar: Callable[[], list[Similar]] | None = None) -> None:
        card["number"] = self._added = self._added + 1
        source = card.get("source")
        self._waiting[source] = own = self._waiting.pop(source, None) or deque()
        own.append(_Waiting(card, data, similar))
        self._bytes += memory_used(data)
        if len(own) > GALLERY_IMAGES:
            self._drop_oldest(source)
        while len(self._waiting) > GALLERY_SOURCES:
            self._drop_oldest(next(iter(self._waiting)))
        while self._bytes > _MOST_BYTES_WAITING:
            self._drop_oldest(max(self._waiting, key=lambda name: len(self._waiting[name])))

    def all_cards(self) -> list[Card]:
        """Those that wait too."""
        return [*(one.card for own in self._waiting.values() for one in own), *self.cards]

    def make_cards(self, ranges: Ranges | None) -> None:
        """Make as many as there is time for. Sources take turns, beginning with the one whose newest card is oldest."""
        self._saved_s = min(self._saved_s + _TIME_SHARE * (time.monotonic() - self._made_at), _MOST_SAVED_S)
        wanted = {card["number"] for card in _worth_keeping(self.all_cards())}
        newest = {card.get("source"): card["number"] for card in reversed(self.cards)}
        turns = {
            (turn, source in newest, newest.get(source, 0), -one.card["number"]): one
            for source, own in self._waiting.items()
            for turn, one in enumerate(reversed(own))
            if one.card["number"] in wanted
        }
        until = time.thread_time() + self._saved_s
        for _, (card, data, similar) in sorted(turns.items()):
            with contextlib.suppress(BadRecordError, LookbackError):  # Such as a file that has gone since.
                card["jpeg"] = _thumbnail(bytes(data), ranges) if data else None
            self.cards.append(card | {"similar": [one._asdict() for one in similar()]} if similar else card)
            if time.thread_time() > until:
                break
        self._saved_s, self._made_at = max(until - time.thread_time(), 0), time.monotonic()
        self.cards, self._waiting, self._bytes = list(_worth_keeping(self.cards)), {}, 0

    def _drop_oldest(self, source: str | None) -> None:
        self._bytes -= memory_used(self._waiting[source].popleft().data)
        if not self._waiting[source]:
            del self._waiting[source]


def _worth_keeping(cards: Iterable[Card]) -> Iterator[Card]:
    """The newest of all, and the newest of each of the latest sources. An image that a crash repeated comes once."""
    counts: Counter[str | None] = Counter()
    ids: set[str] = set()
    for card in sorted(cards, key=lambda card: -card["number"]):
        source = card.get("source")
        has_room = counts[source] < GALLERY_IMAGES_A_SOURCE and (source in counts or len(counts) < GALLERY_SOURCES)
        if card["id"] not in ids and (len(ids) < GALLERY_IMAGES or has_room):
            counts[source] += 1
            ids.add(card["id"])
            yield card


class Gallery:
    """Call `remove` and `rename` only after `write`, when no image waits. A command always follows a checkpoint."""

    def __init__(self, thumbnails: bool, has_archive: bool) -> None:
        self._thumbnails, self._keeps_mistakes = thumbnails, thumbnails and not has_archive
        self._images, self._mistakes = _Row(), _Row()
        """The dashboard finds the mistakes in the tables. Their pictures are kept here only if no archive has them."""
        self._explained = ExplainedMistakes()

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        self._explained.on_predictions(made)
        places: dict[str | None, list[int]] = {}
        for at, image in enumerate(made.images):
            places.setdefault(image.source, []).append(at)
        newest = {*range(len(made.images))[-GALLERY_IMAGES:]}
        for at in sorted(newest.union(*(own[-GALLERY_IMAGES_A_SOURCE:] for own in places.values()))):
            image = made.images[at]
            card = {
                "id": image.id,
                "time": image.time,
                "source": image.source,
                "predicted": made.answers[at],
                "confidence": made.confidences[at],
                "novelty": made.novelties[at],
                "unknown": made.unknown[at],
            }
            self._images.add(card, image.data if self._thumbnails else ABSENT, partial(made.similar, at))

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        for change in changes:
            if change.pair.label is not None and change.predicted not in (None, change.pair.label):
                self._explained.on_mistake(change)
                if self._keeps_mistakes and change.file:
                    self._mistakes.add({"id": change.pair.id}, change.file)

    def remove(self, id_: str) -> None:
        self._explained.drop_predictions()
        for row in (self._images, self._mistakes, self._explained):
            row.cards = [card for card in row.cards if card["id"] != id_]
            for card in row.cards:
                if "similar" in card:
                    card["similar"] = [one for one in card["similar"] if one["id"] != id_]

    def rename(self, old: str, new: str) -> None:
        self._explained.drop_predictions()
        for card in (*self._images.cards, *self._explained.cards):
            for named, key in [(card, "predicted"), *((one, "label") for one in card.get("similar", ()))]:
                if named.get(key) == old:
                    named[key] = new

    def load(self, folder: Path) -> None:
        if stored := read_view(folder / GALLERY_FILE):
            self._images.load([card if self._thumbnails else card | {"jpeg": None} for card in stored["images"]])
            self._mistakes.load(stored["mistakes"] if self._keeps_mistakes else [])
            self._explained.cards = stored.get("explained", [])

    def write(self, folder: Path, ranges: Ranges | None = None) -> int:
        rows: dict[str, _Row | ExplainedMistakes] = {
            "images": self._images,
            "mistakes": self._mistakes,
            "explained": self._explained,
        }
        self._images.make_cards(ranges)
        self._mistakes.make_cards(ranges)
        self._explained.make_cards()
        return write_view(folder / GALLERY_FILE, {name: row.cards for name, row in rows.items()})


def _thumbnail(data: bytes, ranges: Ranges | None) -> str:
    return base64.b64encode(as_jpeg(data, _SIDE, ranges, quality=85)).decode()
