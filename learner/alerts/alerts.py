"""Shows each image to the rules that raise alerts. None of them needs a label, and none changes an answer."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.events import UNFAMILIAR, Image
from lookback.core.settings.schema import Settings
from lookback.core.times import FOREVER
from lookback.learner.alerts import trust
from lookback.learner.alerts.board import Board, Occasion
from lookback.learner.alerts.looks import Look
from lookback.learner.alerts.picture import PICTURES, Usual
from lookback.learner.alerts.silence import Silence
from lookback.learner.alerts.sources import Source, Sources
from lookback.learner.alerts.strangers import Strangers
from lookback.learner.alerts.unfamiliar import Unfamiliar
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import Measured
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick

_SOURCE_BITS = (1 << trust.SOURCE_RECENT) - 1


class Alerts:
    def __init__(self, settings: Settings, rows: Rows, model: Model, novelty: Novelty) -> None:
        self._model, self._novelty = model, novelty
        kinds, silent_after = set(settings.alerts.kinds), settings.alerts.silent_after
        self.board, self._sources, self._strangers = Board(settings.alerts, rows), Sources(self._drop), Strangers()
        self._unfamiliar = Unfamiliar(self.board, self._sources)
        self._silence = Silence(self.board, self._sources, settings.duration(silent_after) if silent_after else None)
        self._is_live, self._kinds = settings.live, kinds
        self.needs_pictures = bool(kinds - {"unfamiliar", "silent"})
        self._images = 0
        self._recent = np.zeros(0)
        """The novelty of the latest images."""
        self._recent_sources: list[str | None] = []
        self._at, self._now = Occasion(0, 0), 0
        """The latest tick with its date, and its time on the scale of the ticks."""

    def begin(self, tick: Tick) -> None:
        self._at, self._now = Occasion(tick.index, tick.wall), tick.time
        for name, kind in [key for key in self.board.open if key[1] not in self._kinds]:
            self.board.end(name, kind, "This kind of alert was switched off.", self._at)
        if not self._kinds:
            return
        counts = Counter(image.source for image in tick.images)
        for image in reversed(firsts := list({image.source: image for image in reversed(tick.images)}.values())):
            source = self._sources.get(image.source) or self._sources.add(image.source, tick.time)
            self._silence.hear(source, counts[image.source], tick.time, self._occasion(image))
        if "silent" in self._kinds and (self._is_live or firsts):  # A replay's sources do not fall silent by its end.
            self._silence.check(tick)

    def due(self) -> int:
        """When a live run needs a tick even if nothing comes, on the scale of the ticks."""
        return self._silence.due if "silent" in self._kinds and len(self._sources) else FOREVER

    def see(self, images: Sequence[Image], looks: Sequence[Look | None], measured: Measured | None) -> None:
        """Take images of the tick that has begun. `measured` is their novelty."""
        if not self._kinds:
            return
        novelties: Sequence[float | None] = measured.novelty.tolist() if measured else [None] * len(images)
        owners, places, first = [], [], self._images + 1
        for image, look, novelty in zip(images, looks, novelties, strict=True):
            source = self._sources.get(image.source) or self._sources.add(image.source, self._now)
            self._images += 1
            source.images, source.latest = source.images + 1, self._images
            source.unfamiliar = (source.unfamiliar << 1 | ((novelty or 0) > UNFAMILIAR)) & _SOURCE_BITS
            owners.append(source)
            places.append((source.number, source.images))
            if look and source.picture.add(look, novelty):
                self._judge_picture(source, self._occasion(image))
        self._recent_sources = (self._recent_sources + [image.source for image in images])[-trust.RECENT :]
        if "unfamiliar" not in self._kinds:
            return
        if measured and (survey := self._novelty.survey):
            self._recent = np.concatenate([self._recent, measured.novelty])[-trust.RECENT :]
            weights = self._strangers.weigh(measured, survey, self._model.version, np.array(places))
            for at in weights.nonzero()[0].tolist():
                if not owners[at].picture.trouble:  # That alert says more.
                    occasion = self._occasion(images[at])
                    self._unfamiliar.note(owners[at], places[at][1], first + at, float(weights[at]), occasion)
        self._unfamiliar.end_calm_ones(self._images, self._occasion(images[-1]))

    def doubt(self) -> str | None:
        """Why the accuracy estimate cannot be trusted now. Empty if it can, and None if that is not watched."""
        if not self._kinds:
            return None
        sources = filter(None, map(self._sources.get, dict.fromkeys(self._recent_sources)))
        return trust.doubt(self.board, sources, self._recent) or self._unfamiliar.suspicion(self._images)

    def familiar_chances(self, novelty: NDArray[np.float64]) -> NDArray[np.float64]:
        return trust.familiar_chances(novelty, self._recent)

    def forget_images(self) -> None:
        """Drop the features of recent images, after an erasure or a change of model."""
        self._strangers = Strangers()

    def forget_sharpness(self) -> None:
        """Sharpness depends on the size at which the model sees a picture, so a new size has a new usual."""
        for source in self._sources:
            if source.picture.trouble == "blurred":
                self.board.end(source.name, "blurred", "The model now sees pictures at another size.", self._at)
                source.picture.trouble = None
            source.picture.sharpness = Usual()
            if not source.picture.trouble:
                source.picture.looks, source.picture.blocks = [], []

    def _judge_picture(self, source: Source, at: Occasion) -> None:
        if change := source.picture.judge(at.time, self._kinds, partial(self._are_others_dim, source)):
            (self.board.begin if change.begins else self.board.end)(source.name, change.kind, change.detail, at)

    def _are_others_dim(self, source: Source) -> bool:
        """Whether night has fallen: at least half of the other sources that send now are darker than usual too."""
        since = self._images - PICTURES * len(self._sources)
        others = [one.picture for one in self._sources if one is not source and one.latest > since]
        dim = [picture.is_dim() for picture in others if not picture.trouble]
        return bool(dim) and 2 * sum(dim) >= len(dim)

    def _occasion(self, image: Image) -> Occasion:
        return Occasion(self._at.tick, self._at.time if self._is_live else image.time, image.id)

    def _drop(self, source: Source) -> None:
        self.board.end_all(source.name, "The source is no longer watched, as there are too many.", self._at)

    def state_dict(self) -> dict[str, Any]:
        return {
            "board": self.board.state_dict(),
            "sources": self._sources.state_dict(),
            "strangers": self._strangers.state_dict(),
            "unfamiliar": self._unfamiliar.state_dict(),
            "images": self._images,
            "recent": self._recent,
            "recent_sources": self._recent_sources,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.board.load_state_dict(state["board"])
        self._sources.load_state_dict(state["sources"])
        self._strangers.load_state_dict(state["strangers"])
        self._unfamiliar.load_state_dict(state["unfamiliar"])
        self._images, self._recent, self._recent_sources = state["images"], state["recent"], state["recent_sources"]
