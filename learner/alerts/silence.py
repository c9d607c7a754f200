"""Raises the alert `silent` for a source whose images have stopped coming."""

from lookback.core.spans import describe_span
from lookback.core.times import FOREVER, SECOND
from lookback.learner.alerts.board import Board, Occasion
from lookback.learner.alerts.picture import GIVEN_UP_AFTER
from lookback.learner.alerts.sources import Source, Sources
from lookback.learner.stream.ticks import Tick

_ESTABLISHED = 10
"""While no source sends, only one that had sent for this many times its limit is silent. Others may be a batch."""


class Silence:
    def __init__(self, board: Board, sources: Sources, limit: int | None) -> None:
        """`limit` is the pause after which any source is silent. Without one, each has its own."""
        self._board, self._sources, self._fixed_limit = board, sources, limit
        self.due = -FOREVER
        """No source becomes silent before this time, on the scale of the ticks."""
        self._awaits_image = False

    def hear(self, source: Source, images: int, now: int, at: Occasion) -> None:
        if (source.name, "silent") in self._board.open:
            pause = describe_span((now - source.rhythm.last) / SECOND)
            self._board.end(source.name, "silent", f"An image came, after {pause}.", at)
        source.rhythm.arrive(now)
        source.rhythm.images += images
        self.due = now if self._awaits_image else min(self.due, now + self._limit(source))

    def check(self, tick: Tick) -> None:
        if tick.time < self.due:
            return
        self.due, self._awaits_image, at = FOREVER, False, Occasion(tick.index, tick.wall)
        newest = max((source.rhythm.last for source in self._sources), default=0)
        for source in self._sources:
            rhythm, limit = source.rhythm, self._limit(source)
            pause, given_up = tick.time - rhythm.last, limit + GIVEN_UP_AFTER
            if pause <= limit:
                self.due = min(self.due, rhythm.last + limit + 1)
            elif pause > given_up:
                self._board.end_all(source.name, "It has sent nothing for a week, so it counts as retired.", at)
            elif (
                self._fixed_limit
                or newest > rhythm.last + limit // 2
                or rhythm.last - rhythm.first > _ESTABLISHED * limit
            ):
                usual = f" Its longest usual pause is {describe_span(rhythm.usual_pause() / SECOND)}."
                detail = f"No image has come for {describe_span(pause / SECOND)}.{'' if self._fixed_limit else usual}"
                self._board.begin(source.name, "silent", f"{detail} Check the camera and its connection.", at)
                self.due = min(self.due, rhythm.last + given_up + 1)
            else:
                self._awaits_image = True

    def _limit(self, source: Source) -> int:
        return self._fixed_limit or source.rhythm.limit()
