"""The topic that carries the stages' beats. Nothing here waits for Kafka: watching must never hold up the work."""

import contextlib
import time
from collections.abc import Iterable
from concurrent.futures import wait

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec
from pydantic import ValidationError

from lookback.core.beats import Beat
from lookback.core.cluster import Cluster, listed_offsets

_PARTITION = 0
_ANSWER_S = 0.5
_LAST_WORD_S = 1


def lag(cluster: Cluster, positions: Iterable[tuple[str, int, int]], timeout_s: float = _ANSWER_S) -> int | None:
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


class BeatWriter:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._producer = cluster.client(Producer, {"message.timeout.ms": 3000, "linger.ms": 0}, {})
        self.acknowledged = time.monotonic()
        """When Kafka last took a beat."""

    def send(self, beat: Beat) -> None:
        with contextlib.suppress(KafkaException, BufferError):
            topic = self.cluster.settings.topic("status")
            self._producer.produce(topic, beat.model_dump_json(), beat.key, _PARTITION, self._delivered)
        with contextlib.suppress(KafkaException):
            self._producer.flush(_LAST_WORD_S if beat.error else _ANSWER_S)

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if not error:
            self.acknowledged = time.monotonic()


class BeatReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        required = {
            "group.id": cluster.settings.group("learner"),  # Only a name that is allowed: nothing is committed.
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
        }
        self._consumer = cluster.client(Consumer, {}, required)
        self._consumer.assign([TopicPartition(cluster.settings.topic("status"), _PARTITION, OFFSET_BEGINNING)])
        self._latest: dict[str, Beat] = {}
        self.has_caught_up = False

    def close(self) -> None:
        self._consumer.close()

    def read(self, timeout_s: float = 0) -> None:
        while messages := self._consumer.consume(1000, timeout_s):
            for message in messages:
                if error := message.error():
                    self.has_caught_up |= error.code() == KafkaError._PARTITION_EOF
                    continue
                with contextlib.suppress(ValidationError):  # Not ours, or of a later format.
                    beat = Beat.model_validate_json(message.value() or b"")
                    self._latest[beat.key] = beat
            timeout_s = 0

    def latest(self, stale_before: int, timeout_s: float = _ANSWER_S) -> list[Beat]:
        """Each process's last beat. One that is stale gets the lag that has built up since."""
        self._latest = {key: beat for key, beat in self._latest.items() if not self._is_replaced(beat, stale_before)}
        return [
            beat.model_copy(update={"lag": lag(self._cluster, beat.positions, timeout_s)})
            if beat.time < stale_before
            else beat
            for beat in self._latest.values()
        ]

    def _is_replaced(self, beat: Beat, stale_before: int) -> bool:
        """A join worker is no longer missed once others have spoken for all of its partitions."""
        if beat.stage != "join" or beat.time >= stale_before:
            return False
        later = [other for other in self._latest.values() if other.stage == "join" and other.time > beat.time]
        taken = {position[:2] for other in later for position in other.positions}
        return bool(later) and taken.issuperset(position[:2] for position in beat.positions)
