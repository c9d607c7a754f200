"""Trains another model from a run's archive, and compares it with the present one. It only reads the run."""

import contextlib
import math
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.accuracy import is_correct
from lookback.core.errors import LookbackError
from lookback.core.settings.model import ModelSettings
from lookback.core.settings.schema import Settings
from lookback.learner.archive.records import Record
from lookback.learner.archive.revisions import learned_at
from lookback.learner.archive.shelves import STANDING
from lookback.learner.control.fresh_model import freshen_model
from lookback.learner.model.model import Model
from lookback.learner.rebuilding.candidate import Candidate, DivergedError
from lookback.learner.rebuilding.scoring import (
    MOST_SCORED,
    Answers,
    answer,
    answer_unseen,
    answered_on_arrival,
)
from lookback.learner.storage.ledger import Ledger
from lookback.learner.storage.reading import open_archive
from lookback.learner.storage.states import read_state

_HELD_OUT = 0.2
_Z = 1.96

Method = Literal["retracted", "on arrival", "retrained"]
"""How the present model was kept from having learned the images that it is scored on."""


class Comparison(NamedTuple):
    present: str
    rebuilt: str
    labels: int
    """How many labels stand in the run."""
    examples: int
    """How many of those the new model could use."""
    method: Method
    lost_classes: list[str]
    """Classes that the present model came with, and of which the archive has no image."""
    images: int = 0
    """How many images both models were scored on."""
    present_accuracy: float | None = None
    rebuilt_accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    """The 95% interval of the difference, the rebuilt model's accuracy less the present one's."""


def rebuild(
    folder: Path,
    settings: Settings,
    wanted: ModelSettings,
    on_compared: Callable[[Comparison], None],
    out: Path | None,
) -> None:
    """With `out`, the new model then learns the images on which it was compared, and is saved there."""
    freshen_model(folder)
    with open_archive(folder) as source, contextlib.ExitStack() as stack:
        source.database.execute("BEGIN")  # The model and the archive's notes of what it learned must agree.
        state = read_state(source.database)["learner"]
        source.load()
        by_class = source.shelves.by_class(*STANDING)
        held = sorted(source.records(_newest_of_each(by_class)).values(), key=lambda record: record.slot)
        for record in held:  # The notes may be of a later model than the one that was saved.
            record.learned = learned_at(source, record, state["model"]["version"])
        on_arrival = answered_on_arrival(Ledger(source.database), held)
        source.database.rollback()
        if not by_class:
            raise LookbackError(f"The archive of {folder} holds no label that may be learned. Let the run take some.")
        slots = np.sort(np.concatenate(list(by_class.values()))).tolist()
        present = Model(settings, kind=state["model"]["kind"])
        present.load_state_dict(state["model"])

        def trained(kind: dict[str, Any] | None) -> Candidate:
            candidate = stack.enter_context(contextlib.closing(Candidate(settings, present, kind)))
            candidate.copy(source, slots, {record.slot for record in held})
            candidate.learn()
            return candidate

        with _scratch_explained():
            new = trained(wanted.model_dump(mode="json", exclude={"start"}))
            ours = _answers(new, held, settings)
            method: Method
            if present.classifier.is_exact and settings.learns_from_archive:
                method, theirs = "retracted", answer_unseen(present, source, held, settings)
            elif 2 * len(on_arrival) >= len(held):
                method, theirs = "on arrival", on_arrival
            else:
                method, theirs = "retrained", dict.fromkeys(ours)
                with contextlib.suppress(DivergedError):  # A model that cannot be trained gets nothing right.
                    theirs = _answers(trained(present.kind), held, settings)
            lost = sorted(present.classes.inherited - by_class.keys() - new.model.classes.inherited)
            names, labels = (present.settings.describe(), wanted.describe()), present.classes.labels.total()
            found = Comparison(*names, labels, len(new.archive), method, lost)
            on_compared(_compare(found, held, theirs, ours))
            if out:
                new.learn_the_rest()
                new.save(out, {"edits": state["keeper"]["edits"], "description": wanted.describe()})


def _answers(candidate: Candidate, held: list[Record], settings: Settings) -> Answers:
    return answer(candidate.model, candidate.archive, [record.slot for record in held], settings)


def _newest_of_each(by_class: dict[str, NDArray[np.int64]]) -> list[int]:
    """The newest are most like what comes next, and least likely to have near copies among the others."""
    share = min(_HELD_OUT, MOST_SCORED / max(sum(map(len, by_class.values())), 1))
    return [slot for slots in by_class.values() for slot in slots[len(slots) - round(share * len(slots)) :].tolist()]


def _compare(found: Comparison, held: list[Record], theirs: Answers, ours: Answers) -> Comparison:
    pairs = [
        (is_correct(theirs[record.slot], record.label), is_correct(ours[record.slot], record.label))
        for record in held
        if record.slot in theirs and record.slot in ours
    ]
    if not pairs:
        return found
    before, after = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
    low, high = paired_interval(pairs.count((False, True)), pairs.count((True, False)), len(pairs))
    return found._replace(images=len(pairs), present_accuracy=before, rebuilt_accuracy=after, low=low, high=high)


def paired_interval(gained: int, lost: int, images: int) -> tuple[float, float]:
    """The 95% interval for a difference of two accuracies on the same images (Agresti and Min, 2005).

    >>> [round(end, 3) for end in paired_interval(gained=30, lost=10, images=200)]
    [0.038, 0.16]
    """
    count = images + 2
    margin = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / count) / count
    return max((gained - lost) / count - margin, -1), min((gained - lost) / count + margin, 1)


@contextlib.contextmanager
def _scratch_explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            raise
        raise LookbackError(
            f"The rebuild cannot write its files: {error}. The run is unharmed. It needs free space in the run folder "
            "and in TMPDIR, and with --promote the right to write the run folder."
        ) from None
