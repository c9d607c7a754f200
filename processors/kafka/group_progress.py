"""Polls the join group's offsets: how far it has read, whether it is done, and whether this worker is stuck."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from lookback.core.kafka.cluster import Cluster, Committed, Partition, recreated
from lookback.core.kafka.topics import Topics

_STUCK_AFTER_S = 60


class GroupProgress(threading.Thread, ABC):
    """What all runs share. The subclasses are in `replay.py` and `live.py`."""

    def __init__(self, cluster: Cluster, topics: Topics, positions: Callable[[], dict[Partition, int]]) -> None:
        super().__init__(daemon=True)
        self.read_until: int | None = None
        """Live: every record sent before this reading of `clock.monotonic` has been joined, by any worker."""
        self.finished = False
        """Replay: every end watermark has been passed on."""
        self.failure: BaseException | None = None
        self._cluster, self._topics, self._positions = cluster, topics, positions
        self._halted = threading.Event()
        self._stuck: dict[Partition, tuple[int, int]] = {}

    def halt(self) -> None:
        self._halted.set()
        self.join(1)  # In an outage the thread may be waiting for an answer.

    def run(self) -> None:
        pause_s = self._pause_s()
        try:
            while not self._halted.wait(pause_s):
                self._poll(stuck_after=round(_STUCK_AFTER_S / pause_s))
        except BaseException as error:
            self.failure = error

    def _poll(self, stuck_after: int) -> None:
        used = [self._topics[topic] for topic in ("images", "labels", "rerouted", "changelog")]
        found = self._cluster.topics(topic.name for topic in used)
        for topic in used:
            if found.get(topic.name, topic).id != topic.id:
                raise recreated(topic.name)
        partitions = [partition for topic in used[:3] for partition in found.get(topic.name, topic).partitions]
        committed = self._cluster.committed(self._cluster.settings.group("join"), partitions)
        self._follow(partitions, committed)
        self._check_progress(partitions, stuck_after)

    @abstractmethod
    def _pause_s(self) -> float:
        """Seconds between two polls."""

    @abstractmethod
    def _follow(self, partitions: list[Partition], committed: dict[Partition, Committed]) -> None:
        """Update `read_until` or `finished` from the group's offsets in the partitions that it reads."""

    def _check_progress(self, partitions: list[Partition], stuck_after: int) -> None:
        """Count polls and not seconds, so that time does not count while the broker is down or this worker paused."""
        positions, ends = self._positions(), self._cluster.end_offsets(partitions)
        behind = {partition: at for partition, at in positions.items() if at < ends.get(partition, 0)}
        self._stuck = {
            partition: (at, self._stuck[partition][1] + 1 if self._stuck.get(partition, (None,))[0] == at else 0)
            for partition, at in behind.items()
        }
        for (topic, number), (at, polls) in self._stuck.items():
            if polls > stuck_after:
                raise RuntimeError(f"The join has been stuck at {topic}:{number}:{at} for {_STUCK_AFTER_S} s")
