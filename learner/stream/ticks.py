"""A tick's input, and the rules that cut a replay and a live stream into ticks."""

import heapq
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled, Rejection, Watermark, digest
from lookback.core.times import FOREVER, SECOND, Ticks
from lookback.learner.stream.pace import TickPace, Work
from lookback.learner.stream.spill import Spill

_MOST_BYTES_A_TICK = 32 << 20


@dataclass
class Tick:
    index: int
    time: int
    """The learner's "now", from which ages are measured. In a live run it is a reading of the steady clock."""
    images: list[Image] = field(default_factory=list)
    labeled: list[Labeled] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    """The inputs that other stages rejected or let expire."""
    learn: bool = True
    """False after a replay's last image: labels are then recorded, not learned."""
    skew: int = 0
    """How far the wall clock, which dates events, is ahead of `time`."""
    is_last: bool = False
    """Whether this is the tick of a replay's last image."""
    pace: TickPace | None = None
    """What bounds a live tick's time."""
    spans: int = 1
    """How many ticks' budget this one has. A tick that is crowded with images takes longer than its length."""
    skipped: int = 0
    """How many images were passed over just before it."""

    def lap(self, work: Work, count: int = 0) -> None:
        if self.pace:
            self.pace.lap(work, count)

    @property
    def wall(self) -> int:
        return self.time + self.skew


class LiveTicks:
    """Closes a tick once the steady clock has passed it."""

    def __init__(self, ticks: Ticks, clock: Clock, next_tick: int) -> None:
        self._ticks, self._clock, self._next_tick = ticks, clock, next_tick
        self.pace = TickPace(clock, ticks.length)

    def left_s(self) -> float:
        """How long until the next tick can close."""
        return max(self._ticks.start(self._next_tick + 1) - self._clock.steady(), 0) / SECOND

    def close(self) -> Tick | None:
        """The latest tick that is over, still empty. None if it has been closed before."""
        now = self._clock.steady()
        if (index := self._ticks.at(now) - 1) < self._next_tick:
            return None
        self.pace.begin()
        spans, self._next_tick = index + 1 - self._next_tick if self.pace.full_since else 1, index + 1
        return Tick(index, now, skew=self._clock.skew(), pace=self.pace, spans=spans)


def has_work(tick: Tick, wake: int | None) -> bool:
    has_events = tick.images or tick.labeled or tick.rejections or tick.skipped
    return bool(has_events) or (wake is not None and wake <= tick.index)


@dataclass
class _OpenTick:
    images: set[Image] = field(default_factory=set)
    copies: set[tuple[object, ...]] = field(default_factory=set)
    """What tells a copy of one of those images. Two copies may differ in origin, and in who has encoded them."""
    labeled: dict[tuple[object, ...], Labeled] = field(default_factory=dict)
    rejections: list[Rejection] = field(default_factory=list)
    spill: Spill = field(default_factory=lambda: Spill(_MOST_BYTES_A_TICK))


class ReplayTicks:
    """Closes a tick once every partition has passed it.

    However the events were spread over partitions, delayed or repeated, the same ticks come out.
    """

    def __init__(self, ticks: Ticks, partitions: Iterable[Hashable], next_tick: int) -> None:
        self._ticks = ticks
        self._reach = dict.fromkeys(partitions, -FOREVER)
        self._images_end = FOREVER
        self._open: dict[int, _OpenTick] = {}
        self._open_order: list[int] = []
        self.next_tick = next_tick

    def add_watermark(self, partition: Hashable, watermark: Watermark) -> None:
        self._reach[partition] = max(self._reach[partition], watermark.reach)
        if watermark.end:
            self._images_end = watermark.time

    def add(self, partition: Hashable, event: Image | Labeled) -> bool:
        """Hold an event for its tick. False if it lies behind a watermark, and so is a repeat."""
        if not (held := self._tick_for(partition, event.time)):
            return False
        if isinstance(event, Image):
            content = event.encoded.digest if event.encoded else event.data
            copy = event.id, event.time, event.source, digest(content) if isinstance(content, bytes) else content
            if copy not in held.copies:
                held.copies.add(copy)
                held.images.add(event._replace(origin=""))
        else:
            key = (event.id, event.label_time, event.label)
            if (data := held.spill.hold(event.data)) is not event.data:
                event = event._replace(data=data)
            if event.data or key not in held.labeled:
                held.labeled[key] = event
        return True

    def add_images(self, partition: Hashable, images: Sequence[Image]) -> None:
        """As `add`, for images of one tick that have no origin."""
        if images and (held := self._tick_for(partition, images[0].time)):
            held.images.update(images)

    def hold(self, event: Labeled | Rejection) -> None:
        """As `add`, for an event that comes by no partition. It is dropped if its tick has been closed."""
        if held := self._tick_at(event.time or 0):
            if isinstance(event, Labeled):
                held.labeled[event.id, event.label_time, event.label] = event
            else:
                held.rejections.append(event)

    def _tick_for(self, partition: Hashable, time: int) -> _OpenTick | None:
        return None if time < self._reach[partition] else self._tick_at(time)

    def _tick_at(self, time: int) -> _OpenTick | None:
        if (index := self._ticks.at(time)) < self.next_tick:
            return None
        if index not in self._open:
            self._open[index] = _OpenTick()
            heapq.heappush(self._open_order, index)
        return self._open[index]

    def close(self, wake: int | None) -> Tick | None:
        """The next tick that has events or is `wake`, if it is complete. Ticks before it are skipped."""
        candidates = self._open_order[:1]
        if wake is not None and self._ticks.start(wake) < self._images_end:
            candidates.append(wake)
        if not candidates or self._ticks.start((index := min(candidates)) + 1) > min(self._reach.values()):
            return None
        start = self._ticks.start(index)
        tick = Tick(
            index, start, learn=start < self._images_end, is_last=start + self._ticks.length == self._images_end
        )
        if index in self._open:
            held = self._open.pop(heapq.heappop(self._open_order))
            tick.images = sorted(held.images, key=attrgetter("time", "id"))
            tick.labeled, tick.rejections = list(held.labeled.values()), held.rejections
        self.next_tick = index + 1
        return tick

    def is_ahead(self, partition: Hashable) -> bool:
        """Whether this partition is ahead of another, so that reading more of it closes no tick."""
        return self._reach[partition] > min(self._reach.values())

    @property
    def is_over(self) -> bool:
        return not self._open and min(self._reach.values()) == FOREVER
