"""A join worker's time with one assignment of partitions: restores them, then applies the rule to each fetch."""

import json
import logging
import time
from dataclasses import replace
from typing import Literal, NamedTuple

from confluent_kafka import murmur2

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import BadRecordError
from lookback.core.events import Image, Label, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition, recreated
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics
from lookback.core.kafka.watermarks import not_a_replay, read_watermark
from lookback.core.settings.identity import settings_identity
from lookback.processors.join import Horizon, Join
from lookback.processors.kafka.batch import Batch
from lookback.processors.kafka.restore import Restore
from lookback.processors.kafka.rocksdb_store import RocksDbStore

logger = logging.getLogger(__name__)

_EXPIRED_PER_BATCH = 2000
_RESTORE_SLICE_S = 0.5
_LONGEST_UNSAVED = 60 * times.SECOND


class Fetch(NamedTuple):
    """What was read from one partition. Transactions leave gaps, so `end` may lie past the last record."""

    start: int
    end: int
    records: list[wire.Incoming]


class Note(NamedTuple):
    """Stored beside each committed offset.

    A mark is true only of the offset at which it was read, and unlike the changelog a commit is fenced.
    """

    changelog_id: str
    watermark: Watermark | None
    clock: int | None = None
    """Live, on the `rerouted` topic: the steady clock of this partition of the join. It moves with the partition."""
    wait: str = ""
    """The run's `wait`, from which a stage that has no run folder learns it."""

    def write(self) -> str:
        fields = {"changelog": self.changelog_id, "mark": self.watermark, "clock": self.clock, "wait": self.wait}
        return json.dumps({"format": 1} | fields)

    @classmethod
    def read(cls, text: str) -> "Note | None":
        """None if the offset was set by another tool."""
        fields = json.loads(text) if text.startswith("{") else None
        if not fields:
            return None
        return cls(fields["changelog"], Watermark(*fields["mark"]) if fields["mark"] else None, fields.get("clock"))


