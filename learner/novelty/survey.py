"""The references as the model saw them at one moment. New images are measured against this."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lookback.core.events import Similar
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import Familiar, Measured, folds_of
from lookback.learner.novelty.references import Reference

_DRIFT_QUANTILE, _DRIFT_FELT = 0.8, 0.55
"""Neighbours move together, so an image's distance from them grows by only this share of how far they have moved."""


@dataclass
class Survey:
    ids: list[str]
    labels: list[str | None]
    """None for a label that has been withdrawn since."""
    features: NDArray[np.float16]
    classes: NDArray[np.int64]
    folds: NDArray[np.int64]
    weights: NDArray[np.float32]
    version: int
    """That of the model."""
    drift: float = 1
    drift_updates: int = 1
    """How far the features had moved since the survey before, in cosine distance, and over how many updates."""
    allowance: float = 0
    """How much stranger than the references familiar images have seemed, as a network has learned the references."""

    @cached_property
    def familiar(self) -> Familiar:
        arrays = self.features.astype(np.float32), self.classes, self.folds, self.weights
        return Familiar(*map(torch.from_numpy, arrays))

    @cached_property
    def class_sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.classes)

    def staleness(self, version: int) -> float:
        """About how much further from every image the references seem than they are, since the model has moved on."""
        share = max(version - self.version, 0) / self.drift_updates
        return _DRIFT_FELT * self.drift * max(share, math.sqrt(share))

    def similar(self, measured: Measured) -> Callable[[int], list[Similar]]:
        """A function from an image's index to its nearest labeled images. It may be kept, as it holds no features."""
        neighbours, cosines = measured.neighbours, measured.similarities
        named = {place: (self.ids[place], self.labels[place]) for place in set(neighbours.ravel().tolist())}

        def similar(at: int) -> list[Similar]:
            nearest = zip(map(named.__getitem__, neighbours[at].tolist()), cosines[at].tolist(), strict=True)
            return [Similar(id_, label, round(cosine, 3)) for (id_, label), cosine in nearest if label is not None]

        return similar

    def state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def make_survey(references: Iterable[Reference], model: Model, before: Survey | None) -> Survey:
    ordered = sorted(references, key=lambda one: (one.label, one.source or "", one.time, one.id))
    sizes = Counter(reference.label for reference in ordered)
    numbers = {label: number for number, label in enumerate(sizes)}
    weights = {label: max(model.classes.size(label) / size, 1) for label, size in sizes.items()}
    survey = Survey(
        [reference.id for reference in ordered],
        [reference.label for reference in ordered],
        model.features([reference.input for reference in ordered]).numpy().astype(np.float16),
        np.array([numbers[reference.label] for reference in ordered], np.int64),
        np.array(folds_of([(reference.label, reference.source) for reference in ordered]), np.int64),
        np.array([weights[reference.label] for reference in ordered], np.float32),
        model.version,
    )
    if model.settings.has_fixed_features:
        survey.drift = 0
    elif before:
        survey.drift, survey.drift_updates = _drift(before, survey)
    return survey


def _drift(before: Survey, after: Survey) -> tuple[float, int]:
    places = {id_: place for place, id_ in enumerate(before.ids)}
    pairs = [(places[id_], place) for place, id_ in enumerate(after.ids) if id_ in places]
    if not pairs or after.version <= before.version:
        return before.drift, before.drift_updates
    old, new = (
        before.familiar.directions(torch.from_numpy(survey.features[list(rows)]).float())
        for survey, rows in zip((before, after), zip(*pairs, strict=True), strict=True)
    )
    return float((1 - (old * new).sum(dim=1)).quantile(_DRIFT_QUANTILE).clamp(min=0)), after.version - before.version
