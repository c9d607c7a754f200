"""What an update takes from the archive, beside the examples that the strategy chose.

In order: it takes back what was learned under a label that no longer stands, fills the batch with labels that were
never learned, and adds learned examples to replay. With nothing else to do, it rehearses.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lookback.core.settings.schema import Settings
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import read_inputs
from lookback.learner.archive.records import Record
from lookback.learner.archive.shelves import State
from lookback.learner.model.model import Model
from lookback.learner.training.pool import Example

logger = logging.getLogger(__name__)

_REPAIR = 4
"""A network cannot unlearn a wrong label, so it rehearses for each as it does for this many new ones."""


class Step(NamedTuple):
    """What one update did."""

    chosen: Sequence[Example]
    replayed: int = 0
    retracted: int = 0
    loss: float | None = None
    is_refused: bool = False


class Curriculum:
    def __init__(self, settings: Settings, model: Model, archive: Archive) -> None:
        self._settings, self._model, self._archive = settings, model, archive
        self._rng = np.random.default_rng([settings.seed, *b"curriculum"])
        self.credit = 0
        """How many more examples a network may draw. Each label that is learned or taken back adds some."""

    def has_work(self) -> bool:
        counts = self._archive.shelves.counts
        return bool(counts[State.DUE] or counts[State.STALE]) or (self._may_rehearse() and counts[State.LEARNED] > 0)

    def examples(self, records: Sequence[Record]) -> list[Example]:
        """The records as examples, each under its standing label. One with no usable image is set aside."""
        inputs = read_inputs(self._archive, self._model.encoder, [record.slot for record in records])
        for record in self._archive.records({record.slot for record in records} - inputs.keys()).values():
            logger.warning("The archive has no image of %r that this model can read, so it is not learned", record.id)
            self._archive.set_aside(record)
        return [
            Example(r.id, inputs[r.slot], self._place(r.label), r.age_from, r.loss or 0.0, math.nan, r.slot)
            for r in records
            if r.slot in inputs and r.label is not None
        ]

    def update(self, chosen: Sequence[Example], may_fill: bool) -> Step:
        """Make one update. With `may_fill`, labels that wait in the archive take the batch's free places."""
        archive, model, batch = self._archive, self._model, self._settings.batch
        slots = [example.slot for example in chosen]
        version = model.version + 1
        retracted = self._retract([*archive.shelves.sample(State.STALE, batch, self._rng), *slots], version)
        if may_fill and len(chosen) < batch and archive.shelves.counts[State.DUE] > len(chosen):
            waiting = [slot for slot in archive.shelves.sample(State.DUE, batch, self._rng) if slot not in slots]
            chosen = [*chosen, *self.examples(_in_order(archive.records(waiting[: batch - len(chosen)])))]

        records = archive.records(example.slot for example in chosen)
        new = {slot: record for slot, record in records.items() if record.learned != record.label}
        if model.classifier.is_exact:  # A strategy may choose an example again, and sums must hold it only once.
            chosen = [example for example in chosen if example.slot in new or example.slot is None]
        self._earn(len(new) + _REPAIR * retracted)
        lesson = [(example.input, example.class_index) for example in chosen] + self._replay(len(chosen))
        loss = model.update(*zip(*lesson, strict=True)) if lesson else None
        is_refused = bool(lesson) and loss is None
        for record in new.values():
            if is_refused:  # Otherwise the same examples would be tried for ever.
                archive.set_aside(record)
            else:
                archive.note_learned(record, record.label, version)
        if retracted:
            model.version = version
        return Step(chosen, len(lesson) - len(chosen), retracted, loss, is_refused)

    def _retract(self, slots: Sequence[int | None], version: int) -> int:
        records = _in_order(self._archive.records(slots))
        stale = [record for record in records if record.learned not in (None, record.label)]
        unlearn(self._archive, self._model, [(record.slot, record.learned) for record in stale])
        for record in stale:
            self._archive.note_learned(record, None, version)
        return len(stale)

    def _earn(self, labels: int) -> None:
        if self._replays():
            self.credit += labels * self._settings.archive.passes

    def _replay(self, chosen: int) -> list[tuple[bytes, int]]:
        """As many as were chosen, and more to fill two batches as far as the credit goes."""
        if not self._replays() or not (chosen or self._may_rehearse()):
            return []
        count = max(chosen, min(2 * self._settings.batch - chosen, self.credit))
        drawn = self._archive.shelves.draw_learned(count, self._rng, self._settings.reservoir.balanced)
        self.credit = max(self.credit - len(drawn), 0)
        inputs = read_inputs(self._archive, self._model.encoder, [slot for slot, _ in drawn])
        return [(inputs[slot], self._place(name)) for slot, name in drawn if slot in inputs]

    def _replays(self) -> bool:
        return self._model.encoder.is_built and self._model.classifier.replays and self._settings.reservoir.size > 0

    def _may_rehearse(self) -> bool:
        return self.credit >= 2 * self._settings.batch and self._replays()

    def _place(self, name: str) -> int:
        return self._model.place(name, self._archive.shelves.is_taught)

    def state_dict(self) -> dict[str, Any]:
        return {"credit": self.credit, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.credit, self._rng.bit_generator.state = state["credit"], state["rng"]


def unlearn(archive: Archive, model: Model, lessons: Sequence[tuple[int, str | None]]) -> None:
    """Take these slots out of a model that is made of sums, each from the class as which it was learned."""
    if not model.classifier.is_exact:
        return
    taught = [(slot, name) for slot, name in lessons if name is not None]
    for start in range(0, len(taught), step := model.encoder.images_at_once):
        some = taught[start : start + step]
        inputs = read_inputs(archive, model.encoder, [slot for slot, _ in some], keep=False)
        some = [(slot, name) for slot, name in some if slot in inputs]
        model.retract([inputs[slot] for slot, _ in some], [name for _, name in some])


def _in_order(records: dict[int, Record]) -> list[Record]:
    """The order in which records are read depends on when the last checkpoint was."""
    return [records[slot] for slot in sorted(records)]
