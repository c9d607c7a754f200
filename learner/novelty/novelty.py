"""Gives each image its novelty and its most similar labeled images, and keeps what they are measured against current.

Labels change the references at once. Images are measured against a *survey* of those, which takes time to make, and
so is renewed only after enough other work. The survey is saved, so that a resumed run gives the same values.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from lookback.core.errors import BadRecordError
from lookback.core.events import Similar, digest
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import read_inputs
from lookback.learner.archive.records import UNDONE
from lookback.learner.archive.shelves import STANDING
from lookback.learner.labels import LabelChange
from lookback.learner.model.classes import NO_PLACE
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import HIGH, Measured
from lookback.learner.novelty.references import Reference, References
from lookback.learner.novelty.survey import Survey, make_survey

LEAST_LABELS, ENOUGH_REFERENCES = 32, 150
"""With fewer than the second number, much that is usual is still unlike all the references."""
_MOST_REFERENCES, _MOST_BYTES = 2048, 64 << 20
_FEW_REFERENCES, _REFERENCES_A_CLASS = 512, 16
"""A model that is fast, or whose features change as it learns, has only this many, unless it has many classes."""
_EXCESSES, _UNKNOWN_LOSS = 256, 20
"""A label with a higher loss is of a class that the model did not have."""
_WORK_AN_UPDATE = 64
"""Work is counted in images predicted. A label counts as one too."""
_WORK_A_REFERENCE, _WORK_A_FROZEN_REFERENCE = 24, 0.25
"""The work between two surveys. Beside a pretrained backbone's work on an image, a survey costs little."""


@dataclass
class _Progress:
    work: int = 0
    """All work since the first label."""
    surveyed_work: int = 0
    surveyed_version: int = 0
    has_changed: bool = False
    """Whether the references have changed since the survey."""
    recipe: str = ""
    """That of the encoder which made the references' inputs."""
    drift: tuple[float, int] = (1, 1)
    """As in the last survey, for the one that follows an erasure or a rename."""
    excesses: list[float] = field(default_factory=list)
    """The latest of these that images had on arrival, whose labels then showed them to be of a known class."""


