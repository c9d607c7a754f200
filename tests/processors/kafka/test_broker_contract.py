"""The fake broker and a real one answer alike to every call that the join makes of `Cluster`, `Sender` and `Reader`."""

import contextlib
import threading
import uuid

import pytest
from confluent_kafka import TopicPartition, murmur2
from confluent_kafka.cimpl import NewTopic

from lookback.core.errors import LookbackError
from lookback.core.kafka.cluster import Cluster, Committed
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.sender import Sender
from lookback.core.kafka.wire import Outgoing
from tests.processors.kafka.fake_broker import FakeCluster, FakeReader, FakeSender
from tests.support import settings_of, wait_for


class RealCluster(Cluster):
    """Adds the two calls with which a test prepares a broker."""

    def __init__(self, settings):
        super().__init__(settings, threading.Event())

    def create_topic(self, name, partition_count):
        self.admin.create_topics([NewTopic(name, partition_count)])[name].result()
        return wait_for(lambda: self.topics([name]).get(name), name)

    def delete_before(self, partition, offset):
        for answer in self.admin.delete_records([TopicPartition(*partition, offset)]).values():
            answer.result()


class Kafka:
    """A cluster, a sender, and a topic of images whose partitions are `first` and `second`."""

    def __init__(self, cluster_type, sender_type, reader_type, **settings):
        self.cluster = cluster_type(settings_of(name=f"t{uuid.uuid4().hex[:8]}", live=True, **settings))
        self.sender, self._reader_type = sender_type(self.cluster), reader_type
        self.topic = self.cluster.create_topic(self.cluster.settings.topic("images"), 2)
        self.first, self.second = self.both = self.topic.partitions

    def fill(self, partition, count, **options):
        for number in range(count):
            self.sender.send(partition[0], Outgoing(b"key", b"%d" % number, []), partition[1], **options)
        self.sender.flush()

    def reader(self, offsets):
        return contextlib.closing(self._reader_type(self.cluster, "join", offsets))

    def read_to_end(self, offsets):
        ends, records = self.cluster.end_offsets(list(offsets)), []
        with self.reader(offsets) as reader:
            while not reader.has_reached(ends):
                records += reader.poll(0.1)
            assert reader.positions == ends
        return records


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.kafka)])
def connect(request):
    if request.param == "fake":
        return lambda **settings: Kafka(FakeCluster, FakeSender, FakeReader, **settings)
    address = request.getfixturevalue("broker")
    return lambda **settings: Kafka(RealCluster, Sender, Reader, broker=address, **settings)


@pytest.fixture
def kafka(connect):
    return connect()


def test_only_topics_that_exist_are_described_and_each_keeps_its_own_id(kafka):
    other = kafka.cluster.create_topic(f"{kafka.topic.name}-other", 1)
    found = kafka.cluster.topics(iter([kafka.topic.name, other.name, f"{other.name}-missing"]))
    assert found == {kafka.topic.name: kafka.topic, other.name: other}
    assert (kafka.topic.partition_count, other.partition_count) == (2, 1)
    assert kafka.topic.id != other.id


def test_flushed_records_are_read_unchanged_and_in_order_from_the_given_offsets(kafka):
    name = kafka.topic.name
    kafka.fill(kafka.first, 7)
    kafka.sender.send(name, Outgoing(b"gone", None, [("text", "é"), ("bytes", b"\xff"), ("none", None)]), 1)
    kafka.sender.flush()
    assert kafka.cluster.end_offsets(kafka.both) == {kafka.first: 7, kafka.second: 1}
    assert kafka.cluster.end_offsets([kafka.first], committed_only=False) == {kafka.first: 7}
    records = sorted(kafka.read_to_end({kafka.first: 2, kafka.second: 0}), key=lambda record: record.partition)
    assert [record[:6] for record in records] == [
        *((name, 0, offset, b"key", b"%d" % offset, {}) for offset in range(2, 7)),
        (name, 1, 0, b"gone", None, {"text": "é".encode(), "bytes": b"\xff", "none": None}),
    ]


