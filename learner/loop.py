"""The one learner loop.

An embedded run and a Kafka run differ only in their `Link`. How a live run differs from a replay is in `run_kinds`.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Image, Rejection
from lookback.core.formats.view_files import LISTING_FILE
from lookback.core.kafka.replay_header import REPLAY_ORIGIN
from lookback.core.settings.schema import Settings
from lookback.learner.asking.clerk import Clerk
from lookback.learner.control.controller import Controller, Moment
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.control.swaps import catch_up
from lookback.learner.learner import Learner, Outcome
from lookback.learner.model.model import Model
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.run_kinds import Live, Replay
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.rows import Rows
from lookback.learner.storage.saver import Saver
from lookback.learner.stream.ticks import Tick

_MOST_ROWS_IN_MEMORY = 100_000


class Link(Protocol):
    """Where ticks come from, and where predictions go."""

    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        """Start where a checkpoint left off. `position` is empty for a new run. A replay has no use for `clock`."""

    def next(self, wake: int | None) -> Tick | None:
        """The next tick that has events or is `wake`. None if none is ready after a short wait."""

    def ending(self) -> list[Rejection] | None:
        """The last rejections if the replay is over, else None. The loop asks when `next` gave nothing."""

    def send(self, outcome: Outcome) -> None: ...

    def position(self) -> dict[str, Any]:
        """Wait until all that was sent is acknowledged, then say where a restart should read from."""


Observer = Callable[[int, Predictions | None, Model, Rows], None]
"""Called after each tick of a replay to add rows of its own. Nothing flows back from it."""


class Loop:
    def __init__(
        self, settings: Settings, store: Store, model: Model, clock: Clock, origin: int = REPLAY_ORIGIN
    ) -> None:
        """`clock` is for a live run, and `origin` is where a replay starts."""
        self._store, self._clock = store, clock
        self._checkpoint_every = settings.checkpoint_length
        self._shares_database = settings.watches_in_process
        self._saver, saved = Saver(settings, clock), store.load()

        def make_learner(ticks: times.Ticks, time_of: Callable[[Image, Tick], int]) -> Learner:
            return Learner(settings, ticks, store.ledger, store.archive, store.waiting, model, time_of)

        self._kind = (
            Live(settings, store, clock, saved, make_learner)
            if settings.live
            else Replay(times.Ticks(saved.get("origin", origin), settings.tick_length), make_learner)
        )
        self.learner = self._kind.learner
        self._position: dict[str, Any] = saved.get("position", {})
        self.next_tick: int = saved.get("next_tick", 0)
        self.finished: bool = saved.get("finished", False)
        self._saved_tick, self._checkpoint_due = self.next_tick, -times.FOREVER
        if saved:
            self.learner.load_state_dict(saved["learner"], self.now(), list_snapshots(store.folder))
        if reached := saved.get("reached_version"):
            catch_up(self.learner, reached)
        self.clerk = Clerk(store.folder, self.learner, saved.get("clerk")) if settings.live else None
        last_request = saved.get("last_request", "")
        self._controller = Controller(settings, store, clock, self.learner, self._moment, last_request)

    def now(self) -> int:
        """The time that the run has reached, on the scale of its ticks."""
        return self._kind.now(self.next_tick)

    def obey(self) -> None:
        """Carry out the waiting requests of a run that is not running."""

        def commit(wait: bool) -> None:
            if any(self.learner.metrics.counts.values()):  # No tick will come to close the window.
                self.next_tick += 1
                self.learner.metrics.cut(self.next_tick)
            self._checkpoint(self._position, wait)
            if self.finished:
                self._store.mark_finished()

        self._controller.obey(commit)
        (self._store.folder / LISTING_FILE).unlink(missing_ok=True)  # Whoever next needs it makes it anew.

    def _moment(self) -> Moment:
        return Moment(self.next_tick, self.now())

    def totals(self) -> Counter[str]:
        return self.learner.metrics.so_far()

    def run(
        self, link: Link, stop: threading.Event, observer: Observer | None, reports: Iterable[Callable[[], None]] = ()
    ) -> None:
        """Go on until the replay is over or `stop` is set. Each of `reports` is called after every step."""
        learner, kind = self.learner, self._kind
        link.open(kind.ticks, self.next_tick, self._position, self._clock)

        def commit(wait: bool) -> None:
            # Predictions are acknowledged first. After the commit, nothing would send them again.
            self._checkpoint(link.position(), wait)

        commit(True)
        while not (self.finished or stop.is_set()):
            if kind.takes_requests:
                self._controller.step(commit)
            if tick := link.next(kind.before_tick()):
                link.send(predicted := learner.predict(tick))
                link.send(learner.learn(tick))
                if observer:
                    observer(tick.index, predicted.predictions, learner.model, learner.rows)
                kind.after_tick(tick)
                self.next_tick = tick.index + 1
            elif (rejections := link.ending()) is not None:
                learner.rejections.take(rejections, self.now())
                self.finished = True
            if self._is_checkpoint_due():
                commit(False)
            self._store.finish_commit(wait=False)
            if self.clerk:
                self.clerk.step(self.next_tick, self._store.is_saving)
            for report in reports:
                report()
        kind.stop(self.next_tick, self.finished)
        self._controller.finish()
        commit(True)
        if self.clerk:
            self.clerk.publish_saved()
        else:
            (self._store.folder / LISTING_FILE).unlink(missing_ok=True)

    def _is_checkpoint_due(self) -> bool:
        rows = self.learner.rows.count()
        if self.next_tick == self._saved_tick and not rows:
            return False
        # Predictions should wait neither for a ledger that overflows nor for a save that is under way.
        is_wanted = self._clock.steady() > self._checkpoint_due or self._store.fullness > 0.5
        return (is_wanted and not self._store.is_saving) or rows > _MOST_ROWS_IN_MEMORY

    def _checkpoint(self, position: dict[str, Any], wait: bool) -> None:
        state = {
            "clerk": self.clerk and self.clerk.before_checkpoint(self.next_tick),
            "origin": self._kind.ticks.origin,
            "next_tick": self.next_tick,
            "finished": self.finished,
            "position": position,
            "learner": self.learner.state_dict(),
            "last_request": self._controller.last_request,
            **self._kind.state_dict(),
        }
        # After a crash, the archive can teach an older model again only the images that it still has.
        is_needed_whole = wait or self.learner.keeper.dropped_version > self._saver.saved_version
        packed, is_whole = self._saver.pack(state, is_needed_whole)
        self._store.commit(packed, self.learner.rows.drain(), wait or self._shares_database, is_whole)
        self._saved_tick, self._checkpoint_due = self.next_tick, self._clock.steady() + self._checkpoint_every
