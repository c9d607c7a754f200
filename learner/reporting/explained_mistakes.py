"""Keeps why the last mistakes got their answers, for the dashboard. That needs their labels to come soon enough."""

from collections.abc import Callable, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

from lookback.core.events import Similar
from lookback.learner.labels import LabelChange
from lookback.learner.prediction.predictions import Predictions

_LEAST_REMEMBERED, _MOST_KEPT = 1000, 200


class _Answers(NamedTuple):
    """One tick's `Predictions`, without their images."""

    confidences: Sequence[float | None]
    novelties: Sequence[float | None]
    similar: Callable[[int], list[Similar]]


_Places = dict[str, tuple[_Answers, int]]


class ExplainedMistakes:
    def __init__(self) -> None:
        self.cards: list[dict[str, Any]] = []
        """The newest first."""
        self._newer: _Places = {}
        self._older: _Places = {}
        """The last images predicted. When the newer ones are enough, they replace the older ones."""
        self._waiting: _Places = {}

    def on_predictions(self, made: Predictions) -> None:
        if len(self._newer) >= _LEAST_REMEMBERED:
            self._older, self._newer = self._newer, {}
        places = zip(repeat(_Answers(made.confidences, made.novelties, made.similar)), count())
        self._newer.update(zip([image.id for image in made.images], places, strict=False))

    def on_mistake(self, change: LabelChange) -> None:
        if place := self._newer.get(id_ := change.pair.id) or self._older.get(id_):
            self._waiting[id_] = place
            if len(self._waiting) > _MOST_KEPT:
                del self._waiting[next(iter(self._waiting))]

    def make_cards(self) -> None:
        new = [
            {"id": id_, "confidence": answers.confidences[at], "novelty": answers.novelties[at]}
            | {"similar": [one._asdict() for one in answers.similar(at)]}
            for id_, (answers, at) in reversed(self._waiting.items())
        ]
        self.cards = [*new, *(card for card in self.cards if card["id"] not in self._waiting)][:_MOST_KEPT]
        self._waiting = {}

    def drop_predictions(self) -> None:
        """After a rename or an erasure, they would give old names or erased images."""
        self._newer, self._older = {}, {}