def test_a_record_with_no_partition_goes_where_the_join_keeps_its_key(kafka):
    keys = [b"image-%d" % number for number in range(20)]
    for key in keys:
        kafka.sender.send(kafka.topic.name, Outgoing(key, b"", []))
    kafka.sender.flush()
    found = {record.key: record.partition for record in kafka.read_to_end(dict.fromkeys(kafka.both, 0))}
    assert found == {key: murmur2(key, 2) for key in keys}


def test_a_partition_that_does_not_exist_is_an_error(kafka):
    with pytest.raises(LookbackError, match="not the one that this run was using"):
        kafka.fill((kafka.topic.name, 2), 1)


def test_last_offsets_has_only_this_senders_tracked_records(kafka):
    kafka.fill(kafka.first, 2, track=True)
    kafka.fill(kafka.first, 1)
    kafka.fill(kafka.second, 1)
    other = type(kafka.sender)(kafka.cluster)
    other.send(kafka.topic.name, Outgoing(b"key", b"", []), 0, track=True)
    other.flush()
    assert (kafka.sender.last_offsets, other.last_offsets) == ({kafka.first: 1}, {kafka.first: 3})


def test_a_poll_takes_at_most_what_was_asked_and_nothing_at_the_end(kafka):
    kafka.fill(kafka.first, 5)
    with kafka.reader({kafka.first: 0}) as reader:
        for most in (1, 2, 2, 2, 2):
            if not reader.has_reached({kafka.first: 5}):
                records = wait_for(lambda most=most: reader.poll(0.1, most=most), "a record")
                assert len(records) <= most
                assert reader.positions == {kafka.first: records[-1].offset + 1}
        assert reader.poll(0.01) == []
        assert [reader.has_reached({kafka.first: offset}) for offset in (5, 6)] == [True, False]


def test_offsets_and_notes_are_kept_for_each_group_and_partition(kafka):
    cluster, group = kafka.cluster, kafka.cluster.settings.group("join")
    assert cluster.committed(group, kafka.both) == {}
    cluster.commit(group, {kafka.first: Committed(0, "old"), kafka.second: Committed(1, "")})
    cluster.commit(group, {kafka.first: Committed(2, '{"new": 1}')})
    assert cluster.committed(group, kafka.both) == {kafka.first: (2, '{"new": 1}'), kafka.second: (1, "")}
    assert cluster.committed(group, [kafka.second]) == {kafka.second: (1, "")}
    assert cluster.committed(group, []) == cluster.committed(f"{group}-other", kafka.both) == {}


def test_only_offsets_from_the_start_to_the_end_are_readable(kafka):
    kafka.fill(kafka.first, 5)
    kafka.cluster.delete_before(kafka.first, 2)
    starts = {kafka.first: 2, kafka.second: 0}
    assert kafka.cluster.first_offsets(kafka.both) == kafka.cluster.starting_offsets(kafka.both, True) == starts
    kafka.cluster.require_readable(starts)
    kafka.cluster.require_readable({kafka.first: 5})
    with pytest.raises(LookbackError, match="deleted, cut back or recreated"):
        kafka.cluster.require_readable({kafka.first: 6})
    for use in (kafka.cluster.require_readable, kafka.read_to_end):
        with pytest.raises(LookbackError, match="retention has deleted the gap"):
            use({kafka.first: 1})


def test_the_latest_start_is_fixed_by_the_first_stage_of_a_new_run(connect):
    kafka = connect(kafka__start="latest")
    kafka.fill(kafka.first, 2)
    assert kafka.cluster.starting_offsets(kafka.both, False) == {kafka.first: 0, kafka.second: 0}
    assert kafka.cluster.starting_offsets(kafka.both, True) == {kafka.first: 2, kafka.second: 0}
    kafka.fill(kafka.first, 1)
    assert kafka.cluster.starting_offsets(kafka.both, True) == {kafka.first: 2, kafka.second: 0}
