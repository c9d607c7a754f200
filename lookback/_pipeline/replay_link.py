"""The producer, the injector and the join, called in the learner's own process."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from lookback.core.clock import Clock
from lookback.core.events import Image, Label, Labeled, Rejection, Watermark
from lookback.core.settings.schema import Settings
from lookback.core.times import Ticks
from lookback.learner.learner import Outcome
from lookback.learner.stream.ticks import ReplayTicks, Tick
from lookback.processors.join import Output
from lookback.processors.memory_join import MemoryJoin
from lookback.producers.injector.delays import Delays
from lookback.producers.injector.rule import Injector, PendingInMemory
from lookback.producers.replay.pace import ReplayPace
from lookback.producers.replay.plan import Batch, Plan

_LONGEST_NAP_S = 0.1


class EmbeddedLink:
    """The stages before the learner are pure, so a resumed run simply plays them again from the start."""

    def __init__(self, settings: Settings, plan: Plan) -> None:
        self._plan = plan
        self._delays = Delays(settings, plan.ticks, plan.header.second_task_tick)
        self._injector = Injector(self._delays, PendingInMemory())
        self._join = MemoryJoin(settings.wait_length, labels_are_final=not plan.stream.history)
        self._pace = ReplayPace(settings.tick_length, settings.speed)
        self._rejections: deque[Rejection] = deque()

    def open(self, ticks: Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._ticks = ReplayTicks(ticks, ("images", "labeled"), next_tick)
        self._upstream = self._play(next_tick)
        self._sent_before: int = position.get("notices", 0)
        self._rejection_count = 0

    def next(self, wake: int | None) -> Tick | None:
        tick = self._ticks.close(wake)
        if tick is None:
            next(self._upstream, None)
            tick = self._ticks.close(wake)
        while tick and self._rejections and (self._rejections[0].time or 0) <= tick.time:
            tick.rejections.append(self._rejections.popleft())
        return tick

    def ending(self) -> list[Rejection] | None:
        return list(self._rejections) if self._ticks.is_over else None

    def send(self, outcome: Outcome) -> None:
        """An embedded run has no topics, so its tables are the only output."""

    def position(self) -> dict[str, Any]:
        """How many rejections the learner has had, so that a resumed run does not hand them over again."""
        return {"notices": max(self._sent_before, self._rejection_count - len(self._rejections))}

    def _play(self, first_paced_tick: int) -> Iterator[None]:
        """Each step moves the producer, the injector and the join on by one batch."""
        for batch in self._plan.batches(by_reference=True):
            while batch.tick >= first_paced_tick and (wait_s := self._pace.wait_s(batch.tick)):
                time.sleep(min(wait_s, _LONGEST_NAP_S))
                yield
            self._deliver(batch.rejections)
            images = batch.images
            self._ticks.add_images("images", images)
            self._ticks.add_watermark("images", batch.watermark)
            self._hold(batch)
            released = None
            while released != batch.watermark.reach:
                labels, released = self._injector.release(batch.watermark.reach)
                labels_watermark = batch.watermark if released == batch.watermark.reach else Watermark(released)
                self._pass(images, labels, batch.watermark, labels_watermark)
                images = []
                yield

    def _hold(self, batch: Batch) -> None:
        for truth in batch.truth:
            self._injector.hold(truth)

    def _pass(
        self, images: list[Image], labels: list[Label], images_watermark: Watermark, labels_watermark: Watermark
    ) -> None:
        self._deliver(self._join.join(images, labels))
        expired, watermark = self._join.advance(images_watermark, labels_watermark)
        self._deliver(expired)
        self._ticks.add_watermark("labeled", watermark)

    def _deliver(self, outputs: list[Output] | list[Rejection]) -> None:
        for output in outputs:
            if isinstance(output, Labeled):
                self._ticks.add("labeled", output)
                continue
            self._rejection_count += 1
            if self._rejection_count > self._sent_before:
                self._rejections.append(output)
