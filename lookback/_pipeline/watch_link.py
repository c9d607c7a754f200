"""A live run with no Kafka: the watcher and the join, called in the learner's own process."""

import itertools
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.events import Image, Label, Labeled, Rejection
from lookback.core.settings.schema import Settings
from lookback.learner.learner import Outcome
from lookback.learner.storage.ledger import Ledger
from lookback.learner.stream.pace import BEHIND_AFTER
from lookback.learner.stream.ticks import LiveTicks, Tick, has_work
from lookback.processors.join import Output
from lookback.processors.sqlite_join import SqliteJoin
from lookback.producers.watch.late import LocalRun
from lookback.producers.watch.watcher import Watcher

_LONGEST_NAP_S = 0.1
_MOST_BYTES_A_TICK = 32 << 20


class WatchedLink:
    """The watcher and the join keep their state in the checkpoint's database, and all that they give out goes
    into the very next tick. So one commit covers every stage, and a crash neither loses nor repeats anything.
    """

    def __init__(
        self, settings: Settings, database: sqlite3.Connection, answers: Callable[[], list[Label]] = list
    ) -> None:
        """`answers` gives the labels that people have left at the desk."""
        self._settings, self._database, self._answers = settings, database, answers
        self._join = SqliteJoin(settings.wait_length, database)
        self._watcher: Watcher | None = None

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        if "topics" in position:
            raise LookbackError("This run was started on Kafka. Add its --broker, or give this run another --out.")
        self._clock, self._ticks = clock, LiveTicks(ticks, clock, next_tick)
        local = LocalRun(self._join.holds, self._predicted_digest)
        self._watcher = self._watcher or Watcher(self._settings, self._database, clock, local=local)

    def _predicted_digest(self, id_: str) -> int | None:
        entry = Ledger(self._database).find([id_]).get(id_)
        return entry.digest if entry else None

    def next(self, wake: int | None) -> Tick | None:
        assert self._watcher
        if not (tick := self._ticks.close()):
            time.sleep(min(self._ticks.left_s(), _LONGEST_NAP_S))
            return None
        now, size, room = tick.time, 0, self._ticks.pace.room

        def has_room() -> bool:
            has_time = len(tick.images) < room["images"] and len(tick.labeled) < room["labels"]
            return has_time and size <= _MOST_BYTES_A_TICK

        found = self._watcher.events(min(self._settings.tick_length, times.SECOND), has_room)
        for event in itertools.chain(self._watcher.with_photos(self._answers()), found):
            if isinstance(event, Image):
                tick.images.append(event)
                size += len(event.data)
            size += _add(tick, [event] if isinstance(event, Rejection) else self._join.join(event, now))
        _add(tick, self._join.expire(now))
        tick.lap("images" if tick.images else "labels")
        tick.time = self._clock.steady()
        return tick if has_work(tick, wake) else None

    def problems(self) -> list[str]:
        return self._watcher.problems() if self._watcher else []

    def unread(self) -> int:
        return self._watcher.unread() if self._watcher else 0

    def behind(self) -> int:
        """How many files and rows wait, if the learner has not kept up for some seconds."""
        since = self._ticks.pace.full_since
        return self.unread() if since and self._clock.steady() - since > BEHIND_AFTER else 0

    def ending(self) -> None:
        """A live run has no end."""

    def send(self, outcome: Outcome) -> None:
        """An embedded run has no topics, so its tables are the only output."""

    def position(self) -> dict[str, Any]:
        return {"embedded": True}


def _add(tick: Tick, outputs: list[Output]) -> int:
    """Add the join's outputs to the tick, and return the size of their images."""
    pairs = [output for output in outputs if isinstance(output, Labeled)]
    tick.labeled += pairs
    tick.rejections += [output for output in outputs if isinstance(output, Rejection)]
    return sum(len(pair.data) for pair in pairs)