class Assignment:
    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        table: RocksDbStore,
        sender: Sender,
        run: str | None,
        assigned: list[Partition],
    ) -> None:
        """`run` is the replay's hash, or None in a live run."""
        self._cluster, self._topics, self._table, self._sender, self._run = cluster, topics, table, sender, run
        wait = cluster.settings.duration(cluster.settings.wait)
        self._rule, self._clock_step = Join(wait, live=run is None), min(wait // 10 + 1, _LONGEST_UNSAVED)
        self._wait_text = settings_identity(cluster.settings)["wait"]
        self._clocks: dict[int, Clock] = {}
        self._owned = {number for topic, number in assigned if topic == topics["rerouted"].name}
        self._watermarks: dict[Partition, Watermark] = {}
        self._passed: dict[int, Watermark] = {}
        self._swept_until: int | None = None
        # Offsets first: the changelog, read after them, then has every fact that they cover.
        self._positions = self._load_positions(assigned)
        self._committed_watermarks = dict(self._watermarks)
        self._restore = Restore(cluster, topics["changelog"], table, self._owned)
        self._started = time.monotonic()

    @property
    def positions(self) -> dict[Partition, int]:
        """Where to read next. Nothing is wanted until the table is restored."""
        return dict(self._positions) if self._restore.done else {}

    def to_commit(self) -> dict[Partition, Committed]:
        return {partition: Committed(at, self._note(partition).write()) for partition, at in self._positions.items()}

    def _note(self, partition: Partition) -> Note:
        clock = self._clocks.get(partition[1]) if partition[0] == self._topics["rerouted"].name else None
        # The reading is rounded down, so that an idle worker seldom has anything new to commit.
        reading = clock.steady() // self._clock_step * self._clock_step if clock else None
        return Note(self._topics["changelog"].id, self._watermarks.get(partition), reading, self._wait_text)

    def on_committed(self, offsets: dict[Partition, Committed]) -> None:
        notes = {partition: Note.read(found.note) for partition, found in offsets.items()}
        self._committed_watermarks = {
            partition: note.watermark for partition, note in notes.items() if note and note.watermark
        }

    def close(self) -> None:
        self._restore.close()

    def process(self, fetches: dict[Partition, Fetch], read_until: int | None) -> list[Image | Label]:
        """Join what was fetched, expire what is due, and return the joined.

        `read_until` is a live run's progress, as `GroupProgress` gives it.
        """
        if not self._restore.done:
            self._restore_a_while()
            return []
        positions, watermarks = dict(self._positions), dict(self._watermarks)
        events: list[Image | Label] = []
        for partition, fetch in fetches.items():
            if fetch.start == positions[partition]:  # Else it was asked for before the last one was done.
                if (fetch.records[0].offset if fetch.records else fetch.end) != fetch.start:
                    self._cluster.require_readable({partition: fetch.start})  # Or a transaction's gap.
                events += filter(None, (self._read(record, watermarks) for record in fetch.records))
                positions[partition] = max(fetch.start, fetch.end)
        joined = self._join(events)
        if self._run:
            self._follow_watermarks(self._run, watermarks)
        elif read_until is not None and read_until != self._swept_until:
            self._swept_until = read_until
            for number in self._owned:
                self._expire(number, self._rule.horizon(self._clock(number).steady_at(read_until)))
        self._positions, self._watermarks = positions, watermarks
        return joined

    def _load_positions(self, assigned: list[Partition]) -> dict[Partition, int]:
        committed = self._cluster.committed(self._cluster.settings.group("join"), assigned)
        for partition, found in committed.items():
            note = Note.read(found.note)
            if note and note.changelog_id != self._topics["changelog"].id:
                raise recreated(self._topics["changelog"].name)
            if note and note.watermark:
                self._watermarks[partition] = note.watermark
            if note and note.clock is not None:
                self._clocks[partition[1]] = clock = Clock()
                clock.resume(note.clock)
        positions = {partition: found.offset for partition, found in committed.items()}
        if new := [partition for partition in assigned if partition not in committed]:
            positions |= self._cluster.first_offsets(new)
            # With facts in the changelog this is no new run: Kafka has forgotten the offsets, or an input has grown.
            is_new = not any(self._cluster.end_offsets(self._topics["changelog"].partitions).values())
            inputs = [*self._topics["images"].partitions, *self._topics["labels"].partitions]
            positions |= {p: at for p, at in self._cluster.starting_offsets(inputs, is_new).items() if p in new}
        self._cluster.require_readable(positions)
        return positions

    def _clock(self, number: int) -> Clock:
        """A partition's steady clock. If no reading was saved, it goes on from the newest image that waits."""
        if number not in self._clocks:
            self._clocks[number] = clock = Clock()
            if (newest := self._table.newest_since(number)) is not None:
                clock.resume(min(newest, clock.steady()))
        return self._clocks[number]

    def _restore_a_while(self) -> None:
        """In slices, so that a rebalance or a stop need not wait for the end."""
        until = time.monotonic() + _RESTORE_SLICE_S
        while not self._restore.done and time.monotonic() < until:
            self._restore.step()
        if self._restore.done:
            seconds = time.monotonic() - self._started
            logger.info("Restored %s changelog records in %.1f s", f"{self._restore.records:,}", seconds)

    def _read(self, record: wire.Incoming, watermarks: dict[Partition, Watermark]) -> Image | Label | None:
        """The record's event, or None if it is a mark, a repeat behind one, or bad."""
        kind: Literal["image", "label"] = "image" if record.topic == self._topics["images"].name else "label"
        partition = record.topic, record.partition
        try:
            if record.topic == self._topics["rerouted"].name:
                return wire.read_rerouted(record)
            if watermark := read_watermark(record, self._run):
                watermarks[partition] = max(
                    watermark, watermarks.get(partition, watermark), key=lambda watermark: watermark.reach
                )
                return None
            if self._run and partition not in watermarks:
                raise not_a_replay(record.topic)
            event = wire.read_image(record) if kind == "image" else wire.read_label(record)
        except BadRecordError as error:
            if kind == "label":  # The learner reports bad images.
                rejection = wire.rejection_of(record, kind, "join", error)
                self._sender.send(self._topics["rejected"].name, wire.write_rejection(rejection))
            return None
        return None if self._run and event.time < watermarks[partition].reach else event

    def _join(self, events: list[Image | Label]) -> list[Image | Label]:
        """Returns those that were not sent on to another worker."""
        count = self._topics["changelog"].partition_count
        homes = {event.id: murmur2(event.id.encode(), count) for event in events}
        batch = self._batch({id_: home for id_, home in homes.items() if home in self._owned})
        nows = {} if self._run else {number: self._clock(number).steady() for number in self._owned}
        for event in map(batch.fit, events):
            if (state := batch.states.get(event.id)) is None:
                self._sender.send(self._topics["rerouted"].name, wire.write_rerouted(event), homes[event.id])
            elif isinstance(event, Image):
                batch.send(self._rule.on_image(state, event, nows.get(homes[event.id])))
            else:
                batch.send(self._rule.on_label(state, event, nows.get(homes[event.id])))
        batch.complete()
        return [event for event in events if event.id in batch.states]

    def _follow_watermarks(self, run: str, watermarks: dict[Partition, Watermark]) -> None:
        """Only committed marks may remove a case: a label that is read again must still find its image."""
        for number in self._owned:
            if (progress := self._progress(number, watermarks)) and (watermark := progress[0]) != self._passed.get(
                number
            ):
                if watermark.end:
                    self._expire(number, progress[1], remove=False)
                elif committed := self._progress(number, self._committed_watermarks):
                    self._expire(number, committed[1])
                self._sender.send(self._topics["labeled"].name, wire.write_watermark(watermark, run), number)
                self._passed[number] = watermark
        self._sender.flush()

    def _progress(self, number: int, watermarks: dict[Partition, Watermark]) -> tuple[Watermark, Horizon] | None:
        images, labels = (watermarks.get((self._topics[topic].name, number)) for topic in ("images", "labels"))
        return self._rule.replay_progress(images, labels) if images and labels else None

    def _expire(self, number: int, horizon: Horizon, remove: bool = True) -> None:
        while ids := self._table.take_due(number, horizon, _EXPIRED_PER_BATCH):
            batch = self._batch(dict.fromkeys(ids, number))
            for id_, state in batch.states.items():
                changed = state if remove else replace(state, waiting=dict(state.waiting), sent=dict(state.sent))
                batch.send(self._rule.expire(id_, changed, horizon))
            batch.complete()

    def _batch(self, partition_of: dict[str, int]) -> Batch:
        return Batch(self._table, self._sender, self._topics, partition_of)
