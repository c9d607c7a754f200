"""Kafka in memory, with the calls of `Cluster`, `Sender` and `Reader` that the join makes.

test_broker_contract.py runs one suite on these and on a real broker. They leave out transactions, compaction, outages
and size limits.
"""

import threading
import uuid
from collections import defaultdict

from confluent_kafka import murmur2

from lookback.core.kafka import wire
from lookback.core.kafka.cluster import Cluster, TopicInfo, recreated

_RECORDS_PER_POLL = 3
"""Few, so that a restore takes several steps."""


class Crash(Exception):
    """The process died in the middle of a flush."""


class FakeCluster(Cluster):
    """Replaces only the requests to the broker. `starting_offsets` and `require_readable` are the real ones."""

    def __init__(self, settings):
        self.settings, self.stop = settings, threading.Event()
        self.logs = {}
        """Each partition's records, with those that retention has deleted."""
        self._infos, self._starts, self._groups = {}, defaultdict(int), defaultdict(dict)

    def create_topic(self, name, partition_count):
        self._infos[name] = info = TopicInfo(name, uuid.uuid4().hex, partition_count)
        self.logs |= {partition: [] for partition in info.partitions}
        return info

    def delete_before(self, partition, offset):
        self._starts[partition] = offset

    def append(self, partition, record):
        headers = {name: value.encode() if isinstance(value, str) else value for name, value in record.headers}
        offset = len(self.logs[partition])
        self.logs[partition].append(wire.Incoming(*partition, offset, record.key, record.value, headers, 0))
        return offset

    def topics(self, names):
        return {name: self._infos[name] for name in names if name in self._infos}

    def first_offsets(self, partitions):
        return {partition: self._starts[partition] for partition in partitions}

    def end_offsets(self, partitions, committed_only=True):
        return {partition: len(self.logs[partition]) for partition in partitions}

    def committed(self, group, partitions):
        return {partition: found for partition, found in self._groups[group].items() if partition in partitions}

    def commit(self, group, offsets):
        self._groups[group] |= offsets


class FakeSender:
    """Nothing reaches a topic before `flush`, which is the latest that the real sender allows."""

    def __init__(self, cluster):
        self.last_offsets = {}
        self.crash_after = None
        """If set, `flush` raises `Crash` once this many more records are stored, and the rest are lost."""
        self._cluster, self._queue = cluster, []

    def send(self, topic, record, partition=-1, track=False):
        count = self._cluster.topics([topic])[topic].partition_count
        if partition >= count:
            raise recreated(topic)
        self._queue.append(((topic, murmur2(record.key or b"", count) if partition < 0 else partition), record, track))

    def flush(self):
        # Different topics share no order. The changelog goes first, which is the worst order for a crash.
        changelog = self._cluster.settings.topic("changelog")
        queue, self._queue = sorted(self._queue, key=lambda sent: sent[0][0] != changelog), []
        for partition, record, track in queue:
            if self.crash_after == 0:
                raise Crash
            self.crash_after = self.crash_after and self.crash_after - 1
            offset = self._cluster.append(partition, record)
            if track:
                self.last_offsets[partition] = offset


class FakeReader:
    def __init__(self, cluster, group, offsets):
        self._cluster, self.positions = cluster, dict(offsets)

    def poll(self, timeout_s, most=2000):
        self._cluster.require_readable(self.positions)
        unread = [record for partition, at in self.positions.items() for record in self._cluster.logs[partition][at:]]
        records = unread[: min(most, _RECORDS_PER_POLL)]
        self.positions |= {(record.topic, record.partition): record.offset + 1 for record in records}
        return records

    def has_reached(self, offsets):
        return all(self.positions.get(partition, 0) >= offset for partition, offset in offsets.items())

    def close(self):
        pass
