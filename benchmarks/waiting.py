"""A live run with millions of images waiting for their labels: `python -m benchmarks.waiting`. Needs Linux.

One join worker and the learner are measured with a tenth of the images waiting, and again with all of them.
Then both are killed, the join's disk is wiped, and every label is sent. Exits 1 if a target is missed.
"""

import argparse
import random
import re
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import duckdb
from confluent_kafka import Producer
from xxhash import xxh3_128_hexdigest

from benchmarks.measure import MLP, peak_mb
from harness.stages import Stages, running
from lookback._launch.local_broker import Broker, free_port
from lookback.analysis.runs.parts import find_parts
from lookback.core.formats.parts import rereading
from lookback.core.kafka.cluster import Cluster
from lookback.core.kafka.topics import prepare_topics
from lookback.core.settings.loading import load_settings

STAGES = ("join", "learn")
PROBES = 3
_PER_TRANSACTION = 100_000
_PATIENCE_S = 3600


class Level(NamedTuple):
    megabytes: dict[str, float]
    """Each stage's peak resident memory so far."""
    rate: dict[str, float]
    """Records a second: images and labels, as many of each."""


class Bench:
    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self.images = self.labels = 0
        self._waiting: list[int] = []
        self._rng = random.Random(0)
        settings = load_settings({"broker": stages.address, "name": stages.name, "live": True}, variables=False)
        self._cluster = Cluster(settings, threading.Event())
        self._topics = prepare_topics(self._cluster)
        # A transaction shows all its records at once, so the stages are timed and this sender is not.
        config = {"transactional.id": stages.name, "transaction.timeout.ms": 600_000, "partitioner": "murmur2_random"}
        config |= {"bootstrap.servers": stages.address, "queue.buffering.max.messages": 0, "log_level": 0}
        self._producer = Producer(config)
        self._producer.init_transactions()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def send(self, images: int, labels: int) -> None:
        """New images under ids in no order, and labels for waiting images drawn at random."""
        self._producer.begin_transaction()
        for _ in range(labels):
            place = self._rng.randrange(self.waiting)
            self._waiting[place], self._waiting[-1] = self._waiting[-1], self._waiting[place]
            number = self._waiting.pop()
            self._producer.produce(self._topics["labels"].name, b'{"label": %d}' % (number % 10), _id(number))
        for number in range(self.images, self.images + images):
            self._producer.produce(
                self._topics["images"].name, b"P5\n28 28\n255\n" + self._rng.randbytes(784), _id(number)
            )
            self._waiting.append(number)
        self._producer.commit_transaction()
        self.images, self.labels = self.images + images, self.labels + labels

    def catch_up(self) -> dict[str, float]:
        """Seconds until each stage has made all that was sent durable."""
        started = time.monotonic()
        inputs = [*self._topics["images"].partitions, *self._topics["labels"].partitions]
        ends = self._cluster.end_offsets(inputs, committed_only=False)

        def joined() -> bool:
            committed = self._cluster.committed(f"{self.stages.name}.join", inputs)
            return all(p in committed and committed[p].offset >= end for p, end in ends.items())

        def learned() -> bool:
            return self._rows("labels") >= self.labels and self._rows("predictions") >= self.images

        return self._time(started, {"join": joined, "learn": learned})

    def measure(self, waiting: int, probe: int) -> Level:
        for count in _chunks(waiting - self.waiting):
            self.send(count, 0)
        self.catch_up()
        seconds = []
        for _ in range(PROBES):
            self.send(probe, probe)
            seconds.append(self.catch_up())
        rate = {stage: 2 * probe / statistics.median(each[stage] for each in seconds) for stage in STAGES}
        level = Level({stage: self.megabytes(stage) for stage in STAGES}, rate)
        for stage in STAGES:
            say(f"{self.waiting:,} waiting: {stage} {level.megabytes[stage]:.0f} MB, {rate[stage]:,.0f} records/s")
        return level

    def restart(self) -> dict[str, float]:
        """Seconds from `kill -9` until each stage answers a new record."""

        def answers(topic: str) -> int:
            return sum(self._cluster.end_offsets(self._topics[topic].partitions).values())

        pairs, predictions, started = answers("labeled"), answers("predictions"), time.monotonic()
        for stage in STAGES:
            self.stages.kill(stage)
        self.stages.start(*STAGES)
        self.send(1, 1)
        back = {"join": lambda: answers("labeled") > pairs, "learn": lambda: answers("predictions") > predictions}
        seconds = self._time(started, back)
        say("Back after a kill: " + ", ".join(f"{stage} in {taken:.1f} s" for stage, taken in seconds.items()))
        return seconds

    def rebuild(self) -> float:
        """Changelog records a second, onto an empty disk."""
        self.catch_up()
        self.stages.kill("join")
        shutil.rmtree(self.stages.disk("join"))
        (self.stages.folder / "join.log").unlink()
        self.stages.start("join")
        said = re.compile(r"Restored ([\d,]+) changelog records in ([\d.]+) s")
        found = self.stages.await_(lambda: said.search(self.stages.log("join")), "the rebuild", _PATIENCE_S)
        say(found[0])
        return int(found[1].replace(",", "")) / float(found[2])

    def label_all(self) -> int:
        """The number of images that then lack their one right label."""
        for count in _chunks(self.waiting):
            self.send(0, count)
        self.catch_up()
        self.stages.stop("learn")  # So that no parts are merged while they are read.
        parts = str(self.stages.out / "labels/*.parquet")
        labels = duckdb.execute(
            "SELECT id, any_value(label) FROM read_parquet(?) GROUP BY id HAVING count(*) = 1", [parts]
        )
        found = dict(labels.fetchall())
        return sum(found.get(_id(number)) != str(number % 10) for number in range(self.images))

    def megabytes(self, stage: str) -> float:
        return peak_mb(self.stages.processes[stage].pid)

    def _rows(self, table: str) -> int:
        return sum(part.rows for part in rereading(find_parts)(self.stages.out, table, False))

    def _time(self, started: float, goals: dict[str, Callable[[], bool]]) -> dict[str, float]:
        seconds: dict[str, float] = {}

        def all_reached() -> bool:
            seconds.update({k: time.monotonic() - started for k, met in goals.items() if k not in seconds and met()})
            time.sleep(0.1)
            return len(seconds) == len(goals)

        self.stages.await_(all_reached, "the stages to catch up", _PATIENCE_S)
        return seconds


