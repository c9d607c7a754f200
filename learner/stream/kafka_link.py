"""The learner's side of Kafka: reads images, labeled examples and rejections, and writes predictions."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Image, Label, Labeled, Rejection, Watermark
from lookback.core.image_bytes import ABSENT
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Partition, listed_offsets, recreated, topic_infos
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.replay_header import ReplayHeader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics, prepare_topics
from lookback.core.kafka.watermarks import await_header, not_a_replay, read_watermark, refuse_watermark
from lookback.learner.learner import Outcome
from lookback.learner.reporting.rejections import STAGE
from lookback.learner.stream.ticks import LiveTicks, ReplayTicks, Tick, has_work

logger = logging.getLogger(__name__)

_POLL_S = 0.1
_RECORD_OVERHEAD_BYTES = 2000
_MOST_HELD_BYTES = 48 << 20

_ReadWatermark = Callable[[wire.Incoming], Watermark | None]


@contextlib.contextmanager
def connect(cluster: Cluster, header: ReplayHeader | None) -> Iterator["_ReplayLink | _LiveLink"]:
    """A link to the run's topics, once they are known to hold this run. Without a replay header the run is live."""
    topics = prepare_topics(cluster)
    with contextlib.ExitStack() as stack:
        if header:
            await_header(cluster, "learner", topics["images"], header.identity)
            yield _ReplayLink(cluster, topics, stack, partial(read_watermark, run=header.hash))
        else:
            yield _LiveLink(cluster, topics, stack, refuse_watermark)


class _Held(NamedTuple):
    offset: int
    size: int
    event: Image | Labeled | Rejection | Watermark


class _Backlog:
    """One partition's records that have been read and not yet used. A restart reads from the first."""

    def __init__(self) -> None:
        self.held: deque[_Held] = deque()
        self.size = 0

    def append(self, record: wire.Incoming, event: Image | Labeled | Rejection | Watermark) -> None:
        size = len(record.value or b"") + _RECORD_OVERHEAD_BYTES
        self.held.append(_Held(record.offset, size, event))
        self.size += size

    def pop(self) -> Image | Labeled | Rejection | Watermark:
        held = self.held.popleft()
        self.size -= held.size
        return held.event


class _KafkaLink:
    def __init__(
        self, cluster: Cluster, topics: Topics, stack: contextlib.ExitStack, read_watermark: _ReadWatermark
    ) -> None:
        self._cluster, self._topics, self._stack = cluster, topics, stack
        self._read_watermark = read_watermark
        self._inputs = [topics["images"], topics["labeled"], topics["rejected"]]
        self._images, self._labeled, self._rejected = (topic.name for topic in self._inputs)
        self._sender = Sender(cluster)
        self._backlogs: dict[Partition, _Backlog] = {}
        self.answers: Callable[[], list[Label]] = list
        """Gives the labels that people have left at a live run's desk. They go on the topic, as any others do."""

    def _open_reader(self, position: dict[str, Any]) -> None:
        if position.get("embedded"):
            raise LookbackError("This run was started without Kafka. Drop --broker, or give this run another --out.")
        stored = position.get("topics", {})
        offsets: dict[Partition, int] = {}
        for role, topic in zip(("images", "labeled", "rejected"), self._inputs, strict=True):
            if role not in stored:
                start = self._cluster.starting_offsets if role == "images" else self._cluster.first_offsets
                offsets |= start(topic.partitions)
            elif stored[role]["id"] != topic.id:
                raise recreated(topic.name)
            else:  # A partition that was added since is read whole.
                saved = dict(enumerate(stored[role]["offsets"]))
                offsets |= {partition: saved.get(partition[1], 0) for partition in topic.partitions}
        self._cluster.require_readable(offsets)
        self._reader = self._stack.enter_context(Reader(self._cluster, "learner", offsets, watch=self._inputs))
        logger.info("Predicting the images on %s", self._images)

    def _read(
        self, timeout_s: float
    ) -> Iterator[tuple[Partition, wire.Incoming, Image | Labeled | Rejection | Watermark]]:
        for record in self._reader.poll(timeout_s):
            event: Image | Labeled | Rejection | Watermark
            try:
                if record.topic == self._rejected:
                    event = wire.read_rejection(record)
                    if event.stage == STAGE:
                        continue  # The learner wrote this rejection, and has recorded it already.
                else:
                    read = wire.read_image if record.topic == self._images else wire.read_labeled
                    event = self._read_watermark(record) or read(record)
            except BadRecordError as error:
                event = wire.rejection_of(record, "image" if record.topic == self._images else "label", STAGE, error)
                self._sender.send(self._rejected, wire.write_rejection(event))
            yield (record.topic, record.partition), record, event

    def _backlog(self, partition: Partition) -> _Backlog:
        return self._backlogs.get(partition) or self._backlogs.setdefault(partition, _Backlog())

    def _throttle(self, partition: Partition, may_pause: bool) -> None:
        """Pause a partition that holds too much, and resume it well before it runs dry."""
        limit = _MOST_HELD_BYTES // self._topics["labeled"].partition_count
        limit //= 2 if self._reader.is_paused(partition) else 1
        self._reader.set_paused(partition, may_pause and self._backlog(partition).size > limit)

    def send(self, outcome: Outcome) -> None:
        topic = self._topics["predictions"].name
        for prediction in outcome.predictions.events() if outcome.predictions else ():
            self._sender.send(topic, wire.write_prediction(prediction))
        for rejection in outcome.rejections:
            self._sender.send(self._rejected, wire.write_rejection(rejection))
        self._sender.poll()

    def offsets(self) -> dict[Partition, int]:
        """In each partition, the first record that has not been used."""
        return self._reader.positions | {p: b.held[0].offset for p, b in self._backlogs.items() if b.held}

    def position(self) -> dict[str, Any]:
        self._sender.flush()
        offsets = self.offsets()
        return {
            "topics": {
                role: {"id": topic.id, "offsets": [offsets[p] for p in sorted(offsets) if p[0] == topic.name]}
                for role, topic in zip(("images", "labeled", "rejected"), self._inputs, strict=True)
            }
        }


