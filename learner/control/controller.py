"""Takes a live run's snapshots, and carries out the requests that commands leave."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lookback.core import times
from lookback.core.atomic_write import discard_drafts
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.formats.tables import ActionRow
from lookback.core.pace import WritePace
from lookback.core.settings.schema import Settings
from lookback.learner.control import edits, erasure, mailbox, snapshots, swaps
from lookback.learner.control.edits import Action, Edit
from lookback.learner.control.mailbox import Request
from lookback.learner.control.snapshots import SnapshotError, list_snapshots, write_snapshot
from lookback.learner.learner import Learner
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.packing import pack

logger = logging.getLogger(__name__)

_RETRY_AFTER = 60 * times.SECOND
SNAPSHOT_BYTES_A_DAY = 500_000_000


Commit = Callable[[bool], None]
"""Saves a checkpoint. The argument says whether to wait for the disk."""


class Moment(NamedTuple):
    """How far the run has come: its next tick, and the time on the scale of the ticks."""

    tick: int
    time: int


class Controller:
    """The controller writes a snapshot only after a checkpoint holds the same state."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        clock: Clock,
        learner: Learner,
        moment: Callable[[], Moment],
        last_request: str,
    ) -> None:
        self.last_request = last_request
        """The last request obeyed. It is saved with its effects, so that a crash does not repeat them."""
        self._store, self._folder, self._learner = store, store.folder, learner
        self._clock, self._moment = clock, moment
        self._writing: tuple[Future[None], int] | None = None
        """The snapshot on its way to the disk, and its version."""
        self._every, self._keep = settings.snapshot_length, settings.snapshots.keep
        self._pace = WritePace(SNAPSHOT_BYTES_A_DAY) if settings.snapshots.every == "auto" else None
        self._saved_version = max((snapshot.version for snapshot in list_snapshots(self._folder)), default=-1)
        self._snapshot_due = self._look_due = -times.FOREVER
        discard_drafts(self._folder / snapshots.FOLDER)
        if settings.live:
            (self._folder / mailbox.FOLDER).mkdir(exist_ok=True)  # As its owner, we may remove others' requests.

    def step(self, commit: Commit) -> None:
        if (now := self._clock.steady()) >= self._look_due:
            self._look_due = now + times.SECOND // 4
            self.obey(commit)
        if self._writing and self._writing[0].done():
            self.finish()
        if now >= self._snapshot_due and not (self._writing or self._store.is_saving):
            self._begin_snapshot(commit)

    def finish(self) -> None:
        """Wait for the snapshot that is being written."""
        try:
            self._end_snapshot()
        except SnapshotError as error:
            logger.warning("%s Learning goes on.", error)
            self._snapshot_due = self._clock.steady() + max(self._every, _RETRY_AFTER)

    def obey(self, commit: Commit) -> None:
        for path in mailbox.pending(self._folder):
            self.finish()
            mailbox.answer(path, self._carry_out(path, commit))

    def _carry_out(self, path: Path, commit: Commit) -> str | None:
        """Returns the reason for a refusal. A crash leaves the request either undone or done, and never half done.

        1. Commit, so that the database is whole, and check the request. Nothing has changed yet.
        2. Apply it, and commit that with the request's name.
        3. Clean up outside the database. After a crash, only this step is repeated.
        """
        is_new, request = path.name != self.last_request, Request()
        if is_new:
            commit(True)
        try:
            request = mailbox.read(path)
            steps = self._prepare(request, commit) if is_new else []
        except LookbackError as error:
            logger.info("Refused a request: %s", error)
            mailbox.discard_attachment(path, request)
            return str(error)
        if is_new:
            for step in steps:
                for action in step():
                    self._record(action)
            self._set_paused(request.paused)
            self._learner.note_archive()
            self.last_request = path.name
            commit(True)
        mailbox.discard_attachment(path, request)
        try:
            if request.forget:
                erasure.scrub_folder(self._learner, self._store, request.forget)
        except LookbackError as error:
            return str(error)
        return None

    def _prepare(self, request: Request, commit: Commit) -> list[Edit]:
        learner, now, steps = self._learner, self._moment().time, []
        if request.snapshot is not None:
            steps.append(swaps.prepare_rollback(learner, self._folder, request.snapshot, request.keep_labels))
        if request.promote:
            steps.append(swaps.prepare_promotion(learner, self._folder / mailbox.FOLDER / request.promote))
        if steps:  # This snapshot is the way back.
            self._begin_snapshot(commit, is_replaced=bool(request.promote))
            self._end_snapshot()
            commit(True)
        if request.confirm:
            steps.append(edits.prepare_confirmation(learner, request.confirm, now))
        if request.renames:
            steps.append(edits.prepare_renames(learner, request.renames))
        if request.forget:
            steps.append(erasure.prepare_erasure(learner, self._store, request.forget))
        return steps

    def _set_paused(self, paused: bool | None) -> None:
        if paused is not None and paused != self._learner.paused:
            self._learner.paused = paused
            if not paused and self._learner.keeper.is_on:
                self._learner.novelty.follow(self._learner.archive)
            self._record(Action("pause" if paused else "resume"))
            logger.info("Learning is paused, and predictions go on" if paused else "Learning goes on")

    def _begin_snapshot(self, commit: Commit, is_replaced: bool = False) -> None:
        learner, model = self._learner, self._learner.model
        if not (model.encoder.is_built and model.classes):
            return
        if not is_replaced and (not self._keep or model.version == self._saved_version):
            return
        labels = learner.metrics.so_far()["labels"]
        if model.version or not labels or is_replaced:  # Skip a model that has seen labels but made no update.
            commit(False)
            about = {
                "time": self._clock.wall(),
                "steady_time": self._moment().time,
                "labels": labels,
                "measured_accuracy": learner.estimator.measured(),
            }
            state = pack(learner.snapshot())
            write = partial(write_snapshot, self._folder, model.version, about, state, self._keep, is_replaced)
            self._writing = self._store.after_commit(write), model.version
            self._snapshot_due = self._clock.steady() + self._every
            if self._pace:
                self._pace.note(state.size, self._clock.steady())
                self._snapshot_due = max(self._snapshot_due, self._pace.due)

    def _end_snapshot(self) -> None:
        if self._writing:
            (written, version), self._writing = self._writing, None
            written.result()
            self._record(Action("snapshot", version))
            self._saved_version = version

    def _record(self, action: Action) -> None:
        tick, version = self._moment().tick, self._learner.model.version
        row = ActionRow(
            tick, self._clock.wall(), action.name, version, action.snapshot, action.subject, action.new_name
        )
        self._learner.rows.of(ActionRow).append(row)
