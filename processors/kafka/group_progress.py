"""Watches the whole join group from outside: how far it has read, whether it is done, whether we are stuck."""

import threading
from collections.abc import Callable

from lookback.core import clock
from lookback.core.kafka.cluster import Cluster, Committed, Partition, recreated
from lookback.core.kafka.topics import Topics
from lookback.processors.kafka.assignment import Note

_STUCK_AFTER_S = 60
_LONGEST_PAUSE_S = 5


class GroupProgress(threading.Thread):
    def __init__(self, cluster: Cluster, topics: Topics, positions: Callable[[], dict[Partition, int]]) -> None:
        super().__init__(daemon=True)
        self.read_until: int | None = None
        """Live: every record sent before this reading of `clock.monotonic` has been joined, by any worker."""
        self.finished = False
        """A replay's end marks have all been passed on."""
        self.failure: BaseException | None = None
        self._cluster, self._topics, self._positions = cluster, topics, positions
        self._halted = threading.Event()
        self._goals: list[tuple[int, dict[Partition, int]]] = []
        self._stuck: dict[Partition, tuple[int, int]] = {}

    def halt(self) -> None:
        self._halted.set()
        self.join(1)  # In an outage it may be waiting for an answer.

    def run(self) -> None:
        settings = self._cluster.settings
        pause_s = min(max(settings.seconds(settings.wait) / 10, 0.5), _LONGEST_PAUSE_S) if settings.live else 0.5
        try:
            while not self._halted.wait(pause_s):
                self._look(stuck_after=round(_STUCK_AFTER_S / pause_s))
        except BaseException as error:
            self.failure = error

    def _look(self, stuck_after: int) -> None:
        watched = [self._topics[topic] for topic in ("images", "labels", "rerouted", "changelog")]
        found = self._cluster.topics(topic.name for topic in watched)
        for topic in watched:
            if found.get(topic.name, topic).id != topic.id:
                raise recreated(topic.name)
        partitions = [partition for topic in watched[:3] for partition in found.get(topic.name, topic).partitions]
        committed = self._cluster.committed(self._cluster.settings.group("join"), partitions)
        if self._cluster.settings.live:
            self._follow_clock(partitions, committed)
        else:
            notes = [
                Note.read(committed[p].note) if p in committed else None for t in watched[:2] for p in t.partitions
            ]
            self.finished = all(note and note.watermark and note.watermark.end for note in notes)
        self._check_progress(partitions, stuck_after)

    def _follow_clock(self, partitions: list[Partition], committed: dict[Partition, Committed]) -> None:
        """Note the time and where the inputs end, and wait until the group is there.

        Records that it re-routed on the way lie before the next such goal, so each goal vouches for the one
        before. An open transaction lies before the goal too, and holds expiry back until it is decided.
        """
        if self._goals:
            if any(p not in committed or committed[p].offset < end for p, end in self._goals[-1][1].items()):
                return
            if len(self._goals) == 2:
                self.read_until = self._goals.pop(0)[0]
        self._goals.append((clock.monotonic(), self._cluster.end_offsets(partitions, committed_only=False)))

    def _check_progress(self, partitions: list[Partition], stuck_after: int) -> None:
        """Counts looks, not seconds: time in which the broker was down or we were paused does not count."""
        positions, ends = self._positions(), self._cluster.end_offsets(partitions)
        behind = {partition: at for partition, at in positions.items() if at < ends.get(partition, 0)}
        self._stuck = {
            partition: (at, self._stuck[partition][1] + 1 if self._stuck.get(partition, (None,))[0] == at else 0)
            for partition, at in behind.items()
        }
        for (topic, number), (at, looks) in self._stuck.items():
            if looks > stuck_after:
                raise RuntimeError(f"The join has been stuck at {topic}:{number}:{at} for {_STUCK_AFTER_S} s")