class _ReplayLink(_KafkaLink):
    """Ticks close by the partitions' watermarks."""

    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._open_reader(position)
        self._spans = ticks
        self._ticks = ReplayTicks(ticks, [p for p in self._reader.positions if p[0] != self._rejected], next_tick)
        self._last_rejections: dict[Partition, int] | None = None

    def next(self, wake: int | None) -> Tick | None:
        tick = self._ticks.close(wake)
        if tick is None:
            self._fill()
            tick = self._ticks.close(wake)
        if tick:
            self._let_go(tick.rejections, self._spans.start(tick.index + 1))
        return tick

    def ending(self) -> list[Rejection] | None:
        if not self._ticks.is_over:
            return None
        # Each stage had its rejections acknowledged before it passed on the final watermark.
        self._last_rejections = self._last_rejections or self._cluster.end_offsets(self._topics["rejected"].partitions)
        if not self._reader.has_reached(self._last_rejections):
            return None
        rejections: list[Rejection] = []
        self._let_go(rejections, times.FOREVER)
        return rejections

    def _fill(self) -> None:
        for partition, backlog in self._backlogs.items():
            is_ahead = not self._ticks.is_over if partition[0] == self._rejected else self._ticks.is_ahead(partition)
            self._throttle(partition, is_ahead and bool(backlog.held))
        for partition, record, event in self._read(_POLL_S):
            if isinstance(event, Watermark):
                self._ticks.add_watermark(partition, event)
            elif record.offset == 0 and record.topic == self._images:
                raise not_a_replay(record.topic)
            elif not isinstance(event, Rejection) and not self._ticks.add(partition, event):
                continue
            # The open tick has the bytes, on disk if they are many. Only the time is needed here.
            self._backlog(partition).append(
                record, event._replace(data=ABSENT) if isinstance(event, Labeled) else event
            )

    def _let_go(self, rejections: list[Rejection], closed_until: int) -> None:
        """Drop what a restart will not need again. A rejection waits until its image has been seen."""
        for backlog in self._backlogs.values():
            while backlog.held:
                event = backlog.held[0].event
                if (event.reach - 1 if isinstance(event, Watermark) else event.time or 0) >= closed_until:
                    break
                backlog.pop()
                if isinstance(event, Rejection):
                    rejections.append(event)


class _LiveLink(_KafkaLink):
    """Ticks close by the steady clock.

    The join may be ahead of the learner. So the link holds the join's records, and asks where the topic of
    images ends. Once it has read the images up to there, each held label's image has been predicted.
    """

    def open(self, ticks: times.Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._open_reader(position)
        self._ticks = LiveTicks(ticks, clock, next_tick)
        self._held_until: dict[Partition, int] = {}
        self._image_ends: dict[TopicPartition, Future[Any]] = {}
        self._image_topic: dict[str, Future[Any]] = {}

    def next(self, wake: int | None) -> Tick | None:
        for label in self.answers():
            self._sender.send(self._topics["labels"].name, wire.write_label(label))
        self._fill(min(self._ticks.left_s(), _POLL_S))
        if not (tick := self._ticks.close()):
            return None
        ready = self._reader.positions.keys() & self._backlogs.keys()
        limits = {p: self._reader.positions[p] for p in ready if p[0] == self._images} | self._release()
        for partition, limit in limits.items():
            backlog = self._backlog(partition)
            while backlog.held and backlog.held[0].offset < limit:
                event = backlog.pop()
                if isinstance(event, Image):
                    tick.images.append(event)
                elif isinstance(event, Labeled):
                    tick.labeled.append(event)
                elif isinstance(event, Rejection):
                    tick.rejections.append(event)
        self._ask()
        return tick if has_work(tick, wake) else None

    def ending(self) -> None:
        """A live run has no end."""

    def _fill(self, timeout_s: float) -> None:
        for partition in self._backlogs:
            self._throttle(partition, may_pause=partition[0] != self._images)
        if sum(b.size for p, b in self._backlogs.items() if p[0] == self._images) > _MOST_HELD_BYTES:
            time.sleep(timeout_s)
            return
        for partition, record, event in self._read(timeout_s):
            self._backlog(partition).append(record, event)

    def _ask(self) -> None:
        """If any of the join's records are held, ask where the topic of images ends."""
        held = [p for p, backlog in self._backlogs.items() if backlog.held and p[0] != self._images]
        if held and not self._image_ends:
            self._held_until = {partition: self._reader.positions[partition] for partition in held}
            images = [partition for partition in self._reader.positions if partition[0] == self._images]
            self._image_ends = self._cluster.ask_offsets(images, OffsetSpec.latest())
            self._image_topic = self._cluster.ask_topics([self._images])

    def _release(self) -> dict[Partition, int]:
        """For each of the join's partitions, the offset up to which its held records may now be used."""
        answers = *self._image_ends.values(), *self._image_topic.values()
        if not self._image_ends or not all(answer.done() for answer in answers):
            return {}
        try:
            topic = topic_infos(self._image_topic).get(self._images)
            if not topic or topic.partition_count > len(self._image_ends):
                self._held_until = {}  # The join may have found a new partition before our reader has.
            elif not self._reader.has_reached(listed_offsets(self._image_ends)):
                return {}
        except KafkaException:
            self._held_until = {}
        self._image_ends = {}
        return self._held_until
