"""Finds the labels that their neighbours contradict.

A kernel ridge regression on the labeled images predicts each of them from all the others. That takes time that grows
with the cube of their number, so a large archive is looked through in batches.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from lookback.core.asking.listing import Offer
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import read_inputs
from lookback.learner.archive.records import Record
from lookback.learner.archive.shelves import STANDING
from lookback.learner.asking.choosers import likeness
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import NEIGHBOURS, nearest
from lookback.learner.storage.ledger import Entry, Ledger

_BATCH, _MOST_BYTES, _MOST_SUSPECTS = 3000, 256 << 20, 2000
_LEAST_LABELS, _LEAST_OF_A_CLASS = 30, 4
"""A class with fewer labels has too few others to speak for it."""
_RIDGE, _LEAST_MARGIN = 0.5, 0.2
"""An image that is merely hard, as the queue's own often are, loses by less than this margin."""


class Suspect(NamedTuple):
    margin: float
    """How far the regression puts the standing label behind another class, as a negative number."""
    offer: Offer


class Suspects:
    def __init__(self, model: Model, archive: Archive, ledger: Ledger) -> None:
        self._model, self._archive, self._ledger = model, archive, ledger
        self._found: dict[str, Suspect] = {}
        self._turn = 0
        self.batches_left = 1
        """How many more calls of `look` it takes until every label has been looked at since the last change."""

    def offers(self) -> list[Offer]:
        entries = self._ledger.find(self._found)
        return [suspect.offer for id_, suspect in self._found.items() if not _is_confirmed(entries.get(id_))]

    def labels_changed(self, ids: Iterator[str] | None = None) -> None:
        """Without `ids`, any label may have changed."""
        for id_ in list(self._found) if ids is None else ids:
            self._found.pop(id_, None)
        self.batches_left = self._batches()

    def look(self) -> None:
        by_class, batches = self._archive.shelves.by_class(*STANDING), self._batches()
        self._turn, self.batches_left = self._turn + 1, max(self.batches_left - 1, 0)
        slots = [slot for own in by_class.values() for slot in own[self._turn % batches :: batches].tolist()]
        if len(slots) < _LEAST_LABELS or len(by_class) < 2:
            return
        inputs = read_inputs(self._archive, self._model.encoder, slots, keep=False)
        records = list(self._archive.records(inputs).values())
        for record in records:
            self._found.pop(record.id, None)
        if len(records) >= _LEAST_LABELS:
            found = _judge(records, self._model.features([inputs[record.slot] for record in records]))
            self._found |= {suspect.offer.id: suspect for suspect in found}
        self._found = dict(sorted(self._found.items(), key=lambda item: item[1].margin)[:_MOST_SUSPECTS])

    def _batches(self) -> int:
        encoder = self._model.encoder
        size = min(_BATCH, _MOST_BYTES // encoder.input_bytes) if encoder.is_built else _BATCH
        return max(-(-len(self._archive) // size), 1)


def _judge(records: list[Record], features: Tensor) -> Iterator[Suspect]:
    names, classes = np.unique([str(record.label) for record in records], return_inverse=True)
    rows = normalize(features - features.mean(dim=0))
    cosines, targets = rows @ rows.T, one_hot(torch.from_numpy(classes)).float()
    kernel = torch.from_numpy(likeness(cosines.numpy()))
    kernel.diagonal().add_(_RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    scores = (targets - inverse @ targets / inverse.diagonal()[:, None]).numpy()
    own = np.arange(len(records)), classes
    margins, scores[own] = scores[own], -np.inf
    margins -= scores.max(axis=1)
    doubted = np.flatnonzero((margins < -_LEAST_MARGIN) & (np.bincount(classes)[classes] >= _LEAST_OF_A_CLASS))
    places, highest = nearest(cosines.fill_diagonal_(-torch.inf).numpy()[doubted], NEIGHBOURS)
    for at, near, values in zip(doubted.tolist(), places.tolist(), highest.tolist(), strict=True):
        record, other = records[at], str(names[scores[at].argmax()])
        similar: Any = [(records[one].id, records[one].label, round(v, 3)) for one, v in zip(near, values, strict=True)]
        offer = Offer(record.id, "suspect", record.time, record.source, other, None, similar, record.label)
        yield Suspect(float(margins[at]), offer)


def _is_confirmed(entry: Entry | None) -> bool:
    """Whether the standing label has been given twice in a row."""
    if not (entry and entry.earlier):
        return False
    return bool(max(orjson.loads(entry.earlier), key=lambda seen: seen[0])[1] == entry.label)
