"""The learner's link to a live run on Kafka. Ticks close by the steady clock, and each takes what it has time for."""

import itertools
import logging
import random
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled, Rejection
from lookback.core.image_bytes import Reference
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Partition
from lookback.core.objects import StoreError
from lookback.learner.kafka.link import POLL_S, KafkaLink
from lookback.learner.kafka.marks import Marks
from lookback.learner.stream.pace import BEHIND_AFTER
from lookback.learner.stream.ticks import LiveTicks, Tick, has_work

logger = logging.getLogger(__name__)

_ASK_EVERY = _RETRY_AFTER = times.SECOND
_LONGEST_HOLD = times.SECOND
"""A learner that is further behind takes a label as soon as its own image is predicted."""
_MOST_REJECTIONS_A_TICK = 2000


class _Unfetched(NamedTuple):
    """What a tick left behind because the object store was down."""

    images: list[Image]
    labeled: list[Labeled]
    offsets: dict[Partition, int]
    retry_at: int


class LiveLink(KafkaLink):
    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._open_reader(position)
        self._clock, self._ticks = clock, LiveTicks(ticks, clock, next_tick)
        self._marks = Marks(self.cluster, self._images)
        settings = self.cluster.settings
        self._skip_after = settings.overload.skip_after and settings.duration(settings.overload.skip_after)
        self._has_skipped = bool(self._learner.metrics.so_far()["skipped"])
        self._unfetched: _Unfetched | None = None
        self._fetched_back = 0
        """How many skipped images the last tick predicted because their labels had come."""

    def next(self, wake: int | None) -> Tick | None:
        for label in self._answers():
            self._sender.send(self._topics["labels"].name, wire.write_label(label))
        if self._unfetched:
            time.sleep(min(self._ticks.left_s(), POLL_S))
        else:
            self._fill()
        if not (tick := self._ticks.close()):
            return None
        if not self._unfetched:
            offsets = self._load(tick)
            self._try_to_fetch(tick, offsets)
        elif tick.time > self._unfetched.retry_at:
            tick.images, tick.labeled = self._unfetched.images, self._unfetched.labeled
            self._try_to_fetch(tick, self._unfetched.offsets)
        return tick if has_work(tick, wake) else None

    def offsets(self) -> dict[Partition, int]:
        return super().offsets() | (self._unfetched.offsets if self._unfetched else {})

    def ending(self) -> None:
        """A live run has no end."""

    def behind(self) -> int:
        if self._delay() < BEHIND_AFTER:
            return 0
        used = self.offsets()
        return sum(max(end - used[partition], 0) for partition, end in self._marks.ahead[-1].images.items())

    def _fill(self) -> None:
        if self.delegation.step():  # What is held may be of the old encoder, and the new one has another pace.
            self._move({p: offset for p, offset in self.offsets().items() if p[0] == self._images})
            self._ticks.pace.reset()
        self._throttle(list(self._backlogs))
        for partition, offset, event in self._read(min(self._ticks.left_s(), POLL_S)):
            self._backlogs[partition].append(offset, event)

    def _load(self, tick: Tick) -> dict[Partition, int]:
        """Give the tick its events. Returns the offsets from which they could be read again."""
        if self._skip_after and self._delay() > self._skip_after:
            self._skip(tick)
        offsets = self.offsets()
        self._take_images(tick)
        self._marks.advance(self.offsets())
        self._take_joined(tick)
        holds_any = any(backlog.held for backlog in self._backlogs.values())
        if holds_any or tick.time - self._marks.asked_at > _ASK_EVERY:
            self._marks.ask(self._positions(), tick.time)
        return offsets

    def _try_to_fetch(self, tick: Tick, offsets: dict[Partition, int]) -> None:
        """While the store is down, no more is taken. Empty ticks go on, and with them updates and requests."""
        try:
            self._fetch(tick, waits=False)
            self._unfetched = None
        except StoreError:
            named = [image for image in tick.images if isinstance(image.data, Reference)]
            self._unfetched = _Unfetched(named, tick.labeled, offsets, self._clock.steady() + _RETRY_AFTER)
            tick.images, tick.labeled = [one for one in tick.images if not isinstance(one.data, Reference)], []

    def _delay(self) -> int:
        """How long the oldest image that is not predicted has waited, at least."""
        return self._clock.steady() - self._marks.ahead[0].time if self._marks.ahead else 0

    def _move(self, offsets: dict[Partition, int]) -> None:
        for partition in offsets:
            self._backlogs.pop(partition, None)
        self.delegation.move(offsets)

    def _skip(self, tick: Tick) -> None:
        used = self.offsets()
        ends = {partition: end for partition, end in self._marks.ahead[-1].images.items() if end > used[partition]}
        tick.skipped = sum(end - used[partition] for partition, end in ends.items())
        self._move(ends)
        if tick.skipped and not self._has_skipped:
            self._has_skipped = True
            logger.warning(
                "Skipped %s images, as overload.skip_after asks. One that gets a label is predicted and learned then. "
                "`lookback summary` counts all that are skipped.",
                f"{tick.skipped:,}",
            )

    def _take_images(self, tick: Tick) -> None:
        room = max(self._ticks.pace.room["images"] - self._fetched_back, 1)
        self._take(tick, {p: list(one.held) for p, one in self._backlogs.items() if p[0] == self._images}, room)

    def _take_joined(self, tick: Tick) -> None:
        cleared, room = self._marks.cleared, self._ticks.pace.room
        held = {partition: backlog.held for partition, backlog in self._backlogs.items()}
        notices = {p: [at for at in own if at < cleared.get(p, 0)] for p, own in held.items() if p[0] == self._rejected}
        self._take(tick, notices, _MOST_REJECTIONS_A_TICK)
        ids = {
            partition: {at: event.id if isinstance(event, Labeled) else None for at, event in own.items()}
            for partition, own in held.items()
            if partition[0] == self._labeled
        }
        is_late, seen = self._delay() > _LONGEST_HOLD, set()
        if is_late or self._has_skipped:
            seen = self._predicted([id_ for own in ids.values() for id_ in own.values() if id_], tick)
        usable = {
            partition: [at for at, id_ in own.items() if at < cleared.get(partition, 0) or (is_late and id_ in seen)]
            for partition, own in ids.items()
        }
        if self._has_skipped:  # A skipped image's label costs a prediction. Those may take half of the images' share.
            missed = dict.fromkeys(ids[p][at] for p, own in usable.items() for at in own if ids[p][at] not in seen)
            later = set(list(missed)[max(room["images"] // 2, 1) :])
            usable = {p: [at for at in own if ids[p][at] not in later] for p, own in usable.items()}
        self._take(tick, usable, room["labels"])
        self._fetch_back(tick)

    def _predicted(self, ids: Iterable[str], tick: Tick) -> set[str]:
        """Those of the ids that the learner has seen or sees in this tick, and perhaps others of that kind."""
        return self._learner.ledger.find(ids).keys() | {image.id for image in tick.images}

    def _take(self, tick: Tick, offsets: dict[Partition, list[int]], room: int) -> None:
        """The partitions take turns, so that no camera waits for another."""
        lanes = [[(partition, at) for at in own[:room]] for partition, own in offsets.items() if own]
        random.shuffle(lanes)
        turns = itertools.chain.from_iterable(itertools.zip_longest(*lanes))
        for partition, offset in itertools.islice(filter(None, turns), room):
            event = self._backlogs[partition].pop(offset)
            if isinstance(event, Image):
                tick.images.append(event)
            elif isinstance(event, Labeled):
                tick.labeled.append(event)
            elif isinstance(event, Rejection):
                tick.rejections.append(event)

    def _fetch_back(self, tick: Tick) -> None:
        """A label brings its image along. If that was skipped, or not yet in the store, it is predicted now."""
        brought = {p.id: p for p in tick.labeled if (self._has_skipped and p.data) or isinstance(p.data, Reference)}
        seen = self._predicted(brought, tick) if brought else set()
        missed = [Image(id_, pair.image_time, pair.data) for id_, pair in brought.items() if id_ not in seen]
        tick.images += missed
        self._fetched_back = len(missed)
