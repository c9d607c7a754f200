"""The join stage in a live run: time passes on a steady clock, but only as far as the whole group has read."""

from collections.abc import Callable

from lookback.core import times
from lookback.core.clock import Clock, monotonic
from lookback.core.events import Image, Label
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics
from lookback.core.kafka.watermarks import refuse_watermark
from lookback.core.times import SECOND
from lookback.processors.join import LiveJoin
from lookback.processors.kafka.assignment import Assignment
from lookback.processors.kafka.commit_note import Note
from lookback.processors.kafka.group_progress import GroupProgress
from lookback.processors.kafka.rocksdb_store import RocksDbStore

_LONGEST_CLOCK_STEP = 60 * times.SECOND
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 5


class LiveAssignment(Assignment):
    _rule: LiveJoin

    def __init__(
        self, cluster: Cluster, topics: Topics, store: RocksDbStore, sender: Sender, assigned: list[Partition]
    ) -> None:
        super().__init__(cluster, topics, store, sender, assigned)
        self._rule, self._clock_step = LiveJoin(self._wait), min(self._wait // 10 + 1, _LONGEST_CLOCK_STEP)
        self._expired_until: int | None = None
        self._clocks: dict[int, Clock] = {}
        for (_, number), note in self._notes.items():
            if note.clock is not None:
                self._clocks[number] = clock = Clock()
                clock.resume(note.clock)
        self._readings: dict[int, int] = {}
        """Each clock's reading for the current fetch. It is taken once, so that the fetch's events expire together."""

    def _read_input(self, record: wire.Incoming) -> Image | Label:
        refuse_watermark(record)
        return self._decode(record)

    def _join(self, events: list[Image | Label]) -> list[Image | Label]:
        self._readings = {number: self._clock(number).steady() for number in self._owned}
        return super()._join(events)

    def _wait_start(self, event: Image | Label, number: int) -> int:
        return self._readings[number]

    def _advance(self, read_until: int | None) -> None:
        if read_until is not None and read_until != self._expired_until:
            self._expired_until = read_until
            for number in self._owned:
                self._expire(number, self._rule.horizon(self._clock(number).steady_at(read_until)))

    def _with_progress(self, note: Note, partition: Partition) -> Note:
        clock = self._clocks.get(partition[1]) if partition[0] == self._topics["rerouted"].name else None
        # The reading is rounded down, so that an idle worker seldom has anything new to commit.
        return note._replace(clock=clock.steady() // self._clock_step * self._clock_step if clock else None)

    def _clock(self, number: int) -> Clock:
        """A partition's steady clock. If no reading was saved, it goes on from the newest image that waits."""
        if number not in self._clocks:
            self._clocks[number] = clock = Clock()
            if (newest := self._store.newest_since(number)) is not None:
                clock.resume(min(newest, clock.steady()))
        return self._clocks[number]


class LiveProgress(GroupProgress):
    def __init__(self, cluster: Cluster, topics: Topics, positions: Callable[[], dict[Partition, int]]) -> None:
        super().__init__(cluster, topics, positions)
        self._goals: list[tuple[int, dict[Partition, int]]] = []

    def _pause_s(self) -> float:
        settings = self._cluster.settings
        return min(max(settings.wait_length / SECOND / 10, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)

    def _follow(self, partitions: list[Partition], committed: dict[Partition, Committed]) -> None:
        """Set a goal, which is a time and the inputs' end offsets at that time, and wait until the group reaches it.

        Records that the group reroutes on its way to one goal lie before the next goal. So a goal's time counts as
        read only when the next goal is reached. An open transaction also lies before the goal, and holds expiry back
        until it is decided.
        """
        if self._goals:
            if any(p not in committed or committed[p].offset < end for p, end in self._goals[-1][1].items()):
                return
            if len(self._goals) == 2:
                self.read_until = self._goals.pop(0)[0]
        self._goals.append((monotonic(), self._cluster.end_offsets(partitions, committed_only=False)))
