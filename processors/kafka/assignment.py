"""A join worker's work on one assignment of partitions: it restores their state, then joins each fetch."""

import logging
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

from confluent_kafka import murmur2

from lookback.core.errors import BadRecordError
from lookback.core.events import Image, Label
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, Committed, Partition, recreated
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topics import Topics
from lookback.core.settings.identity import settings_identity
from lookback.processors.join import Horizon, Join
from lookback.processors.kafka.batch import Batch
from lookback.processors.kafka.commit_note import Note
from lookback.processors.kafka.restore import Restore
from lookback.processors.kafka.rocksdb_store import RocksDbStore

logger = logging.getLogger(__name__)

_EXPIRED_PER_BATCH = 2000
_RESTORE_SLICE_S = 0.5


class Fetch(NamedTuple):
    """What was read from one partition. Transactions leave gaps, so `end` may lie past the last record."""

    start: int
    end: int
    records: list[wire.Incoming]


class Assignment(ABC):
    """What all runs share. The subclasses in `replay.py` and `live.py` say how time passes."""

    _rule: Join

    def __init__(
        self, cluster: Cluster, topics: Topics, store: RocksDbStore, sender: Sender, assigned: list[Partition]
    ) -> None:
        self._cluster, self._topics, self._store, self._sender = cluster, topics, store, sender
        self._wait = cluster.settings.wait_length
        self._wait_text = settings_identity(cluster.settings)["wait"]
        self._owned = {number for topic, number in assigned if topic == topics["rerouted"].name}
        # The offsets are read first. The changelog, read after them, then has every entry that they cover.
        committed = cluster.committed(cluster.settings.group("join"), assigned)
        self._notes = _notes_of(committed)
        """The notes of the last commit."""
        if any(note.changelog_id != topics["changelog"].id for note in self._notes.values()):
            raise recreated(topics["changelog"].name)
        self._positions = self._starting_positions(assigned, committed)
        self._restore = Restore(cluster, topics["changelog"], store, self._owned)
        self._started = time.monotonic()

    @property
    def positions(self) -> dict[Partition, int]:
        """Where to read next. It is empty until the store is restored."""
        return dict(self._positions) if self._restore.done else {}

    def to_commit(self) -> dict[Partition, Committed]:
        offsets, blank = {}, Note(self._topics["changelog"].id)
        for partition, offset in self._positions.items():
            note = self._notes.get(partition, blank)._replace(wait=self._wait_text)
            offsets[partition] = Committed(offset, self._with_progress(note, partition).write())
        return offsets

    def on_committed(self, offsets: dict[Partition, Committed]) -> None:
        self._notes = _notes_of(offsets)

    def close(self) -> None:
        self._restore.close()

    def process(self, fetches: dict[Partition, Fetch], read_until: int | None) -> list[Image | Label]:
        """Join what was fetched, expire what is due, and return the events that this worker joined.

        `read_until` is `GroupProgress.read_until`.
        """
        if not self._restore.done:
            self._restore_a_while()
            return []
        positions = dict(self._positions)
        events: list[Image | Label] = []
        for partition, fetch in fetches.items():
            if fetch.start == positions[partition]:  # Any other fetch was asked for before the last one was done.
                if (fetch.records[0].offset if fetch.records else fetch.end) != fetch.start:
                    self._cluster.require_readable({partition: fetch.start})  # Only a transaction may leave a gap.
                events += filter(None, map(self._read, fetch.records))
                positions[partition] = max(fetch.start, fetch.end)
        joined = self._join(events)
        self._advance(read_until)
        self._positions = positions
        return joined

    @abstractmethod
    def _read_input(self, record: wire.Incoming) -> Image | Label | None:
        """The event in a record of `images` or `labels`, or None if the record holds nothing to join."""

    @abstractmethod
    def _wait_start(self, event: Image | Label, number: int) -> int:
        """When the wait begins for an event that is joined in partition `number`."""

    @abstractmethod
    def _advance(self, read_until: int | None) -> None:
        """Let time pass after a fetch has been joined, and expire what is due."""

    @abstractmethod
    def _with_progress(self, note: Note, partition: Partition) -> Note:
        """Add to a partition's note how far time has passed."""

    def _starting_positions(
        self, assigned: list[Partition], committed: dict[Partition, Committed]
    ) -> dict[Partition, int]:
        positions = {partition: found.offset for partition, found in committed.items()}
        if new := [partition for partition in assigned if partition not in committed]:
            positions |= self._cluster.first_offsets(new)
            # If the changelog has entries, the run is not new: Kafka has forgotten the offsets, or an input has grown.
            is_new = not any(self._cluster.end_offsets(self._topics["changelog"].partitions).values())
            inputs = [*self._topics["images"].partitions, *self._topics["labels"].partitions]
            positions |= {p: at for p, at in self._cluster.starting_offsets(inputs, is_new).items() if p in new}
        self._cluster.require_readable(positions)
        return positions

    def _restore_a_while(self) -> None:
        """Restore in slices, so that a rebalance or a stop need not wait for the end."""
        until = time.monotonic() + _RESTORE_SLICE_S
        while not self._restore.done and time.monotonic() < until:
            self._restore.step()
        if self._restore.done:
            seconds = time.monotonic() - self._started
            logger.info("Restored %s changelog records in %.1f s", f"{self._restore.records:,}", seconds)

    def _read(self, record: wire.Incoming) -> Image | Label | None:
        """The record's event, if it has one to join. A bad label is rejected here, and a bad image by the learner."""
        try:
            if record.topic == self._topics["rerouted"].name:
                return wire.read_rerouted(record)
            return self._read_input(record)
        except BadRecordError as error:
            if record.topic != self._topics["images"].name:
                rejection = wire.rejection_of(record, "label", "join", error)
                self._sender.send(self._topics["rejected"].name, wire.write_rejection(rejection))
            return None

    def _decode(self, record: wire.Incoming) -> Image | Label:
        return wire.read_image(record) if record.topic == self._topics["images"].name else wire.read_label(record)

    def _join(self, events: list[Image | Label]) -> list[Image | Label]:
        """Returns the events that were joined here, and not rerouted to another worker."""
        count = self._topics["changelog"].partition_count
        homes = {event.id: murmur2(event.id.encode(), count) for event in events}
        batch = self._batch({id_: home for id_, home in homes.items() if home in self._owned})
        for event in map(batch.fit, events):
            home = homes[event.id]
            if (state := batch.states.get(event.id)) is None:
                self._sender.send(self._topics["rerouted"].name, wire.write_rerouted(event), home)
            elif isinstance(event, Image):
                batch.send(self._rule.on_image(state, event, self._wait_start(event, home)))
            else:
                batch.send(self._rule.on_label(state, event, self._wait_start(event, home)))
        batch.complete()
        return [event for event in events if event.id in batch.states]

    def _expire(self, number: int, horizon: Horizon, remove: bool = True) -> None:
        """Report what has expired in a partition. Without `remove`, its state stays in the store."""
        while ids := self._store.take_due(number, horizon, _EXPIRED_PER_BATCH):
            batch = self._batch(dict.fromkeys(ids, number))
            for id_, state in batch.states.items():
                changed = state if remove else replace(state, waiting=dict(state.waiting), sent=dict(state.sent))
                batch.send(self._rule.expire(id_, changed, horizon))
            batch.complete()

    def _batch(self, partition_of: dict[str, int]) -> Batch:
        return Batch(self._store, self._sender, self._topics, partition_of)


def _notes_of(offsets: dict[Partition, Committed]) -> dict[Partition, Note]:
    return {partition: note for partition, found in offsets.items() if (note := Note.read(found.note))}
