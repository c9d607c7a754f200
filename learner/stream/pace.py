"""Bounds a live tick's time, by measuring how many images and labels fit into their shares of it."""

from collections import Counter
from typing import Literal

from lookback.core.clock import Clock
from lookback.core.times import SECOND

Work = Literal["images", "labels"]

BEHIND_AFTER = 5 * SECOND
"""A learner that has not kept up for this long says so."""
_LEAST_SHARE = SECOND // 4
_LEAST_ROOM, _FIRST_ROOM, _MOST_GROWTH = 4, 16, 4


class TickPace:
    """Images, labels and updates each get a share of a quarter of a second, or of one tick if that is longer.

    Where single updates or checkpoints keep taking longer than that, images and labels get as long as those do.
    """

    def __init__(self, clock: Clock, tick_length: int) -> None:
        self._clock, self._share = clock, max(tick_length, _LEAST_SHARE)
        self._first_room = _FIRST_ROOM * self._share // _LEAST_SHARE
        self._began = self._since = clock.steady()
        self._rest = 0
        """The time that the last tick but one spent on neither images nor labels."""
        self.full_since: int | None = None
        """Since when every tick has had all the images that it had room for."""
        self.reset()

    def reset(self) -> None:
        """Forget what was measured, as when the model has changed."""
        self.room: dict[Work, int] = {"images": self._first_room, "labels": self._first_room}
        """How many of each the next tick may take."""
        self._spent: Counter[Work] = Counter()
        self._counts: Counter[Work] = Counter()

    def begin(self) -> None:
        """Start a tick, with as much room as the last one has shown."""
        self._since = self._clock.steady()
        rest, self._began = self._since - self._began - self._spent.total(), self._since
        share, self._rest = max(min(rest, self._rest), self._share), rest
        is_full = self._counts["images"] >= self.room["images"]
        self.full_since = (self.full_since or self._since) if is_full else None
        for work, count in (+self._counts).items():
            fitting = count * share // max(self._spent[work], 1)
            if fitting >= count:  # Few items measure mostly a tick's fixed costs, so they never shrink the room.
                fitting = max(min(fitting, _MOST_GROWTH * count), min(self.room[work], self._first_room))
            self.room[work] = max(fitting, _LEAST_ROOM)
        self._spent.clear()
        self._counts.clear()

    def lap(self, work: Work, count: int = 0) -> None:
        """The time since the last lap went to this work, and `count` more items are done."""
        now = self._clock.steady()
        self._spent[work] += now - self._since
        self._counts[work] += count
        self._since = now

    def is_over(self) -> bool:
        """Whether a share has passed since the last lap."""
        return self._clock.steady() - self._since > self._share
