"""Puts another model in the running one's place: a snapshot, or a rebuilt model."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.times import FOREVER
from lookback.learner.archive import revisions
from lookback.learner.archive.records import INPUTS
from lookback.learner.control.edits import Action, Edit
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.learner import Learner
from lookback.learner.model.model import Model
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.prediction.class_prior import ClassPrior
from lookback.learner.storage.migrations import upgrade_snapshot
from lookback.learner.storage.packing import unpack

logger = logging.getLogger(__name__)


def prepare_rollback(learner: Learner, folder: Path, version: int, keep_labels: bool) -> Edit:
    snapshot = next((found for found in list_snapshots(folder) if found.version == version), None)
    if snapshot is None:
        raise LookbackError(f"Snapshot {version} is no longer kept. `lookback snapshots` lists the others.")
    about, state = snapshot.about(), upgrade_snapshot(unpack(*snapshot.packed()))
    taken = about.get("steady_time", about["time"])
    earlier = learner.model.restored(state["model"])

    def roll_back() -> list[Action]:
        if not learner.keeper.is_on:
            _drop_examples_since(learner, state, taken)
        _swap(learner, earlier, [])
        revisions.roll_back(learner.archive, version, FOREVER if keep_labels else taken, learner.model.version)
        # An erasure that failed after it had cleaned this snapshot has left images that the snapshot no longer holds.
        for record in learner.archive.records(state.get("erased", ())).values():
            learner.archive.note_learned(record, None, learner.model.version)
        learner.predictor.class_prior.load_state_dict(state["tracker"])
        learner.estimator.calibration = state["calibration"]
        learner.follow_swap()
        logger.info("Rolled back to snapshot %d. It predicts as version %d", version, learner.model.version)
        return [Action("rollback", version)]

    return roll_back


def catch_up(learner: Learner, reached: int) -> None:
    """Go on with a model that was saved before the version `reached`. What came after it is learned again."""
    model, archive, novelty = learner.model, learner.archive, learner.novelty
    logger.info("The run had not saved its last %s updates. Their labels are learned again", reached - model.version)
    revisions.roll_back(archive, model.version, FOREVER, reached + 1)
    model.version = reached + 1
    references = {reference.slot: reference for reference in novelty.references()}
    records = archive.records(references)
    novelty.forget([record.id for slot, record in records.items() if record.label != references[slot].label])
    novelty.follow(archive)


def prepare_promotion(learner: Learner, path: Path) -> Edit:
    """`path` is the file that a rebuild wrote: an archive of inputs, and the state of the model that learned them."""
    try:
        # The file stays open, since an interrupted command deletes it.
        theirs = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
        state = upgrade_snapshot(unpack(*theirs.execute("SELECT state, arrays FROM rebuilt").fetchone()))
    except sqlite3.Error as error:
        raise LookbackError(f"Cannot read the rebuilt model {path}: {error}. Rebuild it again.") from None
    if state["edits"] != learner.keeper.edits:
        raise LookbackError(
            "The run had a rename, an erasure, a rollback or a promotion meanwhile. Rebuild the model again."
        )
    rebuilt = learner.model.restored(state["model"])

    def promote() -> list[Action]:
        replaced = learner.model.version
        with contextlib.closing(theirs):
            _swap(learner, rebuilt, theirs.execute(f"SELECT slot, data FROM {INPUTS}"))
            revisions.adopt_lessons(learner.archive, theirs, learner.model.version)
        learner.predictor.class_prior = ClassPrior()
        learner.estimator.calibration = Estimator().calibration
        learner.follow_swap()
        logger.info("Promoted %s. It predicts as version %d", state["description"], learner.model.version)
        return [Action("promote", replaced, state["description"])]

    return promote


def _swap(learner: Learner, other: Model, inputs: Iterable[tuple[int, bytes]]) -> None:
    """`inputs` were made by the other's encoder. What the pool held is learned from the archive instead."""
    model, trainer = learner.model, learner.trainer
    recipe, shape, names = model.encoder.recipe, model.encoder.pixel_shape, list(model.classes.names)
    model.give_way_to(other)
    if learner.keeper.is_on:
        trainer.change_held(lambda example: None)
    else:
        trainer.change_held(lambda held: held._replace(class_index=model.classes.index(names[held.class_index])))
        for index, name in enumerate(model.classes.answers):
            if name is None:
                model.classifier.forget(index)
    if trainer.curriculum:
        trainer.curriculum.credit = 0
    if recipe != model.encoder.recipe:
        trainer.forget_recent_images()
    if shape != model.encoder.pixel_shape:
        learner.alerts.forget_sharpness()
    revisions.change_encoder(learner.archive, recipe, model.encoder.recipe, inputs)
    learner.keeper.edits += 1


def _drop_examples_since(learner: Learner, snapshot: dict[str, Any], taken: int) -> None:
    """Without an archive: bring the reservoir back, and drop each example whose label has come or changed since."""
    trainer = learner.trainer
    is_renamed = len(snapshot["model"]["renames"]) < len(learner.model.classes.renames)
    if not is_renamed:  # Otherwise its indices may be those of merged classes.
        trainer.reservoir.load_state_dict(snapshot["reservoir"])
    held = trainer.held_ids()
    changed = {id_ for id_, entry in learner.ledger.find(held).items() if (entry.settled or 0) > taken}
    references = learner.ledger.find(learner.novelty.ids())
    learner.novelty.forget([id_ for id_, entry in references.items() if (entry.settled or 0) > taken])
    trainer.drop(changed | held.difference(snapshot["held"]))  # The ledger forgets old ids.
