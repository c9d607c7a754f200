"""Asks Kafka now and then where the learner's topics end. Each answer is a mark.

The age of the oldest mark that the learner has not reached says how far behind it is.

Marks also keep a label from being used before its image is predicted. The join pairs only images that are already on
`images`. So every pair that existed before a mark belongs to an image before that mark, and is safe once the learner
has reached the mark.
"""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from lookback.core.kafka.cluster import Cluster, Partition, listed_offsets, topic_infos

_MOST_MARKS = 1024


class Mark(NamedTuple):
    time: int
    """When it was asked for, by the steady clock."""
    images: dict[Partition, int]
    """The ends of `images`."""
    joined: dict[Partition, int]
    """How far the join had written before the question, at least."""


class Marks:
    def __init__(self, cluster: Cluster, images: str) -> None:
        self._cluster, self._images = cluster, images
        self.ahead: deque[Mark] = deque()
        """The marks that the learner has not passed, oldest first."""
        self.cleared: dict[Partition, int] = {}
        """For each of the join's partitions, the offset up to which its records may be used."""
        self.asked_at = 0
        self._written: dict[Partition, int] = {}
        self._ends: dict[TopicPartition, Future[Any]] = {}
        self._topic: dict[str, Future[Any]] = {}

    def ask(self, positions: Mapping[Partition, int], now: int) -> None:
        """`positions` says how far each input has been read. Nothing is asked while an answer is due."""
        if not self._ends:
            self._written = {p: max(at, self._written.get(p, 0)) for p, at in positions.items() if p[0] != self._images}
            self._ends = self._cluster.ask_offsets(positions, OffsetSpec.latest())
            self._topic, self.asked_at = self._cluster.ask_topics([self._images]), now

    def advance(self, used: Mapping[Partition, int]) -> None:
        """`used` has the first unused offset of each partition."""
        if self._ends and all(answer.done() for answer in (*self._ends.values(), *self._topic.values())):
            self._take_answer()
        while self.ahead and all(used[partition] >= end for partition, end in self.ahead[0].images.items()):
            self.cleared = self.ahead.popleft().joined

    def _take_answer(self) -> None:
        answers, self._ends = self._ends, {}
        try:
            ends, topic = listed_offsets(answers), topic_infos(self._topic).get(self._images)
        except KafkaException:
            return
        images = {partition: end for partition, end in ends.items() if partition[0] == self._images}
        if topic and topic.partition_count <= len(images):  # The join may find a new partition before our reader does.
            self.ahead.append(Mark(self.asked_at, images, self._written))
        self._written = {partition: ends[partition] for partition in self._written}
        if len(self.ahead) > _MOST_MARKS:
            self.ahead = deque(list(self.ahead)[::2])
