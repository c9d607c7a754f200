"""The join's outcome does not depend on how its inputs are interleaved, batched or redelivered.

This drives the worker's own session, batches, facts, RocksDB table and restore. Only Kafka is a stand-in.
"""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lookback.core import times
from lookback.core.clock import monotonic
from lookback.core.events import Image, Label, Watermark
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import TopicInfo
from lookback.processors.kafka.assignment import Assignment, Fetch
from lookback.processors.kafka.rocksdb_store import RocksDbStore
from tests.support import settings_of
from tests.support.clocks import DAY

WAIT, END = 3000, 12_000
TOPICS = {
    name: TopicInfo(name, "id", 1) for name in ("images", "labels", "labeled", "rejected", "rerouted", "changelog")
}
INPUTS = [("images", 0), ("labels", 0), ("rerouted", 0)]


class Crash(Exception):
    pass


class Broker:
    """Topics of one partition, with the calls of `Cluster` and `Sender` that a session makes."""

    settings = settings_of(wait="3ms")

    def __init__(self, run):
        self.topics, self.offsets, self.last_offsets = defaultdict(list), {}, {}
        self.unacknowledged, self.crash_after = [], None
        self.run = run

    def append(self, topic, record):
        headers = {name: value.encode() if isinstance(value, str) else value for name, value in record.headers}
        self.last_offsets[topic, 0] = offset = len(self.topics[topic])
        self.topics[topic].append(wire.Incoming(topic, 0, offset, record.key, record.value, headers, 0))

    def send(self, topic, record, partition=0, track=False):
        self.unacknowledged.append((topic, record))

    def flush(self):
        # Different topics share no order, so a crash favours the changelog: the worst case.
        queued, self.unacknowledged = sorted(self.unacknowledged, key=lambda sent: sent[0] != "changelog"), []
        for topic, record in queued:
            if self.crash_after == 0:
                self.crash_after = None
                raise Crash
            self.crash_after = self.crash_after and self.crash_after - 1
            self.append(topic, record)

    def committed(self, group, partitions):
        return dict(self.offsets)

    def first_offsets(self, partitions):
        return dict.fromkeys(partitions, 0)

    def starting_offsets(self, partitions, is_new):
        return self.first_offsets(partitions)

    def end_offsets(self, partitions):
        return {partition: len(self.topics[partition[0]]) for partition in partitions}

    def require_readable(self, offsets):
        assert all(offset <= len(self.topics[topic]) for (topic, _), offset in offsets.items())


class ChangelogReader:
    def __init__(self, broker, group, offsets):
        self.log, self.positions = broker.topics["changelog"], dict(offsets)

    def poll(self, timeout_s, most):
        records = self.log[self.positions["changelog", 0] :][:3]
        self.positions["changelog", 0] += len(records)
        return records

    def has_reached(self, offsets):
        return self.positions["changelog", 0] >= offsets["changelog", 0]

    def close(self):
        pass


class Worker:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.table = broker, folder, RocksDbStore(folder)
        self.session = None

    def rejoin(self):
        self.session = Assignment(self.broker, TOPICS, self.table, self.broker, self.broker.run, INPUTS)
        while not self.session.positions:
            self.session.process({}, None)

    def restart(self, wipe=False):
        self.table.close()
        if wipe:
            shutil.rmtree(self.folder)
        self.table = RocksDbStore(self.folder)
        self.rejoin()

    def read(self, images, labels):
        fetches = {}
        for (topic, _), count in zip(INPUTS, (images, labels), strict=False):
            start = self.session.positions[topic, 0]
            records = self.broker.topics[topic][start : start + count]
            fetches[topic, 0] = Fetch(start, start + len(records), records)
        self.session.process(fetches, None)


def filled(images, labels):
    broker = Broker("run")
    for topic, events, write in (("images", images, wire.write_image), ("labels", labels, wire.write_label)):
        for event in sorted(events, key=lambda event: event.time):
            broker.append(topic, wire.write_watermark(Watermark(event.time), "run"))
            broker.append(topic, write(event))
        broker.append(topic, wire.write_watermark(Watermark(END, end=True), "run"))
    return broker


def play(broker, steps):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("lookback.processors.kafka.restore.Reader", ChangelogReader),
    ):
        owner, other = Worker(broker, Path(folder, "a")), Worker(broker, Path(folder, "b"))
        owner.rejoin()
        for action, *amounts in [*steps, ("read", 99, 99)]:
            if action == "read":
                owner.read(*amounts)
            elif action == "commit":
                broker.offsets = owner.session.to_commit()
                owner.session.on_committed(broker.offsets)
            elif action == "move":
                owner, other = other, owner
                owner.rejoin()
            elif action == "zombie" and other.session:  # It goes on as if it still had the partition.
                other.read(*amounts)
            elif action == "crash":
                broker.crash_after = amounts[0]
                try:
                    owner.read(4, 4)
                except Crash:
                    owner.restart(wipe=amounts[1] % 2)
                broker.crash_after = None
        if not broker.run:  # All is read and committed, and the wait has long passed.
            owner.session.process({}, monotonic() + 60 * times.SECOND)
        owner.table.close()
        other.table.close()


