"""The topic that carries the heartbeats. Nothing here waits long for Kafka: monitoring must not hold up the work."""

import contextlib
import logging
import time
from collections.abc import Iterable
from concurrent.futures import wait

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec
from pydantic import ValidationError

from lookback.core.kafka.cluster import Cluster, listed_offsets
from lookback.core.monitoring.heartbeat import SHARED, Heartbeat, Stage

logger = logging.getLogger(__name__)

_PARTITION = 0
_ANSWER_S = 0.5
_UNANSWERED = (KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError._TRANSPORT)
_LAG_HOLDS_S = 30


def _lag(cluster: Cluster, positions: Iterable[tuple[str, int, int]], timeout_s: float = _ANSWER_S) -> int | None:
    """How many records lie past these positions. None if there are no positions, or Kafka does not say in time."""
    offsets = {(topic, number): offset for topic, number, offset in positions}
    if not offsets:
        return None
    try:
        answers = cluster.ask_offsets(offsets, OffsetSpec.latest())
        if wait(answers.values(), timeout_s).not_done:
            return None
        return sum(max(end - offsets[partition], 0) for partition, end in listed_offsets(answers).items())
    except KafkaException:
        return None


class HeartbeatWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._topic = cluster, cluster.settings.topic("status")
        self._producer = cluster.client(Producer, {"message.timeout.ms": 3000, "linger.ms": 0}, {})
        self._last_lag, self._lag_holds_until = 0, 0.0
        self._has_warned = False
        self.answered = time.monotonic()
        """When Kafka last took a heartbeat, or refused one."""

    def lag(self, positions: Iterable[tuple[str, int, int]]) -> int | None:
        """The lag past these positions. The last answer is reused for a while, as a busy broker is slow to answer."""
        if (found := _lag(self._cluster, positions)) is not None:
            self._last_lag, self._lag_holds_until = found, time.monotonic() + _LAG_HOLDS_S
        return self._last_lag if time.monotonic() < self._lag_holds_until else None

    def send(self, heartbeat: Heartbeat) -> None:
        with contextlib.suppress(BufferError):
            try:
                self._producer.produce(
                    self._topic, heartbeat.model_dump_json(), heartbeat.key, _PARTITION, self._delivered
                )
            except KafkaException as error:
                self._delivered(error.args[0])
        with contextlib.suppress(KafkaException):
            self._producer.flush(_ANSWER_S)

    def _delivered(self, error: KafkaError | None, _: Message | None = None) -> None:
        if error and error.code() in _UNANSWERED:
            return
        self.answered = time.monotonic()
        if error and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Cannot write to %s, so others will take this stage for stopped: %s", self._topic, error.str()
            )


class HeartbeatReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        required = {
            "group.id": cluster.settings.group("learner"),  # Any permitted group would do. Nothing is committed.
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
        }
        self._consumer = cluster.client(Consumer, {}, required)
        self._partition = TopicPartition(cluster.settings.topic("status"), _PARTITION, OFFSET_BEGINNING)
        self._consumer.assign([self._partition])
        self._latest: dict[str, Heartbeat] = {}
        self._heard: dict[str, float] = {}
        self.has_caught_up = False

    def close(self) -> None:
        self._consumer.close()

    def read(self, timeout_s: float = 0) -> None:
        newest, is_news = {}, self.has_caught_up
        while messages := self._consumer.consume(1000, timeout_s):
            for message in messages:
                if error := message.error():
                    self.has_caught_up |= error.code() == KafkaError._PARTITION_EOF
                else:
                    newest[message.key()] = message.value()
                    self.has_caught_up = self.has_caught_up or self._is_last(message)
            timeout_s = 0
        for value in newest.values():
            with contextlib.suppress(ValidationError):  # The record is not ours, or of a later format.
                heartbeat = Heartbeat.model_validate_json(value or b"")
                self._latest[heartbeat.key] = heartbeat
                if is_news:
                    self._heard[heartbeat.key] = time.monotonic()

    def heard(self, stage: Stage, silence_s: float) -> list[Heartbeat]:
        """The processes of a stage that were heard from lately. No other host's clock plays a part in that."""
        self._heard = {key: at for key, at in self._heard.items() if at > time.monotonic() - silence_s}
        heard = filter(None, map(self._latest.get, self._heard))
        return [heartbeat for heartbeat in heard if heartbeat.stage == stage]

    def latest(self, stale_before: int, timeout_s: float = _ANSWER_S) -> list[Heartbeat]:
        """Each process's last heartbeat. A stale one is given the lag that has built up since."""
        self._latest = {
            key: heartbeat for key, heartbeat in self._latest.items() if not self._is_replaced(heartbeat, stale_before)
        }
        return [
            heartbeat.model_copy(update={"lag": _lag(self._cluster, heartbeat.positions, timeout_s)})
            if heartbeat.time < stale_before
            else heartbeat
            for heartbeat in self._latest.values()
        ]

    def _is_last(self, message: Message) -> bool:
        """librdkafka reports the end only after a fetch that found nothing. Among many stages, none does."""
        _, end = self._consumer.get_watermark_offsets(self._partition, cached=True)
        return 0 < end <= (message.offset() or 0) + 1

    def _is_replaced(self, heartbeat: Heartbeat, stale_before: int) -> bool:
        """Whether others now report all of this worker's partitions. The learner may stand in for an encoder."""
        if heartbeat.stage not in SHARED or heartbeat.time >= stale_before:
            return False
        heirs = (heartbeat.stage, "learner") if heartbeat.stage == "encoder" else (heartbeat.stage,)
        later = [other for other in self._latest.values() if other.stage in heirs and other.time > heartbeat.time]
        taken = {position[:2] for other in later for position in other.positions}
        return bool(later) and taken.issuperset(position[:2] for position in heartbeat.positions)