class Novelty:
    def __init__(self, model: Model) -> None:
        self._model, self._references, self._progress = model, References(), _Progress()
        self.survey: Survey | None = None
        """None while too little is labeled."""

    def begin(self, images: int) -> None:
        """Call this before each tick's images are measured, so that they all have one survey."""
        self._progress.work += images if len(self._references) else 0
        if not self.survey or self._is_due():
            self.renew()

    def measure(self, features: Tensor) -> Measured | None:
        """`features` are what `Model.perceive` gave."""
        return self.survey.familiar.measure(features, self.survey.allowance) if self.survey else None

    def similar(self, measured: Measured | None) -> Callable[[int], list[Similar]]:
        """For the images that were last measured, a function from an image's index to its nearest labeled images."""
        return self.survey.similar(measured) if self.survey and measured else lambda at: []

    def renew(self) -> None:
        """Survey the references now, if they or their features have changed."""
        model, progress = self._model, self._progress
        if len(self._references) < LEAST_LABELS:
            self.survey = None
        elif not self.survey or progress.has_changed or (model.version != progress.surveyed_version and self._drifts):
            before, self.survey = self.survey, make_survey(self._references, model, self.survey)
            if self._drifts and not before:
                self.survey.drift, self.survey.drift_updates = progress.drift
            progress.drift = self.survey.drift, self.survey.drift_updates
            if self._drifts and len(progress.excesses) >= LEAST_LABELS:
                self.survey.allowance = max(float(np.quantile(progress.excesses, HIGH)), 0)
            progress.work += self._work_of_updates()
            progress.surveyed_work, progress.surveyed_version = progress.work, model.version
            progress.has_changed = False

    def rest(self) -> None:
        """Use a lull for a survey, unless that would pass the references through a large network."""
        if self._model.settings.is_small or not self._drifts:
            self.renew()

    def take(self, changes: Sequence[LabelChange], archive: Archive) -> None:
        """Follow corrections and withdrawals, and sample the newly labeled images."""
        if not changes:
            return
        references, classes, capacity = self._references, self._model.classes, self._capacity()
        self._progress.work += len(changes)
        known = [one.excess for one in changes if one.excess is not None and one.loss < _UNKNOWN_LOSS]
        self._progress.excesses = (self._progress.excesses + known)[-_EXCESSES:]
        for change in changes:
            id_, label, hashed = change.pair.id, change.pair.label, change.digest or 0
            if change.revision and self._relabel(id_, label):
                continue
            if not label or change.class_index == NO_PLACE:  # During a pause, a new class must stay unfamiliar.
                continue
            if references.wants(label, change.source, hashed, classes.size(label), capacity) and (
                input_ := self._input(change, archive)
            ):
                references.make_room(capacity, hashed)
                self._add(Reference(id_, label, change.source, change.image_time, change.slot, input_))

    def references(self) -> list[Reference]:
        return list(self._references)

    def ids(self) -> list[str]:
        return [reference.id for reference in self._references]

    def rename(self, old: str, new: str) -> None:
        for reference in self._references:
            if reference.label == old:
                self._references.add(reference._replace(label=new))
        self.survey = None

    def forget(self, ids: Collection[str]) -> None:
        for id_ in ids:
            self._references.remove(id_)
        self.survey = None

    def follow(self, archive: Archive) -> None:
        """Bring the references in line with the archive and the model, after either has changed as a whole."""
        encoder, self.survey = self._model.encoder, None
        if not encoder.is_built:
            return
        if self._progress.recipe != encoder.recipe:
            self._references, self._progress.excesses = References(), []
        records = archive.records(reference.slot for reference in self._references)
        for record in records.values():
            if record.hold == UNDONE:
                self._references.remove(record.id)
        by_class = archive.shelves.by_class(*STANDING)
        held = Counter(reference.label for reference in self._references)
        room, wanted = self._capacity(), list[int]()
        for left, name in zip(
            range(len(by_class), 0, -1), sorted(by_class, key=lambda n: len(by_class[n])), strict=True
        ):
            others = [slot for slot in by_class[name].tolist() if slot not in records]
            count = min(max(room // left - held[name], 0), len(others))
            wanted += [others[place * len(others) // count] for place in range(count)]
            room -= held[name] + count
        inputs = read_inputs(archive, encoder, wanted, keep=False)
        for slot, record in sorted(archive.records(inputs).items()):
            self._add(Reference(record.id, str(record.label), record.source, record.age_from, slot, inputs[slot]))

    def inherit(self, state: dict[str, Any], run: str) -> None:
        """Start from another run's references. Their ids get that run's name, since this run may use the same ones."""
        self.load_state_dict(state)
        theirs, self._references = self._references, References()
        for reference in theirs:
            self._references.add(reference._replace(id=f"{run}:{reference.id}", slot=None))
        self.survey, self._progress.surveyed_version = None, 0

    def state_dict(self) -> dict[str, Any]:
        survey = self.survey and self.survey.state_dict()
        return {"references": self._references.state_dict(), "survey": survey, "progress": vars(self._progress).copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._references.load_state_dict(state["references"])
        self.survey, self._progress = state["survey"] and Survey(**state["survey"]), _Progress(**state["progress"])

    @property
    def _drifts(self) -> bool:
        return not self._model.settings.has_fixed_features

    def _is_due(self) -> bool:
        """Surveys come often at first, while the references and the model change most."""
        progress = self._progress
        since = progress.work - progress.surveyed_work + self._work_of_updates()
        rate = _WORK_A_FROZEN_REFERENCE if self._model.settings.is_frozen else _WORK_A_REFERENCE
        return since >= min(progress.surveyed_work / 2, rate * len(self._references))

    def _work_of_updates(self) -> int:
        updates = max(self._model.version - self._progress.surveyed_version, 0)
        return 0 if self._model.settings.is_frozen else updates * _WORK_AN_UPDATE

    def _capacity(self) -> int:
        model = self._model
        wanted = max(_FEW_REFERENCES, _REFERENCES_A_CLASS * len(model.classes))
        if model.settings.is_frozen:
            wanted = _MOST_REFERENCES
        return max(min(wanted, _MOST_REFERENCES, _MOST_BYTES // model.encoder.input_bytes), ENOUGH_REFERENCES)

    def _input(self, change: LabelChange, archive: Archive) -> bytes | None:
        """Only an image's first class comes with its file."""
        encoder = self._model.encoder
        if not change.file and change.slot is not None:
            return read_inputs(archive, encoder, [change.slot], keep=False).get(change.slot)
        with contextlib.suppress(BadRecordError):  # The trainer reports that.
            if (hashed := digest(file := bytes(change.file))) == change.digest:
                return encoder.encode_file(file, hashed)
        return None

    def _add(self, reference: Reference) -> None:
        if not len(self._references):
            self._progress.recipe = self._model.encoder.recipe
        self._references.add(reference)
        self._progress.has_changed = True

    def _relabel(self, id_: str, label: str | None) -> bool:
        """Returns whether the image is a reference."""
        if self.survey and id_ in self.survey.ids:
            self.survey.labels[self.survey.ids.index(id_)] = label
        if not (reference := self._references.remove(id_)):
            return False
        if label is not None:
            self._references.add(reference._replace(label=label))
        self._progress.has_changed = True
        return True
