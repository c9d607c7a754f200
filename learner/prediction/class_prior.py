"""Follows each source's class mix without waiting for labels, and leans predictions toward it.

The mix is a running mean of the model's own posteriors (Saerens et al., 2002), which fresh labels pull on. It is
used only while it differs from the stream's usual mix by more than chance. So on one steady stream predictions
stay balanced, and a rare class is not held down for being rare. A young model's answers drift as it learns, so at
first the labels must show a change too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.events import Image
from lookback.learner.labels import LabelChange

_RECENT = 48
"""About how many of a source's images its mix remembers."""
_USUAL = 50_000
"""About how many images, from any source, the usual mix remembers."""
_FLOOR = 0.02
"""No class counts as rarer than this fraction of an even share."""
_LABEL_WEIGHT = 2
_CHANCE, _SURE = 8, 16
"""In standard deviations: the difference at which the mix begins to be used, and at which it is used in full."""
_YOUNG = 10_000
"""For how many images or labels the model counts as young."""
_MOST_SOURCES = 1024
_MOST_FRESH = 1024


class ClassPrior:
    def __init__(self) -> None:
        self._usual = np.zeros(0)
        self._sources: dict[str, tuple[NDArray[np.float64], int]] = {}
        """Each source's decayed sum of posteriors and its count of images. The least recently seen comes first."""
        self._fresh: dict[str, tuple[str, int]] = {}
        """The newest images' sources, and those sources' counts then."""
        self._early_labels: list[int] | None = []
        """The classes of the first labels. None once the model is no longer young, or once they have shown a change."""

    def adjust(self, scores: NDArray[np.float32], images: Sequence[Image]) -> NDArray[np.float32]:
        """Lean one tick's log probabilities by what earlier ticks showed, and only then take them in."""
        classes = scores.shape[1]
        rows_of: dict[str, list[int]] = {}
        for row, image in enumerate(images):
            rows_of.setdefault(image.source or "", []).append(row)
        adjusted, usual = scores.copy(), _widened(self._usual, classes)
        self._usual = usual * np.exp(-len(images) / _USUAL)
        if (early := self._early_labels) is not None and (max(usual.sum(), len(early)) > _YOUNG or _has_changed(early)):
            self._early_labels = None
        for source, rows in rows_of.items():
            sums, count = self._sources.pop(source, (np.zeros(0), 0))
            sums = _widened(sums, classes)
            lean = np.log(sums / max(sums.sum(), 1) + _FLOOR / classes)
            if self._early_labels is None and (trust := _trust(sums, usual)):
                adjusted[rows] = _normalized(scores[rows] + trust * lean)
            seen = np.nansum(np.exp(_normalized(scores[rows] + lean)), axis=0)
            self._sources[source] = sums * np.exp(-len(rows) / _RECENT) + seen, count + len(rows)
            self._usual += seen
            self._fresh.update((images[row].id, (source, count + len(rows))) for row in rows)
        _keep_last(self._sources, _MOST_SOURCES)
        _keep_last(self._fresh, _MOST_FRESH)
        return adjusted

    def observe(self, changes: Sequence[LabelChange]) -> None:
        for change in changes:
            if change.class_index is not None:
                self.label(change.pair.id, change.class_index)

    def label(self, id_: str, class_index: int) -> None:
        """A label counts only as far as its image is still recent."""
        if self._early_labels is not None and len(self._early_labels) <= _YOUNG:
            self._early_labels.append(class_index)
        if (fresh := self._fresh.pop(id_, None)) and fresh[0] in self._sources:
            sums, count = self._sources[fresh[0]]
            sums = _widened(sums, class_index + 1)
            sums[class_index] += _LABEL_WEIGHT * np.exp(min(fresh[1] - count, 0) / _RECENT)
            self._sources[fresh[0]] = sums, count

    def state_dict(self) -> dict[str, Any]:
        width = max((len(sums) for sums, _ in self._sources.values()), default=0)
        return {
            "usual": self._usual,
            "sums": np.array([_widened(sums, width) for sums, _ in self._sources.values()]),
            "sources": [(source, count) for source, (_, count) in self._sources.items()],
            "fresh": list(self._fresh.items()),
            "early_labels": self._early_labels,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._usual, self._fresh, self._early_labels = state["usual"], dict(state["fresh"]), state["early_labels"]
        pairs = zip(state["sources"], state["sums"], strict=True)
        self._sources = {source: (sums, count) for (source, count), sums in pairs}


def _has_changed(labels: list[int]) -> bool:
    usual = np.bincount(labels, minlength=1).astype(float)
    return _trust(np.bincount(labels[-_RECENT:], minlength=len(usual)).astype(float), usual) > 0


def _trust(sums: NDArray[np.float64], usual: NDArray[np.float64]) -> float:
    """From 0 to 1, by Pearson's statistic. One added to each expected count keeps a rare class from tripping it."""
    expected = usual / max(usual.sum(), 1) * sums.sum()
    statistic = ((sums - expected) ** 2 / (expected + 1)).sum()
    by_chance = (expected / (expected + 1)).sum()
    deviations = (statistic - by_chance) / np.sqrt(2 * by_chance + 1)
    return min(max(float(deviations - _CHANCE) / (_SURE - _CHANCE), 0), 1)


def _normalized(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    normalized: NDArray[np.floating] = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return normalized


def _widened(values: NDArray[np.float64], length: int) -> NDArray[np.float64]:
    return np.pad(values, (0, length - len(values))) if len(values) < length else values


def _keep_last(entries: dict[str, Any], count: int) -> None:
    if len(entries) > count:
        for key in list(entries)[:-count]:
            del entries[key]
