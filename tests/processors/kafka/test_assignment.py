"""The join's outcome does not depend on how its inputs are interleaved, batched or redelivered.

This drives the worker's own assignment, batches, changelog, RocksDB store and restore. Only Kafka is a stand-in.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lookback.core import times
from lookback.core.clock import monotonic
from lookback.core.events import Image, Label, Watermark
from lookback.core.kafka import wire
from lookback.processors.kafka.assignment import Fetch
from lookback.processors.kafka.live import LiveAssignment
from lookback.processors.kafka.replay import ReplayAssignment
from lookback.processors.kafka.rocksdb_store import RocksDbStore
from tests.processors.kafka.fake_broker import Crash, FakeCluster, FakeReader, FakeSender
from tests.support import settings_of
from tests.support.clocks import DAY

WAIT, END = 3000, 12_000
TOPICS = ("images", "labels", "labeled", "rejected", "rerouted", "changelog")
INPUTS = [("images", 0), ("labels", 0), ("rerouted", 0)]


@pytest.fixture(autouse=True, scope="module")
def _fake_reader():
    with mock.patch("lookback.processors.kafka.restore.Reader", FakeReader):
        yield


def new_cluster(wait="3ms", live=False):
    """Each topic has one partition, and its plain name."""
    cluster = FakeCluster(settings_of(wait=wait, live=live, kafka__topics={name: name for name in TOPICS}))
    for name in TOPICS:
        cluster.create_topic(name, 1)
    return cluster


class Worker:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.store = cluster, folder, RocksDbStore(folder)
        self.sender, self.assignment = FakeSender(cluster), None

    def rejoin(self):
        new = LiveAssignment if self.cluster.settings.live else partial(ReplayAssignment, run="run")
        self.assignment = new(self.cluster, self.cluster.topics(TOPICS), self.store, self.sender, INPUTS)
        while not self.assignment.positions:
            self.assignment.process({}, None)

    def restart(self, wipe=False):
        self.store.close()
        if wipe:
            shutil.rmtree(self.folder)
        self.store, self.sender = RocksDbStore(self.folder), FakeSender(self.cluster)
        self.rejoin()

    def read(self, images, labels):
        fetches = {}
        for partition, count in zip(INPUTS, (images, labels), strict=False):
            start = self.assignment.positions[partition]
            records = self.cluster.logs[partition][start : start + count]
            fetches[partition] = Fetch(start, start + len(records), records)
        self.assignment.process(fetches, None)

    def commit(self):
        self.cluster.commit(self.cluster.settings.group("join"), offsets := self.assignment.to_commit())
        self.assignment.on_committed(offsets)


def filled(images, labels):
    cluster = new_cluster()
    for topic, events, write in (("images", images, wire.write_image), ("labels", labels, wire.write_label)):
        for event in sorted(events, key=lambda event: event.time):
            cluster.append((topic, 0), wire.write_watermark(Watermark(event.time), "run"))
            cluster.append((topic, 0), write(event))
        cluster.append((topic, 0), wire.write_watermark(Watermark(END, end=True), "run"))
    return cluster


def play(cluster, steps):
    with tempfile.TemporaryDirectory() as folder:
        owner, other = Worker(cluster, Path(folder, "a")), Worker(cluster, Path(folder, "b"))
        owner.rejoin()
        for action, *amounts in [*steps, ("read", 99, 99)]:
            if action == "read":
                owner.read(*amounts)
            elif action == "commit":
                owner.commit()
            elif action == "move":
                owner, other = other, owner
                owner.rejoin()
            elif action == "zombie" and other.assignment:  # The worker goes on as if it still had the partition.
                other.read(*amounts)
            elif action == "crash":
                owner.sender.crash_after = amounts[0]
                try:
                    owner.read(4, 4)
                except Crash:
                    owner.restart(wipe=amounts[1] % 2)
                owner.sender.crash_after = None
        if cluster.settings.live:  # All is read, and the wait has long passed.
            owner.assignment.process({}, monotonic() + 60 * times.SECOND)
        owner.store.close()
        other.store.close()


def outcome(cluster):
    """What a learner takes from the output: nothing that lies behind a watermark, and nothing twice."""
    pairs, files, reach = set(), {}, -1
    for record in cluster.logs["labeled", 0]:
        if watermark := wire.read_watermark(record):
            reach = max(reach, watermark[0].reach)
        elif (pair := wire.read_labeled(record)).time >= reach:
            pairs.add(pair[:4])
            files |= {pair.id: pair.data} if pair.data else {}
    rejections = {(n.id, n.kind, n.reason, n.time) for n in map(wire.read_rejection, cluster.logs["rejected", 0])}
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
    play(cluster := filled(images, labels), steps)
    assert outcome(cluster) == expected(images, labels)


@settings(max_examples=120)
@example(  # The label is read again after its image's wait has passed.
    [Image("a", 0, b"a")],
    [Label("a", 1000, "cat"), Label("b", 9000, "cat")],
    [("read", 3, 0), ("commit", 0, 0), ("read", 0, 3), ("move", 0, 0)],
)
@given(IMAGES, LABELS, steps_of("read", "read", "commit", "crash", "move", "zombie"))
def test_any_redelivery_by_crashes_moves_and_paused_workers(images, labels, steps):
    play(cluster := filled(images, labels), steps)
    assert outcome(cluster) == expected(images, labels)


@settings(max_examples=70)
@given(IMAGES, LABELS, steps_of("read", "read", "commit", "crash", "move", "zombie"), st.randoms())
def test_the_same_holds_live_with_inputs_in_any_order_and_sent_twice(images, labels, steps, rng):
    cluster = new_cluster(live=True)
    for topic, events, write in (("images", images, wire.write_image), ("labels", labels, wire.write_label)):
        for event in rng.sample(2 * events, 2 * len(events)):
            cluster.append((topic, 0), write(event))
    play(cluster, steps)
    pairs, files, rejections, _ = outcome(cluster)
    expiries = {rejection for rejection in rejections if rejection[2] != "repeated"}
    assert (pairs, files, expiries) == expected(images, labels, end=times.FOREVER, window=END)[:3]


@pytest.mark.parametrize("offsets", ["committed", "forgotten"])
def test_a_live_partition_keeps_its_clock_when_it_moves_to_a_host_that_is_years_ahead(offsets, tmp_path, monkeypatch):
    cluster = new_cluster(wait="1h", live=True)
    cluster.append(("images", 0), wire.write_image(Image("a", 0, b"a")))
    first, second = Worker(cluster, tmp_path / "a"), Worker(cluster, tmp_path / "b")
    first.rejoin()
    first.read(1, 0)
    if offsets == "committed":
        first.commit()
    ahead = times.now() + 1000 * DAY
    monkeypatch.setattr(times, "now", lambda: ahead)
    second.rejoin()
    second.read(1, 0)
    for minutes, expired in ((55, 0), (65, 1)):
        second.assignment.process({}, monotonic() + minutes * 60 * times.SECOND)
        assert len(cluster.logs["rejected", 0]) == expired
    first.store.close(), second.store.close()
