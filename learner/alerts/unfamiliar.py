"""Raises the alert `unfamiliar` when strangers add up: for their source if they have one, and else for the run."""

from collections import defaultdict
from typing import Any

from lookback.learner.alerts.board import Board, Occasion
from lookback.learner.alerts.sources import Source, Sources
from lookback.learner.alerts.strangers import WINDOW

_SUSPECT, _ENOUGH = 5, 7
"""The weights of strangers in a window at which the estimate is doubted, and at which an alert begins."""
_FEW, _CALM = 2.5, 150
"""It ends once the weight in this many of the latest images is no more than that."""
_ONE_SOURCE = 0.45
"""A source is named if, beyond an even share of the run's strangers, it has this much of the rest."""


class Unfamiliar:
    def __init__(self, board: Board, sources: Sources) -> None:
        self._board, self._sources = board, sources
        self._strangers: list[tuple[int, float, str | None]] = []
        """The run's recent strangers, each as its number in the run, its weight and its source."""

    def note(self, source: Source, own_number: int, run_number: int, weight: float, at: Occasion) -> None:
        """Count a stranger, which is the image of these numbers in its source and in the run."""
        source.strangers = [one for one in source.strangers if one[0] > own_number - WINDOW] + [(own_number, weight)]
        if source.name is not None and self._is_open(source.name):
            return
        self._strangers = [one for one in self._strangers if one[0] > run_number - WINDOW]
        self._strangers.append((run_number, weight, source.name))
        weights: defaultdict[str | None, float] = defaultdict(float)
        for _, earlier, name in self._strangers:
            weights[name] += earlier
        total, even = sum(weights.values()), 1 / len(self._sources)
        named = {name for name, own in weights.items() if own / total >= even + _ONE_SOURCE * (1 - even) - 1e-9} - {
            None
        }
        is_own_enough = source.name is not None and sum(one[1] for one in source.strangers) >= _ENOUGH
        if is_own_enough and (source.name in named or total < _ENOUGH):
            self._begin(source.name, len(source.strangers), own_number - source.strangers[0][0] + 1, at)
            self._strangers = [one for one in self._strangers if one[2] != source.name]
        elif total >= _ENOUGH and not named:
            self._begin(None, len(self._strangers), run_number - self._strangers[0][0] + 1, at)

    def end_calm_ones(self, run_images: int, at: Occasion) -> None:
        names = [name for name, kind in self._board.open if kind == "unfamiliar"]
        for name in names:
            source = None if name is None else self._sources.get(name)
            if any(one.picture.trouble for one in ([source] if source else self._sources)):
                continue  # Strangers are not counted meanwhile.
            strangers, images = (source.strangers, source.images) if source else (self._strangers, run_images)
            if sum(one[1] for one in strangers if one[0] > images - _CALM) <= _FEW:
                detail = f"The last {_CALM} images show no group of novel ones."
                if name is None and len(names) > 1:
                    detail = f"It goes on as the alert for {' and '.join(map(repr, filter(None, names)))}."
                self._board.end(name, "unfamiliar", detail, at)
                strangers.clear()
                for other in () if source else self._sources:  # The run's alert has stood for theirs.
                    other.strangers = other.strangers if self._is_open(other.name) else []

    def suspicion(self, run_images: int) -> str:
        """What has been seen, if that is most of what an alert needs. Otherwise empty."""
        weights = [weight for number, weight, _ in self._strangers if number > run_images - WINDOW]
        is_suspect = sum(weights) >= _SUSPECT
        return f"{len(weights)} recent images may show something that has never been labeled." if is_suspect else ""

    def _is_open(self, name: str | None) -> bool:
        return (name, "unfamiliar") in self._board.open

    def _begin(self, name: str | None, count: int, among: int, at: Occasion) -> None:
        detail = (
            f"{count} of the last {among} images, such as {at.id!r}, are more like each other than like any "
            "labeled image. They may show a new class, or a changed view. Label a few with a high novelty."
        )
        self._board.begin(name, "unfamiliar", detail, at)

    def state_dict(self) -> dict[str, Any]:
        return {"strangers": self._strangers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._strangers = state["strangers"]
