"""`lookback encode`: decodes and embeds images for the learner, as one of a consumer group.

A worker keeps no state. The learner's heartbeat carries an order, which says which encoder to use and how far the
learner has got in each partition of `images`. A worker that takes over a partition starts there. The learner drops
what it gets twice, so a crash or a rebalance costs a moment's work and nothing else.
"""

import contextlib
import logging
import threading
import time
from collections import defaultdict

from lookback.core.events import Image
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Partition, TopicInfo
from lookback.core.kafka.encoded import Batch, Item, write_batch
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import prepare_topics
from lookback.core.monitoring.heartbeat import ENDED, Order
from lookback.core.monitoring.heartbeat_topic import HeartbeatReader
from lookback.core.monitoring.monitor import Monitor, monitoring
from lookback.core.settings.schema import Settings
from lookback.learner.model.encoders.encoder import Encoder
from lookback.learner.stream.fetching import Fetcher
from lookback.learner.workers.encoding import encode_records
from lookback.learner.workers.membership import Membership
from lookback.learner.workers.ordered_encoder import ordered_encoder

logger = logging.getLogger(__name__)

_POLL_S = 0.1
_STEP_S, _FIRST_STEP, _LARGEST_STEP = 0.5, 8, 512
"""A step takes as many records as it can encode in about this time."""
_MOST_AHEAD = 20_000
"""How many records of a partition may be encoded before the learner takes them."""
_LEARNER_SILENCE_S = _IDLE_S = 30
_MANY_LEFT = 8
_LEAVES_ALL = (
    "It leaves its images to the learner, since it cannot fetch or decode them. Give it the learner's objects.allow "
    "and keys. For images of over 8 bits, give the run a model.range."
)


def run_encoder(settings: Settings, stop: threading.Event) -> None:
    with monitoring(settings, "encoder", stop) as monitor, contextlib.ExitStack() as stack:
        # A live run needs the least of its topics, so a worker need not be told the run's kind.
        cluster = Cluster(settings.model_copy(update={"live": True}), stop)
        logger.info("Waiting for the learner of the run %r to say which encoder it has", settings.name)
        while not cluster.topics([settings.topic("status")]):
            if stop.wait(0.5):
                return
        encoded = prepare_topics(cluster, "encoded")["encoded"]
        monitor.connect(cluster)
        heartbeats = stack.enter_context(contextlib.closing(HeartbeatReader(cluster)))
        worker = _Worker(cluster, encoded, monitor, stack)
        while not stop.is_set():
            heartbeats.read()
            learner = next(iter(heartbeats.heard("learner", _LEARNER_SILENCE_S)), None)
            if learner and learner.state == "finished":
                return
            worker.step(learner.order if learner and learner.state not in ENDED else None)


class _Worker:
    def __init__(self, cluster: Cluster, encoded: TopicInfo, monitor: Monitor, stack: contextlib.ExitStack) -> None:
        self._cluster, self._encoded, self._monitor, self._stack = cluster, encoded, monitor, stack
        self._settings, self._images = cluster.settings, cluster.settings.topic("images")
        self._reader, self._sender = stack.enter_context(Reader(cluster, "encoder", {})), Sender(cluster)
        self._fetcher = stack.enter_context(contextlib.closing(Fetcher(cluster.settings, cluster.stop)))
        monitor.outages = self._fetcher.problems
        self._encoder: Encoder | None = None
        self._membership: Membership | None = None
        self._order_id, self._step, self._commit_at = "", _FIRST_STEP, 0.0
        self._left_in_a_row, self._idle_warning_at = 0, 0.0
        self._owned: set[Partition] = set()
        self._sent: dict[Partition, int] = {}
        """For each partition at work, where the next batch starts."""

    def step(self, order: Order | None) -> None:
        if order and order.recipe != self._monitor.recipe:
            self._encoder, self._step = ordered_encoder(self._settings, order), _FIRST_STEP
            self._membership = self._membership or self._stack.enter_context(
                contextlib.closing(Membership(self._cluster))
            )
            self._monitor.recipe, self._idle_warning_at = order.recipe, time.monotonic() + _IDLE_S
            logger.info("Encoding with %s", order.model["backbone"] or "no backbone, to pixels")
        self._follow(order)
        if self._encoder and order and self._sent:
            self._encode(self._encoder, order)
        else:
            self._cluster.stop.wait(_POLL_S)
        self._sender.poll()
        self._monitor.pulse(self._sent)

    def _follow(self, order: Order | None) -> None:
        """Read the partitions that the group has dealt to this worker, from where the learner needs them."""
        if not self._membership:
            return
        self._membership.poll()
        if (owned := self._membership.partitions) != self._owned:
            self._owned = set(owned)
            logger.info("Encoding partitions: %s", ", ".join(str(number) for _, number in sorted(owned)) or "none")
        if owned:
            self._idle_warning_at = time.monotonic() + _IDLE_S
        elif order and order.positions and time.monotonic() > self._idle_warning_at:
            self._idle_warning_at = float("inf")
            logger.warning("This worker is a spare: other workers have all partitions of %s", self._images)
        ordered = {(self._images, number): offset for number, offset in order.positions.items()} if order else {}
        wanted = {partition: offset for partition, offset in ordered.items() if partition in owned}
        kept = wanted.keys() if order and order.id == self._order_id else ()
        self._order_id = order.id if order else ""
        self._reader.drop(dropped := [partition for partition in self._sent if partition not in kept])
        self._sent = {partition: offset for partition, offset in self._sent.items() if partition not in dropped}
        if starts := {p: offset for p, offset in wanted.items() if offset > self._sent.get(p, -1)}:
            self._reader.read_from(starts)
            self._sent |= starts
        self._reader.pause_only({p for p, offset in self._sent.items() if offset > wanted[p] + _MOST_AHEAD})
        if time.monotonic() > self._commit_at:
            self._commit_at = time.monotonic() + 1
            self._membership.commit(wanted)

    def _encode(self, encoder: Encoder, order: Order) -> None:
        records, started = self._reader.poll(_POLL_S, self._step), time.monotonic()
        results = encode_records(records, encoder, self._fetcher.files, order.picture)
        items: defaultdict[Partition, list[Item]] = defaultdict(list)
        for record, result in zip(records, results, strict=True):
            items[record.topic, record.partition].append((record.offset, result))
        for partition, start in self._sent.items():
            if (end := self._reader.positions[partition]) > start:
                batch = Batch(partition[1], start, end, items[partition])
                for outgoing in write_batch(batch, order.id, self._encoded.max_bytes):
                    self._sender.send(self._encoded.name, outgoing, partition[1] % self._encoded.partition_count)
                self._sent[partition] = end
        self._count(results)
        if records:
            fitting = len(records) * _STEP_S / max(time.monotonic() - started, 1e-6)
            self._step = round(max(min(fitting, 2 * self._step, _LARGEST_STEP), _FIRST_STEP))

    def _count(self, results: list[Image | wire.Incoming]) -> None:
        self._monitor.counts["images"] += (encoded := sum(isinstance(result, Image) for result in results))
        left = sum(not (isinstance(result, Image) or wire.is_watermark(result)) for result in results)
        self._left_in_a_row = 0 if encoded else self._left_in_a_row + left
        problems = [_LEAVES_ALL] if self._left_in_a_row >= _MANY_LEFT else []
        if problems and not self._monitor.problems:
            logger.warning("This worker does not help. %s", _LEAVES_ALL)
        self._monitor.problems = problems
