"""The learner's link to a replay on Kafka. Ticks close by the partitions' watermarks."""

from typing import Any

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Labeled, Rejection, Watermark
from lookback.core.image_bytes import ABSENT
from lookback.core.kafka.cluster import Partition
from lookback.core.kafka.watermarks import not_a_replay
from lookback.learner.kafka.link import POLL_S, KafkaLink
from lookback.learner.stream.ticks import ReplayTicks, Tick


class ReplayLink(KafkaLink):
    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._open_reader(position)
        self._spans = ticks
        self._ticks = ReplayTicks(ticks, [p for p in self._positions() if p[0] != self._rejected], next_tick)
        self._last_rejections: dict[Partition, int] | None = None

    def next(self, wake: int | None) -> Tick | None:
        tick = self._ticks.close(wake)
        if tick is None:
            self._fill()
            tick = self._ticks.close(wake)
        if tick:
            self._let_go(tick.rejections, self._spans.start(tick.index + 1))
            self._fetch(tick, waits=True)
        return tick

    def ending(self) -> list[Rejection] | None:
        if not self._ticks.is_over:
            return None
        # Each stage had its rejections acknowledged before it passed on the final watermark.
        self._last_rejections = self._last_rejections or self.cluster.end_offsets(self._topics["rejected"].partitions)
        if not self._reader.has_reached(self._last_rejections):
            return None
        rejections: list[Rejection] = []
        self._let_go(rejections, times.FOREVER)
        return rejections

    def _is_ahead(self, partition: Partition) -> bool:
        return not self._ticks.is_over if partition[0] == self._rejected else self._ticks.is_ahead(partition)

    def _fill(self) -> None:
        self.delegation.step()
        self._throttle([partition for partition in self._backlogs if self._is_ahead(partition)])
        for partition, offset, event in self._read(POLL_S):
            if isinstance(event, Watermark):
                self._ticks.add_watermark(partition, event)
            elif offset == 0 and partition[0] == self._images:
                raise not_a_replay(self._images)
            elif not isinstance(event, Rejection) and not self._ticks.add(partition, event):
                continue
            # The open tick has the bytes, on disk if they are many. Only the time is needed here.
            self._backlogs[partition].append(
                offset, event._replace(data=ABSENT) if isinstance(event, Labeled) else event
            )

    def _let_go(self, rejections: list[Rejection], closed_until: int) -> None:
        """Drop what a restart will not need again. A rejection waits until its image has been seen."""
        for backlog in self._backlogs.values():
            while backlog.held:
                event = backlog.held[offset := backlog.first()]
                if (event.reach - 1 if isinstance(event, Watermark) else event.time or 0) >= closed_until:
                    break
                backlog.pop(offset)
                if isinstance(event, Rejection):
                    rejections.append(event)
