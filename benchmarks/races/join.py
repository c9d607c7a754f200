"""One join worker beside the same join in Quix Streams and in Kafka Streams.

The images are in the broker before a worker starts. Their labels appear, in random order, once it has stored them all,
so every image has to wait. The clock runs while it stores the second half of them, and pairs the second half.
"""

import math
import random
import shutil
import signal
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from benchmarks import measure
from benchmarks.races.environments import PEERS, kafka_streams, python_with
from benchmarks.races.race import Finding, Track, against, ratios, require
from harness.audit import read_topic
from harness.stages import running
from lookback._launch.children import spawn
from lookback._launch.local_broker import Broker, free_port

_IMAGES, _PARTITIONS = "images", 4
_PATIENCE_S = 180

Command = Callable[[str, Path], Sequence[str | Path]]
"""From a worker's name and its folder."""


class Result(NamedTuple):
    pairs_per_s: float
    mb: float


def small_images(track: Track) -> Iterator[Finding]:
    ours, quix, streams = _race(track, count=100_000, size=800)
    yield _speed("Join of 800 B images: speed over Quix Streams'", ours, quix, least=1, aim=1.5)
    yield _speed("... over Kafka Streams'", ours, streams, aim=0.7)
    own_mb, their_mb = ([result.mb for result in results] for results in (ours, streams))
    detail = against(own_mb, their_mb, "MB", 0)
    yield Finding("... memory over Kafka Streams'", ratios(own_mb, their_mb), detail, aim=(0, 1 / 3))


def large_images(track: Track) -> Iterator[Finding]:
    ours, quix, streams = _race(track, count=15_000, size=30_000)
    yield _speed("Join of 30 KB images: speed over Quix Streams'", ours, quix, least=1, aim=2)
    yield _speed("... over Kafka Streams'", ours, streams, least=1, aim=2)


def _speed(measured: str, ours: list[Result], theirs: list[Result], aim: float, least: float = 0) -> Finding:
    own, other = ([result.pairs_per_s for result in results] for results in (ours, theirs))
    return Finding(measured, ratios(own, other), against(own, other, "pairs a second", 0), least, aim=(aim, math.inf))


def _race(track: Track, count: int, size: int) -> list[list[Result]]:
    peers = [python_with("quix"), "-Wignore", PEERS / "quix_join.py"], kafka_streams()
    with running(Broker(track.folder(), free_port())) as (broker,):
        course = Course(track, broker.address, count, size)
        commands = [
            course.lookback,
            *(lambda name, folder, peer=peer: [*peer, broker.address, _IMAGES, name, folder] for peer in peers),
        ]
        return track.in_turns(*(partial(course.run, command) for command in commands))


class Course:
    def __init__(self, track: Track, address: str, count: int, size: int) -> None:
        self._track, self._address = track, address
        config = {"bootstrap.servers": address, "log_level": 0}
        self._admin = AdminClient(config)
        self._producer = Producer(config | {"partitioner": "murmur2_random", "queue.buffering.max.messages": 0})
        self._create(_IMAGES)
        rng = random.Random(0)
        self._expected: dict[bytes, tuple[bytes, int]] = {}
        for number in range(2 * count):
            id_, data = xxh3_128_hexdigest(b"%d" % number).encode(), rng.randbytes(size)
            self._expected[id_] = b"%d" % (number % 10), xxh3_64_intdigest(data)
            self._producer.produce(_IMAGES, data, id_)
        self._producer.flush()

    def lookback(self, name: str, folder: Path) -> list[str]:
        settings = f"kafka.topics.images={_IMAGES}", f"kafka.state={folder}", "log_level=warning"
        flags = ["--live", f"--broker={self._address}", f"--name={name}", *(f"--set={given}" for given in settings)]
        return [*measure.LOOKBACK, "join", *flags]

    def run(self, command: Command) -> Result:
        """The first half of the images, and of the labels, only warms the worker up. A JVM needs that."""
        name, folder, count = f"r{uuid.uuid4().hex[:8]}", self._track.folder(), len(self._expected) // 2
        self._create(f"{name}.labels", f"{name}.labeled")
        worker, ids = spawn(command(name, folder)), sorted(self._expected)
        try:
            started, early = self._await(worker, name, "changelog", count)
            stored, _ = self._await(worker, name, "changelog", 2 * count)
            self._label(name, ids[:count])
            self._await(worker, name, "labeled", count)
            worker.send_signal(signal.SIGSTOP)  # With the clock, while the labels are sent.
            self._label(name, ids[count:])
            worker.send_signal(signal.SIGCONT)
            resumed = time.monotonic()
            ended, _ = self._await(worker, name, "labeled", 2 * count)
            seconds = (stored - started) * count / (2 * count - early) + ended - resumed
            result = Result(count / seconds, measure.peak_mb(worker.pid))
        finally:
            worker.kill()
            worker.wait()
        pairs = measure.apart(_read_pairs, self._address, name)
        require(pairs == sorted(self._expected.items()), f"{worker.args} sent other pairs")
        for answer in self._admin.delete_topics(self._topics(name, "")).values():
            answer.result()
        shutil.rmtree(folder)
        return result

    def _label(self, name: str, ids: list[bytes]) -> None:
        for id_ in ids:
            self._producer.produce(f"{name}.labels", b'{"label": "%s"}' % self._expected[id_][0], id_)
        self._producer.flush()

    def _create(self, *topics: str) -> None:
        for answer in self._admin.create_topics([NewTopic(topic, _PARTITIONS, 1) for topic in topics]).values():
            answer.result()

    def _topics(self, name: str, word: str) -> list[str]:
        topics = self._admin.list_topics(timeout=30).topics.values()
        return [found.topic for found in topics if name in found.topic and word in found.topic and not found.error]

    def _await(self, worker: Popen[bytes], name: str, word: str, least: int) -> tuple[float, int]:
        """When the worker's topic with this word in its name had so many records, and how many it had."""
        deadline, topics = time.monotonic() + _PATIENCE_S, []
        while time.monotonic() < deadline and worker.poll() is None:
            time.sleep(0.05)
            if topics := topics or self._topics(name, word):
                asked = {TopicPartition(topics[0], number): OffsetSpec.latest() for number in range(_PARTITIONS)}
                answers = self._admin.list_offsets(asked).values()
                if (found := sum(answer.result().offset for answer in answers if not answer.exception())) >= least:
                    return time.monotonic(), found
        raise SystemExit(f"{worker.args} died or stalled before it had written {least:,} {word} records.")


def _read_pairs(address: str, name: str) -> list[tuple[bytes, tuple[bytes, int]]]:
    records = read_topic(address, f"{name}.labeled")
    return sorted((one.key(), (dict(one.headers())["label"], xxh3_64_intdigest(one.value()))) for one in records)
