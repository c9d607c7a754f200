"""The one learner loop. The embedded run and the Kafka run differ only in the `Link` that they give it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from lookback.core import times
from lookback.core.clock import Clock, log_jump_since
from lookback.core.events import EXPIRED, Rejection
from lookback.core.kafka.replay_header import REPLAY_ORIGIN
from lookback.core.settings.schema import Settings
from lookback.learner.control.controller import Controller
from lookback.learner.learner import Learner, Outcome
from lookback.learner.model.model import Model
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.migrations import upgrade_checkpoint
from lookback.learner.storage.packing import pack, unpack
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick

_MOST_ROWS_IN_MEMORY = 100_000
_LEDGER_WAITS, _SHORTEST_LEDGER = 2, 3600 * times.SECOND


class Link(Protocol):
    """Where ticks come from, and where predictions go."""

    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        """Start where a checkpoint left off. `position` is empty for a new run. A replay has no use for `clock`."""

    def next(self, wake: int | None) -> Tick | None:
        """The next tick that has events or is `wake`. None if none is ready after a short wait."""

    def ending(self) -> list[Rejection] | None:
        """Asked when `next` gave nothing. The last notices if the replay is over, else None."""

    def send(self, outcome: Outcome) -> None: ...

    def position(self) -> dict[str, Any]:
        """Wait until all that was sent is acknowledged, then say where a restart should read from."""


Observer = Callable[[int, Model, Rows], None]
"""Called after each tick of a replay to add rows of its own. Nothing flows back from it."""


class Loop:
    def __init__(
        self, settings: Settings, store: Store, model: Model, clock: Clock, origin: int = REPLAY_ORIGIN
    ) -> None:
        """`origin` is where a replay starts."""
        self._settings, self._store, self._clock = settings, store, clock
        saved = store.load()
        state = upgrade_checkpoint(unpack(*saved)) if saved else {}
        origin = state.get("origin", clock.steady() if settings.live else origin)
        self._ticks = times.Ticks(origin, settings.tick_length)
        self.learner = Learner(settings, self._ticks, store.ledger, model)
        if state:
            self.learner.load_state_dict(state["learner"])
        self._wait, self._joined_until = settings.duration(settings.wait), -times.FOREVER
        self._position: dict[str, Any] = state.get("position", {})
        self.next_tick: int = state.get("next_tick", 0)
        self.finished: bool = state.get("finished", False)
        self._controller = None
        if settings.live:  # A replay's results depend on its data and settings alone.
            reached = self._ticks.start(self.next_tick)
            steady, wall = state.get("clock") or (reached, reached)
            clock.resume(steady)
            log_jump_since(wall, self._wait, clock)
            self._controller = Controller(
                settings, store, self._ticks, clock, self.learner, state.get("last_request", "")
            )
        self._saved_tick, self._checkpoint_due = self.next_tick, 0.0

    def now(self) -> int:
        """The time that the run has reached, on the scale of its ticks."""
        return self._clock.steady() if self._settings.live else self._ticks.start(self.next_tick)

    def obey(self) -> None:
        """Carry out the waiting requests of a live run that is not running."""
        assert self._controller
        self._controller.obey(lambda wait: self._checkpoint(self._position, wait))

    def totals(self) -> Counter[str]:
        return self.learner.metrics.so_far()

    def run(
        self, link: Link, stop: threading.Event, observer: Observer | None, reports: Iterable[Callable[[], None]] = ()
    ) -> None:
        """Go on until the replay is over or `stop` is set. Each of `reports` is called after every step."""
        learner, metrics = self.learner, self.learner.metrics
        link.open(self._ticks, self.next_tick, self._position, self._clock)

        def commit(wait: bool) -> None:
            # Predictions are acknowledged first. After the commit, nothing would send them again.
            self._checkpoint(link.position(), wait)

        commit(True)
        while not (self.finished or stop.is_set()):
            if self._controller:
                self._controller.step(commit)
            wake = learner.wake_tick()
            if self._settings.live and any(metrics.counts.values()):
                wake = min(wake or metrics.window_end, metrics.window_end)  # So that a lull hides no counts.
            if tick := link.next(wake):
                link.send(learner.predict(tick))
                link.send(learner.learn(tick))
                if observer:
                    observer(tick.index, learner.model, learner.rows)
                if self._settings.live:
                    self._follow_join(tick)
                self.next_tick = tick.index + 1
            elif (rejections := link.ending()) is not None:
                learner.rejections.take(rejections, self._ticks.start(self.next_tick))
                self.finished = True
            if self._is_checkpoint_due() and (self.next_tick > self._saved_tick or learner.rows.count()):
                commit(False)
            self._store.settle(wait=False)
            for report in reports:
                report()
        if self.finished or self._settings.live:  # A paused replay must go on to write the same rows.
            metrics.cut(self.next_tick)
        if self._controller:
            self._controller.finish()
        commit(True)

    def _is_checkpoint_due(self) -> bool:
        is_time = time.monotonic() > self._checkpoint_due
        if self._settings.live:  # Predictions would wait for a save that is under way, or for a ledger that overflows.
            is_time = (is_time or self._store.ledger.fullness > 0.5) and not self._store.is_saving
        return is_time or self.learner.rows.count() > _MOST_ROWS_IN_MEMORY

    def _follow_join(self, tick: Tick) -> None:
        """The ledger is pruned by the join's progress, not the clock, so that an outage drops no correction.

        A replay's is never pruned: it is finite, and its results must not depend on when checkpoints fall.
        """
        expired = (
            rejection.time + self._wait
            for rejection in tick.rejections
            if rejection.reason == EXPIRED and rejection.time
        )
        for moment in (*(pair.time for pair in tick.labeled), *expired):
            self._joined_until = max(self._joined_until, min(moment - tick.skew, tick.time))

    def _checkpoint(self, position: dict[str, Any], wait: bool) -> None:
        self._store.ledger.prune_before = self._joined_until - max(_LEDGER_WAITS * self._wait, _SHORTEST_LEDGER)
        state = {
            "origin": self._ticks.origin,
            "next_tick": self.next_tick,
            "clock": (self._clock.steady(), self._clock.wall()),
            "finished": self.finished,
            "position": position,
            "last_request": self._controller.last_request if self._controller else "",
            "learner": self.learner.state_dict(),
        }
        shares_database = self._settings.watches_in_process
        self._store.commit(pack(state), self.learner.rows.drain(), wait or shares_database)
        self._saved_tick = self.next_tick
        self._checkpoint_due = time.monotonic() + self._settings.seconds(self._settings.output.checkpoint)
