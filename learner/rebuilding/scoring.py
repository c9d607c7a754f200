"""Scores a model on archived images that it has not learned from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lookback.core.accuracy import is_correct
from lookback.core.settings.schema import Settings
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.inputs import read_inputs
from lookback.learner.archive.records import Record
from lookback.learner.archive.shelves import STANDING
from lookback.learner.model.model import Model
from lookback.learner.prediction.decision import decide
from lookback.learner.storage.ledger import Ledger
from lookback.learner.training.curriculum import unlearn

MOST_SCORED = 2000
_FOLDS = 5
_IMAGES_AT_ONCE = 256

Answers = dict[int, str | None]
"""For each slot, the class that was answered."""


def answer(model: Model, archive: Archive, slots: Sequence[int], settings: Settings) -> Answers:
    answers: Answers = {}
    classes, decision = model.classes.answers, model.classes.under_new_names(settings.decision)
    if not any(classes):
        return dict.fromkeys(slots)
    for start in range(0, len(slots), _IMAGES_AT_ONCE):
        if inputs := read_inputs(archive, model.encoder, slots[start : start + _IMAGES_AT_ONCE], keep=False):
            best = decide(model.log_probabilities(list(inputs.values())), classes, decision)
            answers |= {slot: classes[index] for slot, index in zip(inputs, best.tolist(), strict=True)}
    return answers


def answer_unseen(model: Model, archive: Archive, records: Sequence[Record], settings: Settings) -> Answers:
    """What a model that is made of sums would answer, had it never learned these images."""
    trial = model.restored(model.state_dict())
    unlearn(archive, trial, [(record.slot, record.learned) for record in records])
    trial.settle()
    return answer(trial, archive, [record.slot for record in records], settings)


def answered_on_arrival(ledger: Ledger, records: Sequence[Record]) -> Answers:
    """Those images that got an answer when they came, which was before their labels."""
    entries = ledger.find([record.id for record in records])
    return {r.slot: entries[r.id].answer for r in records if r.id in entries and entries[r.id].answer is not None}


def assess(model: Model, archive: Archive, ledger: Ledger, settings: Settings) -> dict[str, Any] | None:
    """How good a finished run's model is, by its own labels. None if it has too few."""
    by_class = archive.shelves.by_class(*STANDING)
    if len(by_class) < 2 or not model.version:
        return None
    answers: Answers = {}
    slots = np.concatenate(list(by_class.values()))
    if model.classifier.is_exact:
        # The slots are in order of class, so each fold has an equal share of each class.
        chosen = np.random.default_rng(settings.seed).choice(len(slots), min(len(slots), MOST_SCORED), replace=False)
        order, method = slots[np.sort(chosen)].tolist(), "cross-validation"
        records = archive.records(order)
        for fold in range(min(_FOLDS, len(order))):
            answers |= answer_unseen(model, archive, [records[slot] for slot in order[fold::_FOLDS]], settings)
    else:
        newest = np.sort(slots)[-max(min(len(slots) // _FOLDS, MOST_SCORED // 2), 1) :]
        records, method = archive.records(newest.tolist()), "latest predictions"
        answers = answered_on_arrival(ledger, list(records.values()))
    correct = sum(is_correct(given, records[slot].label) for slot, given in answers.items())
    return {"images": len(answers), "correct": correct, "method": method} if answers else None
