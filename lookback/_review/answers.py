"""Checks people's answers, and saves those that the learner will take."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lookback._review.class_names import checked_name, known_classes, same_class
from lookback._review.folder import Folder
from lookback._review.history import History, Said
from lookback._review.messages import NewAnswer
from lookback.core import times
from lookback.core.asking.desk import Given
from lookback.core.errors import BadRecordError
from lookback.learner.labels import Rejected, effect_of
from lookback.learner.storage.ledger import Entry

_saving = threading.Lock()
"""Held from the check of an answer until it is saved, so that two people cannot both take the last free class."""


def save_answers(folder: Folder, person: str, answers: Sequence[NewAnswer]) -> list[dict[str, Any]]:
    """For each answer: its `label` as it is now on the disk, with any `note` for the person, or why it is `refused`.

    An answer that comes again is not saved again, and gets the same result.
    """
    results: dict[str, dict[str, Any]] = {}
    with _saving, folder.desk() as desk:
        history, classes = History(folder, desk, (one.id for one in answers)), set(known_classes(folder, desk))
        for batch in _without_repeats(answers):
            given = []
            for one in batch:
                try:
                    known = history.by_key(one.id, one.key)
                    label = known.label if known else _label_of(one, folder, history, classes)
                except BadRecordError as error:
                    results[one.key] = {"refused": str(error).rstrip(".") + "."}
                    continue
                classes |= {label} if label else set()
                given.append((one, Given(one.key, one.id, label, history.standing(one.id).time)))
            for (one, _), saved in zip(given, desk.answer([new for _, new in given], person), strict=True):
                if saved.id != one.id:
                    results[one.key] = {"refused": "Its key is that of an answer for another image."}
                    continue
                history.add(saved)
                note = _note(one, saved.label, history.standing(one.id, before=saved.time), person)
                results[one.key] = {"label": saved.label, "note": note}
    return [{"key": one.key} | results[one.key] for one in answers]


def rejection(entry: Entry | None, time: int, label: str | None) -> str | None:
    """Why the learner rejects such a label, unless that is for the number of classes."""
    effect = effect_of(entry and replace(entry, earlier=None), time, label)
    return effect.detail if isinstance(effect, Rejected) else None


def describe(said: Said) -> str:
    whose = f"{said.answer.person}'s" if said.answer and said.answer.person else "the"
    return f"{whose} label “{said.label}”" if said.label else f"{whose} withdrawal"


def _without_repeats(answers: Sequence[NewAnswer]) -> list[list[NewAnswer]]:
    """Split the answers into runs that name no image twice, since an answer is checked against the one before."""
    batches: list[dict[str, NewAnswer]] = [{}]
    for one in answers:
        if one.id in batches[-1]:
            batches.append({})
        batches[-1][one.id] = one
    return [list(batch.values()) for batch in batches]


def _label_of(one: NewAnswer, folder: Folder, history: History, classes: set[str]) -> str | None:
    standing = history.standing(one.id)
    if one.undoes:
        if not (undone := history.by_key(one.id, one.undoes)):
            raise BadRecordError("nothing_to_undo", "The answer that was to be undone had not been saved.")
        if standing.label != undone.label:
            raise BadRecordError("superseded", f"It cannot be undone, as {describe(standing)} came later and stands.")
        label = history.standing(one.id, before=undone.time).label
    elif one.label is None:
        label = None
    else:
        name = folder.saved().classes.resolve(checked_name(one.label))
        label = same_class(name, classes) or name
    if detail := rejection(history.entries.get(one.id), max(times.now(), standing.time + 1), label):
        raise BadRecordError("rejected", detail)
    if label and label not in classes and len(classes) >= (limit := folder.settings()["model"]["max_classes"]):
        raise BadRecordError(
            "too_many_classes",
            f"“{label}” would be one more than the {limit} classes of model.max_classes. Merge two classes, or "
            "restart the run with a higher limit.",
        )
    return label


def _note(one: NewAnswer, label: str | None, before: Said, person: str) -> str | None:
    if one.undoes:
        return None
    notes = []
    if one.label and label != checked_name(one.label):
        notes.append(f"“{one.label}” was saved as “{label}”, which is that class's name.")
    if before.label not in (None, label) and not (before.answer and before.answer.person == person):
        notes.append(f"Your answer replaced {describe(before)}, because the later one stands.")
    return " ".join(notes) or None
