"""Leaves the encoding to workers while there are any, and gives their results as though read from `images`.

The learner's position is always one on `images`. So workers may come and go, and the checkpoint knows nothing of them.
"""

import logging
import time
import uuid
from collections.abc import Collection

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster, Partition, TopicInfo
from lookback.core.kafka.encoded import Item, read_batch
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.wire import Incoming
from lookback.core.monitoring.heartbeat import Order
from lookback.learner.model.model import Model

logger = logging.getLogger(__name__)

_LONGEST_ABSENCE_S = 300
"""After a longer one, retention may have deleted results that were not read. They are ordered again."""
_BY_WORKERS, _WAITING = "Encoder workers encode the images", "Waiting for an encoder worker"
_ALONE = "No encoder worker is ready, so the learner encodes the images itself"


class Delegation:
    def __init__(self, cluster: Cluster, reader: Reader, model: Model) -> None:
        self.ready: Collection[str] = ()
        """The recipe of each worker that is at work. Another thread keeps this current."""
        self._cluster, self._reader, self._model = cluster, reader, model
        self._settings, self._images = cluster.settings, cluster.settings.topic("images")
        self._order_id, self._recipe, self._stepped, self._state = "", "", time.time(), _ALONE
        self._encoded: TopicInfo | None = None
        """Where results come, while an order is open."""

    @property
    def is_on(self) -> bool:
        return self._encoded is not None

    @property
    def is_waiting(self) -> bool:
        """Whether images are left unread until a worker is ready."""
        return bool(self._settings.encoders.count and self._recipe and not self._encoded)

    def step(self) -> bool:
        """Open or close an order, as the workers and the model have changed. Returns whether anything did."""
        encoder, was_on, now = self._model.encoder, self.is_on, time.time()
        recipe = encoder.recipe if encoder.is_built and encoder.pixel_shape else ""
        has_workers = bool(recipe) and recipe in self.ready
        has_changed = recipe != self._recipe or (was_on and now - self._stepped > _LONGEST_ABSENCE_S)
        self._recipe, self._stepped = recipe, now
        if has_changed or not has_workers:
            self._close_order()
        if has_workers and not self._encoded:
            self._open_order()
        self._log_state()
        if self.is_on or self.is_waiting:
            self._reader.drop(self._positions())
        else:
            self._reader.read_from({p: at for p, at in self._positions().items() if not self._reader.reads(p)})
        return has_changed or self.is_on != was_on

    def move(self, offsets: dict[Partition, int]) -> None:
        """Go on from these offsets on `images`."""
        self._reader.positions |= offsets
        self._reader.read_from({partition: at for partition, at in offsets.items() if self._reader.reads(partition)})
        self._reorder()

    def carrier(self, partition: Partition) -> Partition:
        """The partition that brings this one's records."""
        if self._encoded and partition[0] == self._images:
            return self._encoded.name, partition[1] % self._encoded.partition_count
        return partition

    def unwrap(self, record: Incoming) -> tuple[Partition, list[Item]] | None:
        """The partition of `images` that a record of `encoded` continues, and the items that are new."""
        if not (batch := read_batch(record, self._order_id, self._images)):
            return None
        position = self._reader.positions[partition := (self._images, batch.partition)]
        if batch.start > position:  # Kafka has lost a batch, as it may with a broker that had the only copy.
            self._reorder()
            return None
        self._reader.positions[partition] = max(position, batch.end)
        return partition, [item for item in batch.items if item[0] >= position]

    def order(self) -> Order | None:
        """What workers need to know. Until one is ready, it names the encoder and orders no work."""
        if not (self._recipe == self._model.encoder.recipe and (shape := self._model.encoder.pixel_shape)):
            return None
        return Order(
            id=self._order_id,
            recipe=self._recipe,
            model=self._model.settings.model_dump(mode="json", exclude={"start", "weights", "classes"}),
            is_promoted=self._model.kind is not None,
            shape=shape,
            picture=self._settings.encoders.picture,
            positions={number: offset for (_, number), offset in self._positions().items() if self.is_on},
        )

    def _log_state(self) -> None:
        state = _BY_WORKERS if self.is_on else _WAITING if self.is_waiting else _ALONE
        if state != self._state:
            self._state = state
            logger.info(state)

    def _positions(self) -> dict[Partition, int]:
        return {partition: at for partition, at in self._reader.positions.items() if partition[0] == self._images}

    def _open_order(self) -> None:
        name = self._settings.topic("encoded")
        self._encoded = self._cluster.topics([name]).get(name)  # A worker has made it.
        if self._encoded and not self._settings.live and self._encoded.partition_count < len(self._positions()):
            raise LookbackError(f"A replay needs as many partitions in {name} as in {self._images}. Add some to it.")
        if self._encoded:
            self._reader.read_from(self._cluster.end_offsets(self._encoded.partitions))
        self._reorder()

    def _close_order(self) -> None:
        if self._encoded:
            self._reader.drop(self._encoded.partitions)
        self._encoded, self._order_id = None, ""

    def _reorder(self) -> None:
        """Have the workers start again from the learner's positions."""
        self._order_id = uuid.uuid4().hex if self._encoded else ""
