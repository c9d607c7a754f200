"""One batch of the join's work, and the order in which it is made safe."""

from collections import defaultdict
from collections.abc import Iterable

from lookback.core.events import Image, Label, Labeled
from lookback.core.kafka import wire
from lookback.core.kafka.image_limit import ImageLimit
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.topic_specs import JOIN_WITH_IMAGES
from lookback.core.kafka.topics import Topics
from lookback.processors.join import JoinState, Output
from lookback.processors.kafka.rocksdb_store import RocksDbStore
from lookback.processors.state_entries import Entries, changes, from_entries, to_entries


class Batch:
    def __init__(self, store: RocksDbStore, sender: Sender, topics: Topics, partition_of: dict[str, int]) -> None:
        """Load the join state of the ids in `partition_of`."""
        self._store, self._sender, self._topics, self._partition_of = store, sender, topics, partition_of
        self._limit = ImageLimit(topics, JOIN_WITH_IMAGES)
        self._before: dict[str, Entries] = dict(zip(partition_of, store.get(list(partition_of)), strict=True))
        self.states: dict[str, JoinState] = {id_: from_entries(entries) for id_, entries in self._before.items()}

    def fit(self, event: Image | Label) -> Image | Label:
        """An image that the join's topics have no room for goes on without its bytes, so that its label still joins."""
        if isinstance(event, Image) and len(event.data) > self._limit.bytes:
            self._report_too_large(event.id, len(event.data), event.time, event.origin)
            return event._replace(data=b"")
        return event

    def send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if isinstance(output, Labeled):
                if len(output.data) > self._limit.bytes:  # The limit was lowered while the image waited.
                    self._report_too_large(output.id, len(output.data), output.image_time)
                    output = output._replace(data=b"")
                record = wire.write_labeled(output)
                self._sender.send(self._topics["labeled"].name, record, self._partition_of[output.id])
            else:
                self._sender.send(self._topics["rejected"].name, wire.write_rejection(output))

    def complete(self) -> None:
        """Send and store the batch, in an order in which a crash repeats work but loses none.

        1. The output is acknowledged. If the state were stored first, a pair could count as sent and never be.
        2. The changelog is acknowledged.
        3. The local store is written.
        4. Only then may the caller commit the input.
        """
        self._sender.flush()
        self._store.write(self._log_changes())

    def _report_too_large(self, id_: str, size: int, time: int, origin: str = "") -> None:
        rejection = self._limit.rejection(id_, size, "join", time, origin)
        self.send([rejection._replace(detail=f"Its label can be scored, but not learned. {rejection.detail}")])

    def _log_changes(self) -> dict[int, int]:
        """Write the changelog, queue the store's changes, and return the store's new changelog offsets."""
        changelog = self._topics["changelog"].name
        records: defaultdict[int, list[wire.Outgoing]] = defaultdict(list)
        for id_, state in self.states.items():
            partition, before, after = self._partition_of[id_], self._before[id_], to_entries(state)
            if changed := changes(id_, before, after):
                records[partition] += changed
                self._store.put(partition, id_, before, after)
        for partition, (*others, last) in records.items():
            for record in others:
                self._sender.send(changelog, record, partition)
            self._sender.send(changelog, last, partition, track=True)
        self._sender.flush()
        # If another worker wrote in between, the offset stays behind, so that the next restore reads its entries.
        ends = {partition: self._sender.last_offsets[changelog, partition] + 1 for partition in records}
        return {p: end for p, end in ends.items() if end == self._store.next_offset(p) + len(records[p])}
