"""Writes to Kafka, and says for certain when the broker has it all."""

import contextlib
import time
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster, Partition, recreated
from lookback.core.kafka.topic_specs import AHEAD_LIMIT
from lookback.core.kafka.wire import Outgoing

_BY_KEY = -1

_TUNING = {"linger.ms": 5, "queue.buffering.max.kbytes": 64 << 10}
_REQUIRED = {
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,  # No watermark may be stored after a record before it has failed.
    # A broker that refuses our first batch, being not yet the leader, takes the second whatever its sequence number.
    # librdkafka then reports the first as delivered: https://github.com/apache/kafka/pull/23234
    "max.in.flight.requests.per.connection": 1,
    "message.timeout.ms": 0,
    "partitioner": "murmur2_random",  # As Java and aiokafka do. librdkafka's own default differs.
}
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._FATAL)
_GONE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION)


class Sender:
    def __init__(self, cluster: Cluster) -> None:
        self.last_offsets: dict[Partition, int] = {}
        """For each partition, the offset of the latest acknowledged record that was sent with `track`."""
        self._cluster = cluster
        self._failures: list[tuple[KafkaError, Message]] = []
        self._producer = cluster.client(Producer, _TUNING | {"batch.size": cluster.batch_bytes}, _REQUIRED)

    def send(self, topic: str, record: Outgoing, partition: int = _BY_KEY, track: bool = False) -> None:
        """Queue a record. Blocks while the queue is full."""
        done: Callable[[KafkaError | None, Message], None] = self._track if track else self._check
        started = 0.0
        while True:
            try:
                self._producer.produce(topic, record.value, record.key, partition, done, headers=record.headers)
                return
            except BufferError:
                started = started or time.monotonic()
                self._wait(started, self._producer.poll)
            except KafkaException as error:
                raise self._failure() or self._explain(error.args[0], topic) from None

    def poll(self) -> None:
        """Take in acknowledgements without waiting, which frees the queue."""
        self._wait(time.monotonic(), lambda _: self._producer.poll(0))

    def flush(self) -> None:
        """Return once every record sent is acknowledged. An empty queue alone does not show that."""
        started = time.monotonic()
        while self._wait(started, self._producer.flush):
            pass

    def _wait(self, started: float, wait: Callable[[float], int]) -> int:
        try:
            left = wait(0.5)
        except (KafkaException, SystemError):
            if failure := self._failure():
                raise failure from None
            raise
        if self._failures and (failure := self._failure()):
            raise failure
        if left:
            self._cluster.keep_waiting(started, "records are not yet acknowledged")
        return left

    def _check(self, error: KafkaError | None, message: Message) -> None:
        # After a fatal error, confluent-kafka calls this with an exception pending, and the message's methods fail.
        if error is not None:
            self._failures.append((error, message))

    def _track(self, error: KafkaError | None, message: Message) -> None:
        self._check(error, message)
        if error is None:
            self.last_offsets[message.topic() or "", message.partition() or 0] = message.offset() or 0

    def _failure(self) -> Exception | None:
        """Why records have failed. One refusal purges the whole queue, and the purged may be reported first."""
        with contextlib.suppress(KafkaException, SystemError):
            self._producer.flush(1)
        if not self._failures:
            return None
        error, message = min(self._failures, key=lambda failure: failure[0].code() in _PURGED)
        return self._explain(error, message.topic() or "")

    def _explain(self, error: KafkaError, topic: str) -> Exception:
        self._cluster.raise_if_denied(error)
        if error.code() in _GONE:
            return recreated(topic)
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return LookbackError(
                f"The topic {topic} refused a record as too large: its limit has been lowered, or Lookback may not "
                "read it. Set kafka.max_message_bytes to the topic's max.message.bytes, or allow DescribeConfigs on "
                "the topic, and start again. Nothing is lost, and images that do not fit are then rejected."
            )
        if error.code() == KafkaError.INVALID_TIMESTAMP:
            return LookbackError(
                f"The topic {topic} refused a record's date, as this host's clock is too far from the broker's. Set "
                f"the clock right, or raise the topic's {AHEAD_LIMIT}, and start again. Nothing is lost."
            )
        return KafkaException(error)
