"""Brings the local store up to date with the changelog, a batch at a time."""

import logging
from collections import defaultdict

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster, TopicInfo
from lookback.core.kafka.reader import Reader
from lookback.processors.kafka.rocksdb_store import RocksDbStore
from lookback.processors.state_entries import FORMATS, read_change

logger = logging.getLogger(__name__)


class Restore:
    def __init__(self, cluster: Cluster, changelog: TopicInfo, store: RocksDbStore, partitions: set[int]) -> None:
        self._store = store
        store.rewind_expiry()
        starts = {(changelog.name, number): store.next_offset(number) for number in partitions}
        if starts:
            cluster.require_readable(starts)
        ends = cluster.end_offsets(list(starts)) if starts else {}
        self._ends = {partition: end for partition, end in ends.items() if end > starts[partition]}
        self.records = 0
        self._reader = Reader(cluster, "join", {p: starts[p] for p in self._ends}) if self._ends else None

    @property
    def done(self) -> bool:
        return self._reader is None

    def step(self) -> None:
        assert self._reader
        by_id = defaultdict(list)
        for record in self._reader.poll(0.1, most=5000):
            version = record.headers.get("format") or b""
            if version.isdigit() and version not in FORMATS.values():
                raise LookbackError(f"{record.origin} is not in a format that this Lookback reads. Upgrade Lookback.")
            try:
                id_, key, value = read_change(record.key or b"", record.value)
            except ValueError:
                logger.warning("Skipped %s, which the join did not write. Keep other producers off it.", record.origin)
                continue
            by_id[id_].append((record.partition, key, value))
            self.records += 1
        for (id_, changes), before in zip(by_id.items(), self._store.get(list(by_id)), strict=True):
            after = dict(before)
            for _, key, value in changes:
                if value is None:
                    after.pop(key, None)
                else:
                    after[key] = value
            # An entry may have come back with another time, so index all of them anew.
            self._store.put(changes[0][0], id_, {}, after)
        self._store.write({number: offset for (_, number), offset in self._reader.positions.items()})
        if self._reader.has_reached(self._ends):
            self.close()

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None
