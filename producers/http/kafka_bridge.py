"""Connects the HTTP intake to Kafka. Other stages wait for an outage to end; here a request gets 503 instead."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.topic_identity import live_identity
from lookback.core.kafka.topic_specs import describe_needs
from lookback.core.kafka.topics import Topics, prepare_topics
from lookback.core.kafka.wire import Outgoing
from lookback.core.monitoring.monitor import Monitor
from lookback.core.settings.schema import Settings, Topic
from lookback.producers.http.errors import RefusedError, broker_down
from lookback.producers.http.image_index import ImageIndex
from lookback.producers.http.studio_store import StudioStore

logger = logging.getLogger(__name__)

_TUNING = {"linger.ms": 2, "queue.buffering.max.kbytes": 256 << 10, "queue.buffering.max.messages": 1_000_000}
_BATCH_ABOVE_SENDS, _BATCH_EVERY_S = 4, 0.04
"""With more sends in flight than this, new ones go in batches. A request to Kafka costs far more than a record."""
_PROBE_S = 1
_DOWN_AFTER_PROBES = 2


class KafkaBridge:
    def __init__(self, settings: Settings, monitor: Monitor, stop: threading.Event) -> None:
        self._settings, self._monitor, self._stop = settings, monitor, stop
        self._timeout_s = settings.seconds(settings.serve.timeout)
        self._connected = asyncio.Event()
        self._missed_probes = self._sends_in_flight = 0

    @property
    def is_up(self) -> bool:
        return self._connected.is_set() and self._missed_probes < _DOWN_AFTER_PROBES

    async def ready(self) -> None:
        """Wait until the stored state matches this broker's topics. Raises `RefusedError` if the broker is down."""
        if self._missed_probes >= _DOWN_AFTER_PROBES:
            raise broker_down("the broker does not answer")
        if not self._connected.is_set():
            try:
                await asyncio.wait_for(self._connected.wait(), self._timeout_s)
            except TimeoutError:
                raise broker_down(f"no answer within {self._settings.serve.timeout}") from None

    async def send(self, topic: Topic, records: Sequence[Outgoing]) -> None:
        """Return once the broker has every record. After a `RefusedError` it may have any of them."""
        await self.ready()
        for record in records if topic == "images" else ():
            if (size := len(record.value or b"")) > self._limit.bytes:
                detail = f"{(record.key or b'').decode()} is rejected. {self._limit.explain(size)}"
                raise RefusedError(413, "too_large", detail)
        self._sends_in_flight += 1
        try:
            if self._sends_in_flight > _BATCH_ABOVE_SENDS:
                await asyncio.sleep(-time.monotonic() % _BATCH_EVERY_S)
            async with asyncio.timeout(self._timeout_s):
                error = await self._produce(self._settings.topic(topic), records) if records else None
        except TimeoutError:
            raise broker_down(f"no answer within {self._settings.serve.timeout}") from None
        except BufferError:
            raise broker_down("too many records are waiting for the broker") from None
        except KafkaException as failure:
            error = failure.args[0]
        finally:
            self._sends_in_flight -= 1
        if error:
            raise self._explain(error, topic)
        self._monitor.counts[topic] += len(records)

    async def run(self, index: ImageIndex, studio: StudioStore) -> None:
        """Connect, then feed the index with predictions and rejections until a stop is asked for."""
        connecting = asyncio.ensure_future(asyncio.to_thread(self._connect))
        if not (await asyncio.wait([connecting], timeout=self._timeout_s))[0]:
            logger.warning("Waiting for Kafka at %s. Images and labels get 503 meanwhile.", self._settings.broker)
        cluster, topics = await connecting
        followed = [topics["predictions"], topics["rejected"]]
        first = await asyncio.to_thread(cluster.first_offsets, [p for topic in followed for p in topic.partitions])
        # The reader borrows the learner's group name, which the ACLs allow. It neither joins the group nor commits.
        with Reader(cluster, "learner", index.resume(followed, first), watch=followed) as reader:
            studio.resume(topics["labels"].id)
            self._connected.set()
            logger.info("Connected to Kafka at %s", self._settings.broker)
            helpers = asyncio.gather(
                asyncio.to_thread(self._poll_deliveries),
                asyncio.to_thread(self._probe, cluster),
                asyncio.to_thread(self._follow_wait, cluster, topics, index),
            )
            try:
                while not self._stop.is_set() and not helpers.done():
                    index.take(await asyncio.to_thread(reader.poll, 0.2), topics["predictions"].name)
            finally:
                self._stop.set()
                await helpers

    def _follow_wait(self, cluster: Cluster, topics: Topics, index: ImageIndex) -> None:
        """The server starts before the broker answers, so only now can it find out that the run has another wait."""
        if self._settings.wait == "auto" and (wait := live_identity(cluster, topics["images"]).get("wait")):
            index.keep_for(self._settings.duration(wait))

    def _connect(self) -> tuple[Cluster, Topics]:
        never_giving_up = self._settings.kafka.model_copy(update={"connect_timeout": "36500d"})
        cluster = Cluster(self._settings.model_copy(update={"kafka": never_giving_up}), self._stop)
        required = {
            "acks": "all",
            "message.timeout.ms": max(int(self._timeout_s * 1000), 100),
            "partitioner": "murmur2_random",
        }
        topics = prepare_topics(cluster)
        self._monitor.connect(cluster)
        self._limit = ImageLimit(topics)
        self._producer = cluster.client(Producer, _TUNING | {"batch.size": cluster.batch_bytes}, required)
        return cluster, topics

    def _produce(self, topic: str, records: Sequence[Outgoing]) -> asyncio.Future[KafkaError | None]:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[KafkaError | None] = loop.create_future()
        delivered = _delivery_callback(len(records), lambda error: loop.call_soon_threadsafe(_resolve, outcome, error))
        for record in records:
            self._producer.produce(topic, record.value, record.key, on_delivery=delivered, headers=record.headers)
        return outcome

    def _poll_deliveries(self) -> None:
        while not self._stop.is_set():
            self._producer.poll(0.1)

    def _probe(self, cluster: Cluster) -> None:
        while not self._stop.wait(_PROBE_S):
            was_up = self.is_up
            try:
                cluster.admin.describe_cluster(request_timeout=max(self._timeout_s / 2, _PROBE_S)).result()
                self._missed_probes = 0
            except KafkaException:
                self._missed_probes += 1
            cluster.admin.poll(0)
            if was_up and not self.is_up:
                logger.warning(
                    "Kafka at %s does not answer. Images and labels get 503 meanwhile.", self._settings.broker
                )
            elif self.is_up and not was_up:
                logger.info("Kafka answers again")

    def _explain(self, error: KafkaError, topic: Topic) -> RefusedError:
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            remedy = "Send a smaller one, or raise the topic's max.message.bytes."
            return RefusedError(413, "too_large", f"The record is too large for the topic of {topic}. {remedy}")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            logger.error("Kafka refused a record: %s\n%s", error.str(), describe_needs(self._settings))
        return broker_down(error.str())


def _delivery_callback(
    count: int, done: Callable[[KafkaError | None], object]
) -> Callable[[KafkaError | None, Message], None]:
    """A delivery callback that reports the first failure, or else the last success."""

    def delivered(error: KafkaError | None, _: Message) -> None:
        nonlocal count
        count -= 1
        if count == 0 or (error and count > 0):
            count = 0
            done(error)

    return delivered


def _resolve(outcome: asyncio.Future[KafkaError | None], error: KafkaError | None) -> None:
    if not outcome.done():
        outcome.set_result(error)
