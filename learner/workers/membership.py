"""A worker's place in the consumer group, which says which partitions of `images` are its own."""

import contextlib
from collections.abc import Mapping

from confluent_kafka import Consumer, KafkaException, TopicPartition

from lookback.core.kafka.cluster import Cluster, Partition

_REQUIRED = {"enable.auto.commit": False, "partition.assignment.strategy": "cooperative-sticky"}
_MOST_METADATA_AGE_MS = 10_000


class Membership:
    """This consumer reads nothing. A `Reader` does that, from the offsets that the learner orders."""

    def __init__(self, cluster: Cluster) -> None:
        self.partitions: set[Partition] = set()
        self._cluster, settings = cluster, cluster.settings
        timeout_ms = settings.duration(settings.kafka.session_timeout) // 1000
        tuning = {
            "session.timeout.ms": timeout_ms,
            "heartbeat.interval.ms": min(timeout_ms // 3, 1000),
            "topic.metadata.refresh.interval.ms": _MOST_METADATA_AGE_MS,  # So that a new partition is soon dealt out.
        }
        self._consumer = cluster.client(Consumer, tuning, _REQUIRED | {"group.id": settings.group("encoder")})
        self._consumer.subscribe([settings.topic("images")], on_assign=self._take, on_revoke=self._give_up)

    def poll(self) -> None:
        if (event := self._consumer.poll(0)) is not None and (error := event.error()):
            self._cluster.raise_if_denied(error)

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        """Only for tools that watch a group's lag, such as an autoscaler. No worker starts from these offsets."""
        with contextlib.suppress(KafkaException):
            if listed := [TopicPartition(*partition, offset) for partition, offset in offsets.items()]:
                self._consumer.commit(offsets=listed, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _take(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(partitions)
        consumer.pause(partitions)
        self.partitions |= {(one.topic, one.partition) for one in partitions}

    def _give_up(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.partitions -= {(one.topic, one.partition) for one in partitions}