def _id(number: int) -> str:
    return xxh3_128_hexdigest(b"%d" % number)


def _chunks(total: int) -> Iterable[int]:
    return (min(_PER_TRANSACTION, total - done) for done in range(0, total, _PER_TRANSACTION))


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2_000_000)
    images = parser.parse_args().images
    with (
        tempfile.TemporaryDirectory(prefix="lookback-waiting-") as folder,
        running(Broker(Path(folder, "broker"), free_port())) as (broker,),
        Stages(broker.address, Path(folder), live=True, output__checkpoint="2s", **MLP) as stages,
    ):
        bench = Bench(stages)
        stages.start(*STAGES)
        few, many = (bench.measure(waiting, probe=images // 20) for waiting in (images // 10, images))
        restart_s, rebuilt_per_s, unjoined = bench.restart(), bench.rebuild(), bench.label_all()
        join_megabytes = max(many.megabytes["join"], bench.megabytes("join"))

    targets = [
        ("join's peak memory, MB", join_megabytes, 0, 500),
        ("learner's memory, many over few", many.megabytes["learn"] / few.megabytes["learn"], 0, 1.2),
        *((f"{s} throughput, many over few", many.rate[s] / few.rate[s], 0.75, float("inf")) for s in STAGES),
        *((f"{s} restart, s", restart_s[s], 0, 15) for s in STAGES),
        ("rebuild, records/s", rebuilt_per_s, 50_000, float("inf")),
        (f"of {bench.images:,} images, not joined", unjoined, 0, 0),
    ]
    for what, figure, least, most in targets:
        wanted = f"at least {least:,}" if least else f"at most {most}"
        print(f"{what:40} {figure:12,.2f}  {wanted:16} {'met' if least <= figure <= most else 'MISSED'}")
    return int(not all(least <= figure <= most for _, figure, least, most in targets))


if __name__ == "__main__":
    sys.exit(main())
