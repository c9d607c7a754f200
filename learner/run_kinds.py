"""All that the learner does differently in a replay and in a live run, apart from where its ticks come from."""

import logging
from collections.abc import Callable
from typing import Any

from lookback.core.clock import Clock, log_jump_since
from lookback.core.events import EXPIRED, Image
from lookback.core.settings.schema import Settings
from lookback.core.times import FOREVER, SECOND, Ticks, format_time
from lookback.learner.learner import Learner
from lookback.learner.storage.checkpoint import Store
from lookback.learner.stream.pace import TickPace
from lookback.learner.stream.ticks import Tick

logger = logging.getLogger(__name__)

_LEDGER_WAITS, _SHORTEST_LEDGER = 2, 3600 * SECOND
_USUAL_SKEW = 3600 * SECOND
_MOST_SOURCES_LOGGED = 20
_REST = 2 * SECOND
"""How long a live model goes without an update before it finishes the work that it has put off."""

MakeLearner = Callable[[Ticks, Callable[[Image, Tick], int]], Learner]


class Replay:
    """A replay's results depend on its data and settings alone. So it reads no clock, and takes no requests.

    Its ledger is never pruned, since its results must not depend on when the checkpoints fall.
    """

    takes_requests = False

    def __init__(self, ticks: Ticks, make_learner: MakeLearner) -> None:
        self.ticks, self.learner = ticks, make_learner(ticks, self.time_of)

    def time_of(self, image: Image, tick: Tick) -> int:
        """The image's time on the scale of the ticks."""
        return image.time

    def now(self, next_tick: int) -> int:
        """The time that the run has reached, on that scale."""
        return self.ticks.start(next_tick)

    def before_tick(self) -> int | None:
        """Returns the next tick that is needed even if no event comes."""
        return self.learner.wake_tick()

    def after_tick(self, tick: Tick) -> None:
        pass

    def stop(self, next_tick: int, finished: bool) -> None:
        if finished:  # An interrupted replay keeps its window of metrics open, so that it goes on to the same rows.
            self.learner.metrics.cut(next_tick)

    def state_dict(self) -> dict[str, Any]:
        return {}


class Live:
    """A live run follows the steady clock, takes requests, and prunes its ledger. Its methods are as in `Replay`."""

    takes_requests = True

    def __init__(
        self, settings: Settings, store: Store, clock: Clock, saved: dict[str, Any], make_learner: MakeLearner
    ) -> None:
        self._store, self._clock, self._wait = store, clock, settings.wait_length
        self.ticks = Ticks(saved.get("origin", clock.steady()), settings.tick_length)
        self._resumed_at = self._joined_until = -FOREVER
        if saved:
            reached = self.ticks.start(saved["next_tick"])
            self._resumed_at, wall = saved.get("clock", (reached, reached))  # Format 1 saved no clock.
            clock.resume(self._resumed_at)
            log_jump_since(wall, self._wait, clock)
        self._sources_logged: set[str | None] = set()
        self.learner = make_learner(self.ticks, self.time_of)
        self._keeps_every_id = settings.watch  # A photo in a watched folder takes its label at any time.
        self._version, self._rests_at = -1, FOREVER
        self._pace: TickPace | None = None
        self._kind = self.learner.model.kind

    def time_of(self, image: Image, tick: Tick) -> int:
        """A date is believed if it is at most `wait` old. Any other image counts as new, so that it is still learned.

        The steady clock stood still during a stop, so a backlog is placed no earlier than the restart.
        """
        age = tick.wall - image.time
        if not -_USUAL_SKEW <= age <= max(self._wait, _USUAL_SKEW):
            self._warn_of_date(image, tick)
        return max(tick.time - age, self._resumed_at) if 0 <= age <= self._wait else tick.time

    def now(self, next_tick: int) -> int:
        return self._clock.steady()

    def before_tick(self) -> int | None:
        self._settle_at_rest()
        if self._pace and self._kind != self.learner.model.kind:  # A promoted model may be far slower.
            self._kind = self.learner.model.kind
            self._pace.reset()
        wakes, metrics = [self.learner.wake_tick()], self.learner.metrics
        if any(metrics.counts.values()):  # Close the window of metrics on time, so that a lull hides no counts.
            wakes.append(metrics.window_end)
        if (due := self.learner.alerts.due()) < FOREVER:
            wakes.append(self.ticks.at(max(due, self.ticks.origin)))
        return min((wake for wake in wakes if wake is not None), default=None)

    def after_tick(self, tick: Tick) -> None:
        """Prune the ledger by the join's progress and not by the clock, so that an outage drops no correction."""
        self._pace = tick.pace
        if self._keeps_every_id:
            return
        expired = (one.time + self._wait for one in tick.rejections if one.reason == EXPIRED and one.time)
        for moment in (*(pair.time for pair in tick.labeled), *expired):
            self._joined_until = max(self._joined_until, min(moment - tick.skew, tick.time))
        self._store.ledger.prune_before = self._joined_until - max(_LEDGER_WAITS * self._wait, _SHORTEST_LEDGER)

    def stop(self, next_tick: int, finished: bool) -> None:
        self.learner.metrics.cut(next_tick)

    def state_dict(self) -> dict[str, Any]:
        return {"clock": (self._clock.steady(), self._clock.wall())}

    def _settle_at_rest(self) -> None:
        model, now = self.learner.model, self._clock.steady()
        if model.version != self._version:
            self._version, self._rests_at = model.version, now + _REST
        elif now >= self._rests_at:
            self._rests_at = FOREVER
            model.settle()
            self.learner.novelty.rest()

    def _warn_of_date(self, image: Image, tick: Tick) -> None:
        if image.source not in self._sources_logged and len(self._sources_logged) < _MOST_SOURCES_LOGGED:
            self._sources_logged.add(image.source)
            logger.warning(
                "The image %r%s is dated %s, and came at %s. Its labels count as usual. If that date is wrong, set "
                "the sender's clock: the tables keep the date, and measure the label's delay from it.",
                image.id,
                f" from {image.source!r}" if image.source else "",
                format_time(image.time),
                format_time(tick.wall),
            )
