"""Reads given partitions from given offsets. It joins no group, so a slow reader causes no rebalance."""

import time
from collections.abc import Iterable
from concurrent.futures import Future
from operator import methodcaller
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from lookback.core.kafka.cluster import Cluster, Partition, TopicInfo, recreated, topic_infos
from lookback.core.kafka.wire import UNPACKING_FAILED, UNREADABLE_HEADER, Incoming
from lookback.core.settings.schema import Group

_TUNING = {
    "fetch.queue.backoff.ms": 10,  # The default is a full second.
    "fetch.wait.max.ms": 250,
    "queued.max.messages.kbytes": 32 << 10,
    "queued.min.messages": 20_000,
}
_REQUIRED = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",  # Data lost to retention must be loud.
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
}
_CHECK_TOPICS_S = 5
_CALL_HEADERS = methodcaller("headers")


def _headers(message: Message) -> dict[str, bytes | None]:
    """If a name is not UTF-8, confluent-kafka sets an error and still returns a list, which holds a null pointer.

    Reading that list crashes Python. A call through C always notices the error, but Python's own calls stop checking
    once they are optimized. A second call returns the list with no error.
    """
    try:
        headers: Any = _CALL_HEADERS(message) or ()
    except (SystemError, UnicodeDecodeError):
        return {UNREADABLE_HEADER: None}
    return dict(headers)


class Reader:
    def __init__(
        self, cluster: Cluster, group: Group, offsets: dict[Partition, int], watch: Iterable[TopicInfo] = ()
    ) -> None:
        """New partitions of the topics in `watch` are read too. If one of them is recreated, that is an error."""
        self.positions: dict[Partition, int] = {}
        """The next offset of each partition, past any gap that a transaction left."""
        self._cluster = cluster
        self._followed = {info.name: info for info in watch}
        self._answers: dict[str, Future[Any]] = {}
        self._asked = self._answered = time.monotonic()
        self._assigned: set[Partition] = set()
        self._paused: set[Partition] = set()
        self._consumer = cluster.client(Consumer, _TUNING, _REQUIRED | {"group.id": cluster.settings.group(group)})
        self.read_from(offsets)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def poll(self, timeout_s: float, most: int = 2000) -> list[Incoming]:
        """Wait for a first record, then take what else is at hand, up to `most` in all."""
        self._check_topics()
        first = self._consumer.poll(timeout_s)
        if first is None:
            return []
        records = []
        stuck: dict[Partition, int] = {}
        for message in (first, *self._consumer.consume(most - 1, 0)):
            topic: Any = message.topic()
            partition: Any = message.partition()
            offset: Any = message.offset()
            if error := message.error():
                if error.code() == KafkaError._BAD_COMPRESSION:
                    stuck[topic, partition] = offset
                self._on_event(message, error)
                continue
            stuck.pop((topic, partition), None)
            headers = _headers(message)
            self.positions[topic, partition] = offset + 1
            records.append(
                Incoming(topic, partition, offset, message.key(), message.value(), headers, message.timestamp()[1])
            )
        return records + [self._step_over(partition, start) for partition, start in stuck.items()]

    def has_reached(self, offsets: dict[Partition, int]) -> bool:
        return all(self.positions.get(partition, 0) >= offset for partition, offset in offsets.items())

    def pause_only(self, partitions: set[Partition]) -> None:
        """Pause these partitions, and resume the others."""
        paused = partitions & self._assigned
        for changed, change in (
            (paused - self._paused, self._consumer.pause),
            (self._paused - paused, self._consumer.resume),
        ):
            if changed:
                change([TopicPartition(*partition) for partition in changed])
        self._paused = paused

    def reads(self, partition: Partition) -> bool:
        return partition in self._assigned

    def read_from(self, offsets: dict[Partition, int]) -> None:
        """Read these partitions from these offsets, whether or not they were being read."""
        if offsets:
            self.drop(offsets)
            self.positions |= offsets
            self._assigned |= offsets.keys()
            self._consumer.incremental_assign([TopicPartition(*p, offset) for p, offset in offsets.items()])

    def drop(self, partitions: Iterable[Partition]) -> None:
        """Stop reading these partitions. Their positions are kept."""
        if dropped := self._assigned.intersection(partitions):
            self.pause_only(self._paused - dropped)
            self._assigned -= dropped
            self._consumer.incremental_unassign([TopicPartition(*partition) for partition in dropped])

    def _step_over(self, partition: Partition, batch_start: int) -> Incoming:
        """Give up on one record. librdkafka would retry for ever a zstd batch that unpacks to over 100 MB."""
        offset = max(self.positions[partition], batch_start)
        self.positions[partition] = offset + 1
        self._consumer.seek(TopicPartition(*partition, offset + 1))
        return Incoming(*partition, offset, None, None, {UNPACKING_FAILED: None}, -1)

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            partition = (message.topic() or "", message.partition() or 0)
            self.positions[partition] = max(self.positions[partition], message.offset() or 0)
            return
        self._cluster.raise_if_denied(error)
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._cluster.require_readable({partition: self.positions[partition] for partition in self._assigned})
        if error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise KafkaException(error)  # Other errors are the client's to retry.

    def _check_topics(self) -> None:
        """Ask about the topics now and then, without waiting for the answer."""
        if self._answers and all(answer.done() for answer in self._answers.values()):
            answers, self._answers = self._answers, {}
            try:
                found = topic_infos(answers)
            except KafkaException as error:
                if not self._cluster.stop.is_set():
                    self._cluster.keep_waiting(self._answered, error.args[0].str())
                return
            self._answered = time.monotonic()
            for name, info in found.items():  # A broker that is starting may not know a topic yet.
                if info.id != self._followed[name].id:
                    raise recreated(name)
                self.read_from({partition: 0 for partition in info.partitions if partition not in self.positions})
        elif self._followed and not self._answers and time.monotonic() > self._asked + _CHECK_TOPICS_S:
            self._asked, self._answers = time.monotonic(), self._cluster.ask_topics(self._followed)
