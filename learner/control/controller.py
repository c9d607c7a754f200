"""Takes a live run's snapshots, and carries out requests to roll back, pause and resume."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from lookback.core import times
from lookback.core.atomic_write import discard_drafts
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.formats.tables import ActionRow
from lookback.core.settings.schema import Settings
from lookback.learner.control import mailbox, snapshots
from lookback.learner.control.snapshots import SnapshotError, list_snapshots, write_snapshot
from lookback.learner.learner import Learner
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.migrations import upgrade_snapshot
from lookback.learner.storage.packing import pack, unpack

logger = logging.getLogger(__name__)

_RETRY_AFTER = 60 * times.SECOND


Commit = Callable[[bool], None]
"""Saves a checkpoint. The argument says whether to wait for the disk."""


class Controller:
    """The controller writes a snapshot only after a checkpoint holds the same state."""

    def __init__(
        self, settings: Settings, store: Store, ticks: times.Ticks, clock: Clock, learner: Learner, last_request: str
    ) -> None:
        self.last_request = last_request
        """The last request obeyed. It is saved with its effects, so that a crash does not repeat them."""
        self._store, self._folder, self._ticks, self._learner = store, store.folder, ticks, learner
        self._clock = clock
        self._writing: tuple[Future[None], int] | None = None
        """The snapshot on its way to the disk, and its version."""
        self._every, self._keep = settings.duration(settings.snapshots.every), settings.snapshots.keep
        self._saved_version = max((snapshot.version for snapshot in list_snapshots(self._folder)), default=-1)
        self._snapshot_due = self._look_due = -times.FOREVER
        discard_drafts(self._folder / snapshots.FOLDER)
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
            if path.name != self.last_request:
                self.finish()
                try:
                    request = mailbox.read(path)
                    if roll_back := self._prepare_rollback(request.snapshot):
                        self._begin_snapshot(commit)  # This snapshot lets the rollback be undone.
                        self._end_snapshot()
                except LookbackError as error:
                    logger.info("Refused a request: %s", error)
                    mailbox.answer(path, str(error))
                    continue
                if roll_back:
                    roll_back()
                self._set_paused(request.paused)
                self.last_request = path.name
                commit(True)
            mailbox.answer(path, None)

    def _prepare_rollback(self, version: int | None) -> Callable[[], None] | None:
        if version is None:
            return None
        snapshot = next((found for found in list_snapshots(self._folder) if found.version == version), None)
        if snapshot is None:
            raise LookbackError(f"Snapshot {version} is no longer kept. `lookback snapshots` lists the others.")
        about, state, model = snapshot.about(), upgrade_snapshot(unpack(*snapshot.packed())), self._learner.model
        taken = about.get("steady_time", about["time"])
        if state["model"]["classes"] != model.classes.names[: len(state["model"]["classes"])]:
            raise LookbackError(f"{snapshot.path} has other classes than this run. Choose another snapshot.")

        def roll_back() -> None:
            self._learner.roll_back(state, taken)
            self._record("rollback", version)
            logger.info("Rolled back to snapshot %d. It predicts as version %d", version, model.version)

        return roll_back

    def _set_paused(self, paused: bool | None) -> None:
        if paused is not None and paused != self._learner.paused:
            self._learner.paused = paused
            self._record("pause" if paused else "resume", None)
            logger.info("Learning is paused, and predictions go on" if paused else "Learning goes on")

    def _begin_snapshot(self, commit: Commit) -> None:
        learner, now = self._learner, self._clock.steady()
        model = learner.model
        if not self._keep or model.version == self._saved_version or not (model.encoder.is_built and model.classes):
            return
        labels = learner.metrics.so_far()["labels"]
        if model.version or not labels:  # Skip a model that has seen labels but made no update.
            commit(False)
            about = {
                "time": self._clock.wall(),
                "steady_time": now,
                "labels": labels,
                "measured_accuracy": learner.estimator.measured(),
            }
            write = partial(write_snapshot, self._folder, model.version, about, pack(learner.snapshot()), self._keep)
            self._writing = self._store.after_commit(write), model.version
            self._snapshot_due = now + self._every

    def _end_snapshot(self) -> None:
        if self._writing:
            (written, version), self._writing = self._writing, None
            written.result()
            self._record("snapshot", version)
            self._saved_version = version

    def _record(self, action: str, snapshot: int | None) -> None:
        tick, wall = self._ticks.at(self._clock.steady()), self._clock.wall()
        self._learner.rows.of(ActionRow).append(ActionRow(tick, wall, action, self._learner.model.version, snapshot))
