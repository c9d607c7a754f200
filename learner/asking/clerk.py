"""A live learner's side of the desk: publishes the listing, and takes in what was handed out and answered."""

import logging
import time
from pathlib import Path
from typing import Any

from lookback.core.asking.desk import DESK_FILE, Desk
from lookback.core.clock import monotonic
from lookback.core.errors import LookbackError
from lookback.core.events import Label
from lookback.core.formats.view_files import LISTING_FILE
from lookback.core.pace import WritePace
from lookback.learner.learner import Learner

logger = logging.getLogger(__name__)

LISTED = 400
"""How many images are put in order by the chooser. The others follow them."""
_LOOK_S, _LEAST_PAUSE_S, _IN_USE_S, _REST_S = 0.1, 0.4, 600, 1
_PAUSES_IN_USE, _PAUSES_UNUSED = 3, 200
"""After a piece of work, the clerk pauses for this many times as long as it took."""
_UNUSED_BYTES_A_DAY = 200_000_000


class Clerk:
    def __init__(self, folder: Path, learner: Learner, state: dict[str, Any] | None) -> None:
        self._folder, self._learner, self._desk = folder, learner, Desk(folder)
        self._handouts: int = state["handouts"] if state else 0
        self._answers: int = state["answers"] if state else 0
        """The last of each that has been taken in. Both are saved with their effects."""
        if state and state["times"] != self._times():
            logger.warning("%s is not the one that this run last read, so all of it is read.", folder / DESK_FILE)
            self._handouts = self._answers = 0
        self._saved_images = self._saving_images = learner.queue.images
        self._listed: tuple[int, ...] = ()
        self._look_due = self._answers_due = self._changed_at = 0.0
        self._used_at, self._seen = -float(_IN_USE_S), (0, 0)
        self._work = {"listing": (0.0, 0.0), "suspects": (0.0, 0.0)}
        """When each last ended, and how long it took."""
        self._has_warned, self._pace = False, WritePace(_UNUSED_BYTES_A_DAY)

    def new_answers(self) -> list[Label]:
        """The caller must have passed these on by the next checkpoint."""
        if time.monotonic() < self._answers_due:
            return []
        self._answers_due = time.monotonic() + _LOOK_S / 2
        if answers := self._desk.answers_after(self._answers):
            self._answers, self._used_at = answers[-1].number, time.monotonic()
        return [
            Label(answer.id, answer.time, answer.label, origin=f"{DESK_FILE}:{answer.number}") for answer in answers
        ]

    def step(self, tick: int, is_saving: bool) -> None:
        if (now := time.monotonic()) < self._look_due:
            return
        self._look_due, queue = now + _LOOK_S, self._learner.queue
        self._take_handouts(tick)
        if not is_saving:
            self._saved_images = self._saving_images
        if (seen := (queue.changes, self._learner.model.version)) != self._seen:
            self._seen, self._changed_at = seen, now
        is_wanted = now - self._used_at < _IN_USE_S or now - self._changed_at > _REST_S
        pauses = _PAUSES_IN_USE if is_wanted else _PAUSES_UNUSED
        is_stale = self._state() != self._listed or not (self._folder / LISTING_FILE).exists()
        may_write = now - self._used_at < _IN_USE_S or monotonic() >= self._pace.due
        if is_stale and may_write and self._is_due("listing", pauses):
            self._publish()
            self._work["listing"] = time.monotonic(), time.monotonic() - now
        elif queue.is_on and queue.suspects.batches_left and self._is_due("suspects", 5 * pauses):
            queue.suspects.look()
            self._work["suspects"] = time.monotonic(), time.monotonic() - now

    def before_checkpoint(self, tick: int) -> dict[str, Any]:
        """Returns the state to save."""
        self._take_handouts(tick)
        self._saving_images = self._learner.queue.images
        return {"handouts": self._handouts, "answers": self._answers, "times": self._times()}

    def publish_saved(self) -> None:
        """Bring the listing up to date now. Call this when all is saved."""
        self._saved_images = self._saving_images
        if self._state() != self._listed:
            self._publish()

    def _times(self) -> list[int | None]:
        return self._desk.times_of(self._handouts, self._answers)

    def _is_due(self, work: str, pauses: int) -> bool:
        ended, took = self._work[work]
        return time.monotonic() - ended >= max(pauses * took, _LEAST_PAUSE_S)

    def _state(self) -> tuple[int, ...]:
        """All that a listing depends on."""
        queue, waiting = self._learner.queue, self._learner.waiting
        counts = self._handouts, self._answers, self._saved_images, waiting.commits
        return queue.changes, self._learner.model.version, queue.suspects.batches_left, *counts

    def _take_handouts(self, tick: int) -> None:
        while handouts := self._desk.handouts_after(self._handouts):
            self._learner.note_handouts(handouts, tick)
            self._handouts, self._used_at = handouts[-1].number, time.monotonic()
            self._learner.queue.out = self._desk.leased()

    def _publish(self) -> None:
        queue, self._listed = self._learner.queue, self._state()
        queue.out = self._desk.out(self._learner.waiting.images, self._answers)
        listing = queue.listing(LISTED, self._saved_images, is_whole=True)
        listing.answers_taken = self._answers
        try:
            self._pace.note(listing.write(self._folder), monotonic())
        except (OSError, LookbackError) as error:
            if not self._has_warned:
                logger.warning("The queue will offer old images, as its file cannot be written: %s", error)
            self._has_warned = True