def outcome(broker):
    """What a learner takes from the output: nothing that lies behind a mark, and nothing twice."""
    pairs, files, reach = set(), {}, -1
    for record in broker.topics["labeled"]:
        if watermark := wire.read_watermark(record):
            reach = max(reach, watermark[0].reach)
        elif (pair := wire.read_labeled(record)).time >= reach:
            pairs.add(pair[:4])
            files |= {pair.id: pair.data} if pair.data else {}
    rejections = {(n.id, n.kind, n.reason, n.time) for n in map(wire.read_rejection, broker.topics["rejected"])}
    return pairs, files, rejections, reach


def expected(images, labels, end=END, window=WAIT):
    """The same from the definition, with no state at all."""
    image_of = {image.id: image for image in images}
    joins = [label.id in image_of and abs(label.time - image_of[label.id].time) <= window for label in labels]
    pairs = {(la.id, image_of[la.id].time, la.time, la.label) for la, ok in zip(labels, joins, strict=True) if ok}
    files = {id_: image_of[id_].data for id_, _, _, text in pairs if text is not None}
    rejections = {(la.id, "label", "expired", la.time) for la, ok in zip(labels, joins, strict=True) if not ok}
    standing = {id_: text for id_, _, _, text in sorted(pairs, key=lambda p: (-p[2], p[3] or ""), reverse=True)}
    rejections |= {(i.id, "image", "expired", i.time) for i in images if not standing.get(i.id) and i.time + WAIT < end}
    return pairs, files, rejections, Watermark(END, end=True).reach


IDS, TIMES, AMOUNTS = st.sampled_from("abc"), st.integers(0, 11).map(lambda n: n * 1000), st.integers(0, 5)
IMAGES = st.dictionaries(IDS, TIMES).map(lambda times: [Image(id_, t, id_.encode()) for id_, t in times.items()])
LABELS = st.lists(
    st.builds(Label, IDS, TIMES, st.sampled_from(["cat", "dog", None]), st.none(), st.just("")), max_size=8
)


def steps_of(*actions):
    return st.lists(st.tuples(st.sampled_from(actions), AMOUNTS, AMOUNTS), min_size=4, max_size=25)


@settings(max_examples=50)
@given(IMAGES, LABELS, steps_of("read"))
def test_any_interleaving_and_batching(images, labels, steps):
    play(broker := filled(images, labels), steps)
    assert outcome(broker) == expected(images, labels)


@settings(max_examples=120)
@example(  # The label is read again after its image's wait has passed.
    [Image("a", 0, b"a")],
    [Label("a", 1000, "cat"), Label("b", 9000, "cat")],
    [("read", 3, 0), ("commit", 0, 0), ("read", 0, 3), ("move", 0, 0)],
)
@given(IMAGES, LABELS, steps_of("read", "read", "commit", "crash", "move", "zombie"))
def test_any_redelivery_by_crashes_moves_and_paused_workers(images, labels, steps):
    play(broker := filled(images, labels), steps)
    assert outcome(broker) == expected(images, labels)


@settings(max_examples=70)
@given(IMAGES, LABELS, steps_of("read", "read", "commit", "crash", "move", "zombie"), st.randoms())
def test_the_same_holds_live_with_inputs_in_any_order_and_sent_twice(images, labels, steps, rng):
    broker = Broker(None)
    for topic, events, write in (("images", images, wire.write_image), ("labels", labels, wire.write_label)):
        for event in rng.sample(2 * events, 2 * len(events)):
            broker.append(topic, write(event))
    play(broker, steps)
    pairs, files, rejections, _ = outcome(broker)
    expiries = {rejection for rejection in rejections if rejection[2] != "repeated"}
    assert (pairs, files, expiries) == expected(images, labels, end=times.FOREVER, window=END)[:3]


@pytest.mark.parametrize("offsets", ["committed", "forgotten"])
def test_a_live_partition_keeps_its_clock_when_it_moves_to_a_host_that_is_years_ahead(offsets, tmp_path, monkeypatch):
    monkeypatch.setattr("lookback.processors.kafka.restore.Reader", ChangelogReader)
    broker = Broker(None)
    broker.settings = settings_of(wait="1h")
    broker.append("images", wire.write_image(Image("a", 0, b"a")))
    first, second = Worker(broker, tmp_path / "a"), Worker(broker, tmp_path / "b")
    first.rejoin()
    first.read(1, 0)
    broker.offsets = first.session.to_commit() if offsets == "committed" else {}
    ahead = times.now() + 1000 * DAY
    monkeypatch.setattr(times, "now", lambda: ahead)
    second.rejoin()
    second.read(1, 0)
    for minutes, expired in ((55, 0), (65, 1)):
        second.session.process({}, monotonic() + minutes * 60 * times.SECOND)
        assert len(broker.topics["rejected"]) == expired
    first.table.close(), second.table.close()
