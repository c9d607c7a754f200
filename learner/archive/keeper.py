"""Puts labeled images into the archive, and keeps it within its limit."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import ByteSize

from lookback.core.errors import LookbackError
from lookback.core.events import Labeled, digest
from lookback.core.image_bytes import ImageBytes
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.records import Record
from lookback.learner.control.snapshots import Snapshot
from lookback.learner.model.model import Model
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.training.pool import Example

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, settings: Settings, archive: Archive, ledger: Ledger) -> None:
        self._archive, self._ledger, self._limit = archive, ledger, settings.archive.size
        self._rng = np.random.default_rng([settings.seed, *b"archive"])
        self._next_slot = self._lost = 0
        self.edits = 0
        """How many renames, erasures and swaps of the model there have been. A rebuild must miss none."""
        self.dropped_version = 0
        """The newest model version that learned or unlearned a dropped image. No crash may undo that version."""
        self._said: set[str] = set()

    @property
    def is_on(self) -> bool:
        return self._limit > 0

    @property
    def unlearned(self) -> int:
        return self._archive.shelves.unlearned + self._lost

    def keep(
        self, pair: Labeled, entry: Entry, file: ImageBytes, loss: float | None, now: int, replaces: str | None = None
    ) -> None:
        """Archive the label that stands in `entry`, with the image's file if that is not there yet."""
        if not self.is_on:
            return
        if record := entry.slot is not None and self._archive.records([entry.slot]).get(entry.slot):
            record.loss = loss
            self._archive.relabel(record, entry.label, now)
            return
        # Other bytes than were predicted come only with a conflict, which is already reported.
        if file and (hashed := digest(data := bytes(file))) == entry.digest:
            age_from = pair.image_time if entry.time is None else entry.time
            entry.slot = self._take_slot()
            record = Record(entry.slot, pair.id, pair.image_time, entry.source, hashed, 0, age_from, loss)
            record.label, record.changed = entry.label, now
            self._archive.add(record, data)
        if replaces is not None or (entry.slot is None and entry.label is not None and entry.revisions > 1):
            self._warn(
                "missing",
                f"The label of {pair.id!r} has changed, but its image is not in the archive. So the model keeps what "
                "it learned from the old label. `lookback rebuild` makes one that does not.",
            )

    def confirm(self, entry: Entry, now: int) -> None:
        """A label that comes again is meant, so it may be learned even if a rollback undid it."""
        for record in self._archive.records([entry.slot]).values():
            if record.hold:
                self._archive.relabel(record, record.label, now)

    def make_room(self, now: int) -> list[str]:
        """Drop images until the archive is within its limit. Returns their ids."""
        archive, dropped = self._archive, []
        while archive.bytes > self._limit and (slot := archive.shelves.next_to_drop(self._rng)) is not None:
            record = archive.records([slot])[slot]
            archive.remove(record)
            self.dropped_version = max(self.dropped_version, record.version)
            self._lost += record.label not in (None, record.learned)
            entries = self._ledger.find([record.id])
            for entry in entries.values():
                entry.slot, entry.settled = None, now
            self._ledger.put(entries)
            dropped.append(record.id)
        if dropped:
            self._warn(
                "full",
                f"The archive has reached its limit of {_size(self._limit)}, so older images of the largest classes "
                "are dropped from it. They can no longer be rehearsed, corrected or exported. To keep them all, "
                "raise archive.size, or make photos smaller with --shrink.",
            )
        return dropped

    def seed(
        self, examples: Sequence[Example], learned: set[str], model: Model, now: int, snapshots: Sequence[Snapshot]
    ) -> dict[str, int]:
        """Start the archive from the examples that an older run holds. Returns each one's slot."""
        entries, slots = self._ledger.find([example.id for example in examples]), {}
        for example in examples:
            if example.id in slots:
                continue
            slot = slots[example.id] = self._take_slot()
            name, file = model.classes.names[example.class_index], model.encoder.as_file(example.input)
            record = Record(slot, example.id, example.time, None, digest(file or b""), 0, example.time, example.loss)
            record.label, record.changed = name, now
            if entry := entries.get(example.id):
                entry.slot, record.changed = slot, entry.settled or now
                record.digest = record.digest if file else entry.digest or 0
            if example.id in learned:
                # A rollback must know which snapshots have learned it: those that were taken after its label came.
                later = [snapshot.version for snapshot in snapshots if snapshot.time + SECOND > record.changed]
                record.learned, record.version = name, max(min([*later, model.version]), 1)
            self._archive.add(record, file)
            if not file:
                self._archive.add_input(record, example.input)
        self._ledger.put(entries)
        if slots:
            logger.info("The archive starts with the %s examples that this run holds", f"{len(slots):,}")
        return slots

    def state_dict(self) -> dict[str, Any] | None:
        if not self.is_on:
            return None
        rng = self._rng.bit_generator.state
        return {"next_slot": self._next_slot, "lost": self._lost, "edits": self.edits, "limit": self._limit, "rng": rng}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._next_slot, self._lost, self.edits = state["next_slot"], state["lost"], state["edits"]
        self._rng.bit_generator.state = state["rng"]
        self._archive.load()
        # A restart that merely lacks the flag must not cost labels.
        if self._limit < state["limit"] and self._archive.bytes > self._limit:
            raise LookbackError(
                f"The archive holds {_size(self._archive.bytes)}, and archive.size is now {_size(self._limit)}. "
                f"So that no label is lost, add --set archive.size={state['limit']} or more."
            )

    def _take_slot(self) -> int:
        self._next_slot += 1
        return self._next_slot

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            logger.warning("%s", text)


def _size(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
