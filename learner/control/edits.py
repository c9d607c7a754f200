"""Renames classes, and confirms undone labels.

Each request is checked by a function that changes nothing, and that returns the change as an `Edit`.
"""

import difflib
import logging
from collections.abc import Callable
from typing import NamedTuple

from lookback.core.errors import LookbackError
from lookback.learner.archive import revisions
from lookback.learner.control.mailbox import Confirmation
from lookback.learner.learner import Learner
from lookback.learner.model.classes import Classes

logger = logging.getLogger(__name__)


class Action(NamedTuple):
    """What the table `actions` is to say."""

    name: str
    snapshot: int | None = None
    subject: str | None = None
    new_name: str | None = None


Edit = Callable[[], list[Action]]


def prepare_renames(learner: Learner, renames: list[tuple[str, str]]) -> Edit:
    active = learner.model.classes.active()
    for old, new in renames:
        _require_class(old, active, learner.model.classes)
        active = active - {old} | {new}

    def rename() -> list[Action]:
        model, names = learner.model, list(learner.model.classes.names)
        for old, new in renames:
            if model.classes.is_active(new):
                learner.estimator.forget_scores()
            model.rename(old, new)
            names = [new if name == old else name for name in names]
            learner.ledger.rename(old, new)
            learner.novelty.rename(old, new)
            learner.gallery.rename(old, new)
            learner.audit_scores.rename(old, new)
            if (newest := learner.tables.newest_label)[1] == old:
                learner.tables.newest_label = newest[0], new
            logger.info("The class %r is now %r", old, new)
        revisions.rename(learner.archive, renames)
        learner.trainer.change_held(
            lambda held: held._replace(class_index=model.classes.index(names[held.class_index]))
        )
        learner.queue.forget()
        learner.keeper.edits += 1
        model.settle()
        model.version += 1
        return [Action("rename", subject=old, new_name=new) for old, new in renames]

    return rename


def prepare_confirmation(learner: Learner, which: Confirmation, now: int) -> Edit:
    if not learner.keeper.is_on:
        raise LookbackError("This run has no archive, so it has not kept any undone label. Set archive.size for that.")
    for name in which.classes:
        _require_class(name, learner.model.classes.active(), learner.model.classes)
    if unknown := set(which.ids) - {record.id for record in revisions.find(learner.archive, which.ids)}:
        raise LookbackError(f"The archive has no image {min(unknown)!r}. Give ids as the table `labels` has them.")

    def confirm() -> list[Action]:
        count = revisions.confirm(learner.archive, now, which.ids, which.classes)
        learner.novelty.follow(learner.archive)
        logger.info("%s undone labels are confirmed, and will be learned", f"{count:,}")
        return [Action("confirm")]

    return confirm


def _require_class(name: str, active: set[str], classes: Classes) -> None:
    if name not in active:
        close = difflib.get_close_matches(name, sorted(active), n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if (today := classes.resolve(name)) != name:
            hint = f" It has been renamed to {today!r}."
        raise LookbackError(f"The run has no class {name!r}.{hint} `lookback classes` lists them.")
