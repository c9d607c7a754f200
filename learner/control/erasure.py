"""Erases images from all that a run folder holds of them but its tables."""

import contextlib
import logging
from collections.abc import Sequence

from lookback.core.errors import LookbackError
from lookback.core.formats.view_files import GALLERY_FILE, LISTING_FILE
from lookback.learner.archive import revisions
from lookback.learner.archive.inputs import encode_files, read_inputs
from lookback.learner.archive.records import Record
from lookback.learner.control import mailbox
from lookback.learner.control.edits import Action, Edit
from lookback.learner.control.snapshots import Snapshot, SnapshotError, list_snapshots
from lookback.learner.learner import Learner
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.ledger import FORGOTTEN
from lookback.learner.storage.migrations import upgrade_snapshot
from lookback.learner.storage.packing import pack, unpack
from lookback.learner.storage.scrubbing import scrub
from lookback.learner.training.curriculum import unlearn
from lookback.learner.training.pool import pack_examples, unpack_examples

logger = logging.getLogger(__name__)


def prepare_erasure(learner: Learner, store: Store, ids: list[str]) -> Edit:
    """Snapshots are cleaned here already, since that needs the images. Each notes whom it has lost, for a repeat."""
    entries, records = learner.ledger.find(ids), revisions.find(learner.archive, ids)
    known = entries.keys() | {record.id for record in records} | learner.trainer.held_ids() | {*learner.novelty.ids()}
    if unknown := [id_ for id_ in ids if id_ not in known]:
        raise LookbackError(
            f"The run holds no image {unknown[0]!r}, so nothing was erased. Give ids as the table `predictions` has "
            "them. An image that never got a label is no longer held some time after its wait."
        )
    for snapshot in list_snapshots(store.folder):
        _clean(snapshot, learner, set(ids), records)

    def erase() -> list[Action]:
        model = learner.model
        if records:
            unlearn(learner.archive, model, [(record.slot, record.learned) for record in records])
            model.settle()
        for record in records:
            learner.archive.remove(record)
        labels = {record.id: record.label for record in records} | {id_: e.label for id_, e in entries.items()}
        for label in labels.values():
            emptied = model.classes.relabel(label, None)
            if label and emptied is not None and not learner.archive.shelves.is_taught(label):
                model.classifier.clear(
                    emptied
                )  # The archive may have lacked the image, and then nothing was unlearned.
        for entry in entries.values():
            if entry.label_time is not None:  # The ledger remembers the label, so that its redelivery is no rejection.
                entry.set_label(entry.label_time, None)
            entry.slot, entry.file = FORGOTTEN, None
            entry.scores = entry.scores and bytes(len(entry.scores))
        learner.ledger.put(entries)
        erased = set(ids)
        learner.trainer.change_held(lambda example: None if example.id in erased else example)
        learner.trainer.forget_recent_images()
        learner.novelty.forget(ids)
        learner.queue.forget(ids)
        learner.alerts.forget_images()
        for id_ in ids:
            learner.gallery.remove(id_)
        store.on_forget(ids)
        learner.keeper.edits += 1
        model.version += 1
        logger.info("Erased %s images", f"{len(ids):,}")
        return [Action("forget", subject=id_) for id_ in ids]

    return erase


def scrub_folder(learner: Learner, store: Store, ids: list[str]) -> None:
    """Call this once the erasure is committed. A crash or a full disk may have left the thumbnails as they were."""
    for id_ in ids:
        learner.gallery.remove(id_)
    if (gallery := store.folder / GALLERY_FILE).exists():
        gallery.unlink()
        with contextlib.suppress(OSError):
            learner.gallery.write(store.folder, learner.model.encoder.ranges)
    (store.folder / LISTING_FILE).unlink(missing_ok=True)
    for rebuilt in (store.folder / mailbox.FOLDER).glob(f"*{mailbox.MODEL_SUFFIX}"):
        rebuilt.unlink(missing_ok=True)
    learner.model.feature_cache.erase([entry.digest for entry in learner.ledger.find(ids).values() if entry.digest])
    scrub(store.database)


def _clean(snapshot: Snapshot, learner: Learner, ids: set[str], records: Sequence[Record]) -> None:
    """A snapshot that cannot be cleaned is deleted."""
    try:
        state = upgrade_snapshot(unpack(*snapshot.packed()))
        held = unpack_examples(state["reservoir"])
        kept = [example for example in held if example.id not in ids]
        state["reservoir"] |= pack_examples(kept)
        lessons = {
            record.slot: name
            for record in records
            if record.slot not in state["erased"]
            and (name := revisions.learned_at(learner.archive, record, snapshot.version))
        }
        if lessons and (model := learner.model.restored(state["model"])).classifier.is_exact:
            is_same = model.encoder.recipe == learner.model.encoder.recipe
            slots = list(lessons)
            archive, encoder = learner.archive, model.encoder
            inputs = read_inputs(archive, encoder, slots, False) if is_same else encode_files(archive, encoder, slots)
            model.retract(list(inputs.values()), [lessons[slot] for slot in inputs])
            model.settle()
            state["model"], state["erased"] = model.state_dict(), [*state["erased"], *slots]
        elif len(kept) == len(held):
            return
    except LookbackError as error:
        logger.warning("Deleting snapshot %d, as the images cannot be taken out of it. %s", snapshot.version, error)
        try:
            snapshot.path.unlink()
        except OSError as cause:
            raise SnapshotError(f"Cannot delete {snapshot.path}: {cause.strerror}. Check its permissions.") from None
        return
    snapshot.rewrite(pack(state))
