"""Tells a person what became of their answers. The page keeps the number up to which it has been told."""

from typing import NamedTuple

from lookback._review.answers import describe, rejection
from lookback._review.folder import Folder
from lookback._review.history import History
from lookback.core import times
from lookback.core.asking.desk import Desk

_PATIENCE_S = 60
_CLASS_LIMIT = "The run already has the most classes that model.max_classes allows."
_NOT_ARRIVED = (
    "It has not reached the learner within a minute. Its image may have waited longer than `wait`, or the join may be "
    "behind. The dashboard lists what was rejected or has expired."
)


class Notices(NamedTuple):
    after: int
    texts: list[tuple[str, str]]
    """Each has an image's id, and what to say of it."""


def replaced(folder: Folder, desk: Desk, person: str, after: int) -> Notices:
    """The person's answers that someone else has since contradicted."""
    answers = desk.answers_after(after)
    others = [answer for answer in answers if answer.person != person]
    history, texts = History(folder, desk, (answer.id for answer in others)), []
    for answer in others:
        before, said = history.standing(answer.id, before=answer.time), history.by_key(answer.id, answer.key)
        if said and before.answer and before.answer.person == person and before.label not in (None, said.label):
            texts.append((answer.id, f"Your “{before.label}” was replaced by {describe(said)}, which came later."))
    return Notices(answers[-1].number if answers else after, texts)


def not_taken(folder: Folder, desk: Desk, person: str, after: int, learner_up_s: float) -> Notices:
    """The person's answers that did not come to stand. This stops at the first one that is still on its way."""
    passed_on = folder.saved().answers
    answers = [answer for answer in desk.answers_after(after) if answer.number <= passed_on]
    own = [answer for answer in answers if answer.person == person]
    history = History(folder, desk, (answer.id for answer in own))
    texts: list[tuple[str, str]] = []
    for answer in own:
        why, standing = (
            rejection(history.entries.get(answer.id), answer.time, answer.label),
            history.standing(answer.id),
        )
        if history.was_rejected(answer):
            why = why or _CLASS_LIMIT
        elif history.has_arrived(answer):
            said = history.by_key(answer.id, answer.key)
            is_overruled = said and not standing.answer and standing.label != said.label
            why = f"A later one came from outside this page, so {describe(standing)} stands." if is_overruled else None
        elif not why:
            if min(learner_up_s, (times.now() - answer.time) / times.SECOND) < _PATIENCE_S:
                return Notices(answer.number - 1, texts)
            why = _NOT_ARRIVED
        if why:
            what = f"Your “{answer.label}”" if answer.label else "Your withdrawal"
            texts.append((answer.id, f"{what} does not stand. {why}"))
    return Notices(answers[-1].number if answers else after, texts)
