"""Chooses whether a checkpoint is whole or light. `states` says what those are."""

import json

from lookback.core.clock import Clock
from lookback.core.pace import WritePace
from lookback.core.settings.schema import Settings
from lookback.learner.storage.migrations import State
from lookback.learner.storage.packing import Packed, pack
from lookback.learner.storage.states import without_large_parts

BYTES_A_DAY = 150_000_000
"""The budget for whole checkpoints. The disk gets twice that, since SQLite first writes to its log."""
_LEARNED = ("classifier", "version", "labels")


class Saver:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._clock, self._is_live, self._pace = clock, settings.live, WritePace(BYTES_A_DAY)
        self._may_wait = settings.output.checkpoint == "auto" and settings.learns_from_archive
        """Whether a model that has changed may be left out."""
        self._layout = self._progress = ""
        self.saved_version = 0
        """The model's version in the last whole checkpoint."""

    def pack(self, state: State, is_needed_whole: bool) -> tuple[Packed, bool]:
        """The state to commit, and whether it is whole."""
        model, now = state["learner"]["model"], self._clock.steady()
        # The last saved classifier can stand in for this one only while the classes and their indices are unchanged.
        labeled = [name for name, count in model.get("labels", ()) if count]
        layout = json.dumps([labeled, {name: value for name, value in model.items() if name not in _LEARNED}])
        progress = json.dumps([model.get("version"), model.get("labels")])
        is_due = progress != self._progress and (now >= self._pace.due or not self._may_wait)
        if self._is_live and not (is_needed_whole or is_due or layout != self._layout):
            return pack(without_large_parts(state)), False
        packed, self._layout, self._progress = pack(state), layout, progress
        self.saved_version = model.get("version", 0)
        self._pace.note(packed.size, now)
        return packed, True
