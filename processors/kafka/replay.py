"""The join stage in a replay: time passes as watermarks come, and the stage ends with the last of them."""

from lookback.core.events import Image, Label, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics
from lookback.core.kafka.watermarks import not_a_replay, read_watermark
from lookback.processors.join import Horizon, ReplayJoin
from lookback.processors.kafka.assignment import Assignment
from lookback.processors.kafka.commit_note import Note
from lookback.processors.kafka.group_progress import GroupProgress
from lookback.processors.kafka.rocksdb_store import RocksDbStore


class ReplayAssignment(Assignment):
    _rule: ReplayJoin

    def __init__(
        self, cluster: Cluster, topics: Topics, store: RocksDbStore, sender: Sender, assigned: list[Partition], run: str
    ) -> None:
        """`run` is the replay's hash."""
        super().__init__(cluster, topics, store, sender, assigned)
        self._rule, self._run = ReplayJoin(self._wait), run
        self._last_read = self._last_committed()
        self._last_joined = dict(self._last_read)
        """The watermarks that may be committed, because all records before them have been joined."""
        self._last_sent: dict[int, Watermark] = {}

    def _read_input(self, record: wire.Incoming) -> Image | Label | None:
        partition = record.topic, record.partition
        last = self._last_read.get(partition)
        if watermark := read_watermark(record, self._run):
            if last is None or watermark.reach >= last.reach:
                self._last_read[partition] = watermark
            return None
        if last is None:
            raise not_a_replay(record.topic)
        event = self._decode(record)
        return event if event.time >= last.reach else None  # An event behind the watermark is a repeat.

    def _wait_start(self, event: Image | Label, number: int) -> int:
        return event.time

    def _advance(self, read_until: int | None) -> None:
        """Only committed watermarks may remove state: a label that is read again must still find its image."""
        for number in self._owned:
            progress = self._progress(number, self._last_read)
            if progress is None or progress[0] == self._last_sent.get(number):
                continue
            watermark, horizon = progress
            if watermark.end:
                self._expire(number, horizon, remove=False)
            elif committed := self._progress(number, self._last_committed()):
                self._expire(number, committed[1])
            self._sender.send(self._topics["labeled"].name, wire.write_watermark(watermark, self._run), number)
            self._last_sent[number] = watermark
        self._sender.flush()
        self._last_joined = dict(self._last_read)

    def _with_progress(self, note: Note, partition: Partition) -> Note:
        return note._replace(watermark=self._last_joined.get(partition))

    def _last_committed(self) -> dict[Partition, Watermark]:
        return {partition: note.watermark for partition, note in self._notes.items() if note.watermark}

    def _progress(self, number: int, watermarks: dict[Partition, Watermark]) -> tuple[Watermark, Horizon] | None:
        images, labels = (watermarks.get((self._topics[topic].name, number)) for topic in ("images", "labels"))
        return self._rule.progress(images, labels) if images and labels else None


class ReplayProgress(GroupProgress):
    def _pause_s(self) -> float:
        return 0.5

    def _follow(self, partitions: list[Partition], committed: dict[Partition, Committed]) -> None:
        inputs = [partition for partition in partitions if partition[0] != self._topics["rerouted"].name]
        notes = [Note.read(committed[partition].note) if partition in committed else None for partition in inputs]
        self.finished = all(note and note.watermark and note.watermark.end for note in notes)
