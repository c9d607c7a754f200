"""Follows each source's class mix without waiting for labels, and leans predictions toward it.

The mix is a running mean of the posteriors (Saerens et al., 2002), which fresh labels pull on. It is used only while
the model's plain answers differ from its usual ones by more than chance. So on one steady stream predictions stay
balanced, and a rare class is not held down for being rare. The mix itself cannot be that test: it feeds on leaned
posteriors, and under an unsure model it runs away to one class. A young model's answers drift as it learns, so at first
the labels must show a change too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.events import Image
from lookback.learner.labels import LabelChange

_RECENT = 48
"""About how many of a source's images its mix remembers."""
_USUAL = 50_000
"""About how many images, from any source, the usual answers remember."""
_FLOOR = 0.02
"""No class counts as rarer than this fraction of an even share."""
_LABEL_WEIGHT = 2
_CHANCE, _SURE = 3, 6
"""In standard deviations: the difference at which the mix begins to be used, and at which it is used in full."""
_LABELS_CHANGED = 8
"""The difference at which a young model's labels show a change."""
_YOUNG = 10_000
"""For how many images or labels the model counts as young."""
_MOST_SOURCES = 1024
_MOST_FRESH = 1024


class _Source(NamedTuple):
    posteriors: NDArray[np.float64]
    answers: NDArray[np.float64]
    """Both are decayed sums by class. The answers are those before any lean."""
    images: int

    def widened(self, classes: int) -> "_Source":
        return _Source(_widened(self.posteriors, classes), _widened(self.answers, classes), self.images)


_NEW_SOURCE = _Source(np.zeros(0), np.zeros(0), 0)


class ClassPrior:
    def __init__(self) -> None:
        self._usual = np.zeros(0)
        self._sources: dict[str, _Source] = {}
        """The least recently seen comes first."""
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
            sums, answers, count = self._sources.pop(source, _NEW_SOURCE).widened(classes)
            trust = min(max((_deviations(answers, usual) - _CHANCE) / (_SURE - _CHANCE), 0), 1)
            leaned = _normalized(scores[rows] + trust * np.log(sums / max(sums.sum(), 1) + _FLOOR / classes))
            if self._early_labels is None and trust:
                adjusted[rows] = leaned
            seen, plain = np.nansum(np.exp(leaned), axis=0), np.bincount(scores[rows].argmax(axis=1), minlength=classes)
            kept = np.exp(-len(rows) / _RECENT)
            self._sources[source] = _Source(sums * kept + seen, answers * kept + plain, count + len(rows))
            self._usual += plain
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
            self._sources[fresh[0]] = source = self._sources[fresh[0]].widened(class_index + 1)
            for sums in (source.posteriors, source.answers):
                sums[class_index] += _LABEL_WEIGHT * np.exp(min(fresh[1] - source.images, 0) / _RECENT)

    def state_dict(self) -> dict[str, Any]:
        width = max((len(source.answers) for source in self._sources.values()), default=0)
        sources = [source.widened(width) for source in self._sources.values()]
        return {
            "usual": self._usual,
            "sums": np.array([source.posteriors for source in sources]),
            "answers": np.array([source.answers for source in sources]),
            "sources": [(name, source.images) for name, source in self._sources.items()],
            "fresh": list(self._fresh.items()),
            "early_labels": self._early_labels,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._usual, self._fresh, self._early_labels = state["usual"], dict(state["fresh"]), state["early_labels"]
        stored = zip(state["sources"], state["sums"], state["answers"], strict=True)
        self._sources = {name: _Source(sums, answers.copy(), count) for (name, count), sums, answers in stored}


def _has_changed(labels: list[int]) -> bool:
    usual = np.bincount(labels, minlength=1).astype(float)
    return _deviations(np.bincount(labels[-_RECENT:], minlength=len(usual)).astype(float), usual) > _LABELS_CHANGED


def _deviations(counts: NDArray[np.float64], usual: NDArray[np.float64]) -> float:
    """By Pearson's statistic. One added to each expected count keeps a rare class from tripping it."""
    expected = usual / max(usual.sum(), 1) * counts.sum()
    statistic = ((counts - expected) ** 2 / (expected + 1)).sum()
    by_chance = (expected / (expected + 1)).sum()
    return float((statistic - by_chance) / np.sqrt(2 * by_chance + 1))


def _normalized(scores: NDArray[np.floating]) -> NDArray[np.floating]:
    normalized: NDArray[np.floating] = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return normalized


def _widened(values: NDArray[np.float64], length: int) -> NDArray[np.float64]:
    return np.pad(values, (0, length - len(values))) if len(values) < length else values


def _keep_last(entries: dict[str, Any], count: int) -> None:
    if len(entries) > count:
        for key in list(entries)[:-count]:
            del entries[key]
