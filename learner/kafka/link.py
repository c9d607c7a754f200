"""The learner's side of Kafka: reads images, labeled examples and rejections, and writes predictions."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import Image, Label, Rejection, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Partition, recreated
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics
from lookback.learner.kafka.backlog import Backlog, Event
from lookback.learner.kafka.delegation import Delegation
from lookback.learner.learner import Learner, Outcome
from lookback.learner.reporting.rejections import STAGE
from lookback.learner.stream.fetching import Fetcher
from lookback.learner.stream.ticks import Tick

logger = logging.getLogger(__name__)

POLL_S = 0.1
_MOST_HELD_BYTES = 48 << 20

ReadWatermark = Callable[[wire.Incoming], Watermark | None]


class KafkaLink:
    """What a replay and a live run share. Call `serve` before `open`."""

    def __init__(
        self, cluster: Cluster, topics: Topics, stack: contextlib.ExitStack, read_watermark: ReadWatermark
    ) -> None:
        self.cluster, self._topics, self._stack = cluster, topics, stack
        self._read_watermark = read_watermark
        self._inputs = [topics["images"], topics["labeled"], topics["rejected"]]
        self._images, self._labeled, self._rejected = self._names = [topic.name for topic in self._inputs]
        self._sender = Sender(cluster)
        self._reader = stack.enter_context(Reader(cluster, "learner", {}, watch=self._inputs))
        self.fetcher = stack.enter_context(contextlib.closing(Fetcher(cluster.settings, cluster.stop)))
        self._backlogs: defaultdict[Partition, Backlog] = defaultdict(Backlog)
        self._full: set[Partition] = set()

    def serve(self, learner: Learner, answers: Callable[[], list[Label]] = list) -> None:
        """`answers` gives the labels that people have left at a live run's desk. They go on the topic, as any do."""
        self._learner, self._answers = learner, answers
        self.delegation = Delegation(self.cluster, self._reader, learner.model)

    def behind(self) -> int:
        """How many images wait, if the learner has not kept up for some seconds. A replay is never behind."""
        return 0

    def is_busy(self) -> bool:
        """Whether more images have been read than the learner had time for."""
        return any(backlog.held for partition, backlog in self._backlogs.items() if partition[0] == self._images)

    def _open_reader(self, position: dict[str, Any]) -> None:
        if position.get("embedded"):
            raise LookbackError("This run was started without Kafka. Drop --broker, or give this run another --out.")
        stored = position.get("topics", {})
        offsets: dict[Partition, int] = {}
        for role, topic in zip(("images", "labeled", "rejected"), self._inputs, strict=True):
            if role not in stored:
                start = self.cluster.starting_offsets if role == "images" else self.cluster.first_offsets
                offsets |= start(topic.partitions)
            elif stored[role]["id"] != topic.id:
                raise recreated(topic.name)
            else:  # A partition that was added since is read whole.
                saved = dict(enumerate(stored[role]["offsets"]))
                offsets |= {partition: saved.get(partition[1], 0) for partition in topic.partitions}
        self.cluster.require_readable(offsets)
        self._reader.read_from(offsets)
        logger.info("Predicting the images on %s", self._images)

    def _read(self, timeout_s: float) -> Iterator[tuple[Partition, int, Event]]:
        for record in self._reader.poll(timeout_s):
            if record.topic in self._names:
                if event := self._event(record):
                    yield (record.topic, record.partition), record.offset, event
            elif unwrapped := self.delegation.unwrap(record):
                partition, items = unwrapped
                for offset, item in items:
                    if event := item if isinstance(item, Image) else self._event(item):
                        yield partition, offset, event

    def _event(self, record: wire.Incoming) -> Event | None:
        try:
            if record.topic == self._rejected:  # The learner has recorded its own rejections already.
                return rejection if (rejection := wire.read_rejection(record)).stage != STAGE else None
            read = wire.read_image if record.topic == self._images else wire.read_labeled
            return self._read_watermark(record) or read(record)
        except BadRecordError as error:
            rejection = wire.rejection_of(record, "image" if record.topic == self._images else "label", STAGE, error)
            self._announce([rejection])
            return rejection

    def _throttle(self, may_pause: Iterable[Partition]) -> None:
        """Pause each of these partitions that holds too much, and resume it well before it runs dry."""
        limit = _MOST_HELD_BYTES // self._topics["labeled"].partition_count
        self._full = {p for p in may_pause if self._backlogs[p].size > limit // (2 if p in self._full else 1)}
        self._reader.pause_only(set(map(self.delegation.carrier, self._full)))

    def _fetch(self, tick: Tick, waits: bool) -> None:
        """Unless it `waits` out an outage, this raises `StoreError` and leaves the tick as it was."""
        images, lost_images = self.fetcher.images(tick.images, waits)
        tick.lap("images", len(lost_images))
        tick.labeled, lost_files = self.fetcher.labeled(tick.labeled, self._learner.ledger, waits)
        tick.lap("labels")
        tick.images = images
        tick.rejections += lost_images + lost_files
        self._announce(lost_images + lost_files)

    def _announce(self, rejections: list[Rejection]) -> None:
        for rejection in rejections:
            self._sender.send(self._rejected, wire.write_rejection(rejection))

    def send(self, outcome: Outcome) -> None:
        topic = self._topics["predictions"].name
        for prediction in outcome.predictions.events() if outcome.predictions else ():
            self._sender.send(topic, wire.write_prediction(prediction))
        self._announce(outcome.rejections)
        self._sender.poll()

    def _positions(self) -> dict[Partition, int]:
        """How far each partition of the inputs has been read."""
        return {partition: at for partition, at in self._reader.positions.items() if partition[0] in self._names}

    def offsets(self) -> dict[Partition, int]:
        """In each partition, the first record that has not been used."""
        return self._positions() | {partition: one.first() for partition, one in self._backlogs.items() if one.held}

    def position(self) -> dict[str, Any]:
        self._sender.flush()
        offsets = self.offsets()
        return {
            "topics": {
                role: {"id": topic.id, "offsets": [offsets[p] for p in sorted(offsets) if p[0] == topic.name]}
                for role, topic in zip(("images", "labeled", "rejected"), self._inputs, strict=True)
            }
        }
