"""A live learner on made-up topics and a made-up clock, on which each image takes a set time."""

import contextlib
import threading
from collections import defaultdict
from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

from confluent_kafka import TopicPartition

from lookback.core import times
from lookback.core.events import Image, Labeled
from lookback.core.kafka import wire
from lookback.core.kafka.cluster import TopicInfo
from lookback.core.kafka.reader import Reader
from lookback.core.kafka.watermarks import refuse_watermark
from lookback.core.settings.identity import settings_identity
from lookback.learner.kafka import link
from lookback.learner.kafka.live import LiveLink
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.folder import claim_run
from tests.support import picture, settings_of
from tests.support.clocks import FakeClock

IMAGES, LABELED, ENCODED = "lookback.images", "lookback.labeled", "lookback.encoded"
FILES = [picture(number, number % 2 * 3) for number in range(8)]


def _answered(**fields):
    (future := Future()).set_result(SimpleNamespace(**fields))
    return future


class Topics:
    """Stands in for the cluster."""

    def __init__(self, settings, clock):
        self.settings, self.clock, self.stop = settings, clock, threading.Event()
        self.logs, self.partition_count, self.hidden = defaultdict(list), 2, set()

    def write(self, topic, partition, record):
        headers = {name: text.encode() if isinstance(text, str) else text for name, text in record.headers}
        log = self.logs[topic, partition]
        log.append(wire.Incoming(topic, partition, len(log), record.key, record.value, headers, 0))

    def image(self, number):
        self.write(IMAGES, number % 2, wire.write_image(Image(str(number), self.clock.wall(), FILES[number % 8])))

    def label(self, number):
        pair = Labeled(str(number), self.clock.wall(), self.clock.wall(), str(number % 2), FILES[number % 8])
        self.write(LABELED, 0, wire.write_labeled(pair))

    def first_offsets(self, partitions):
        return dict.fromkeys(partitions, 0)

    starting_offsets = first_offsets

    def require_readable(self, offsets):
        pass

    def end_offsets(self, partitions):
        return {partition: len(self.logs[partition]) for partition in partitions}

    def ask_offsets(self, partitions, spec):
        return {TopicPartition(*p): _answered(offset=end) for p, end in self.end_offsets(partitions).items()}

    def ask_topics(self, names):
        return {name: _answered(topic_id="id", partitions=range(self.partition_count)) for name in names}

    def topics(self, names):
        return {name: TopicInfo(name, "id", 2) for name in names}

    def client(self, *_):
        return mock.Mock()


class _Reader(Reader):
    def poll(self, timeout_s, most=2000):
        records = []
        for partition in sorted(self._assigned - self._paused - self._cluster.hidden):
            records += (found := self._cluster.logs[partition][self.positions[partition] :][:most])
            self.positions[partition] += len(found)
        self._cluster.clock.sleep(round(timeout_s * times.SECOND) + 1)
        return records


@contextlib.contextmanager
def live_run(folder, image_s=0.0, **values):
    """Yields the topics, the link, and a function that runs for some seconds and calls `each` with the time so far."""
    settings = settings_of(out=folder, live=True, broker="local", model__classifier="lda", ask__size=0, **values)
    topics = Topics(settings, clock := FakeClock(times.now()))
    infos = {
        name: TopicInfo(settings.topic(name), "id", 2) for name in ("images", "labeled", "rejected", "predictions")
    }
    with (
        contextlib.ExitStack() as stack,
        claim_run(folder, settings, settings_identity(settings), None) as store,
        mock.patch.multiple(link, Sender=mock.Mock(), Reader=_Reader),
    ):
        loop, live = Loop(settings, store, Model(settings), clock), LiveLink(topics, infos, stack, refuse_watermark)
        live.serve(learner := loop.learner)
        predict, ticks = learner.predict, []

        def slowly(tick):
            clock.sleep(round(image_s * times.SECOND) * sum(not image.encoded for image in tick.images))
            ticks.append(tick)
            return predict(tick)

        learner.predict = slowly

        def run(seconds, each):
            started = clock.steady()

            def step():
                each(elapsed := (clock.steady() - started) / times.SECOND)
                if elapsed > seconds:
                    topics.stop.set()

            loop.run(live, topics.stop, None, [step])
            return ticks

        yield topics, live, run
