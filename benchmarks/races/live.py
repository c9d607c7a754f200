"""How long a live prediction takes while the model learns, and what the stages cost when idle.

Idling is measured with `mlp`, since the default network rehearses for minutes after so many labels.
"""

import io
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import orjson
from confluent_kafka import Consumer, Producer, TopicPartition
from PIL import Image

from benchmarks import measure
from benchmarks.races.race import Finding, Track, require
from harness.patterns import pattern
from harness.stages import Stages, running
from lookback._launch.local_broker import Broker, free_port

_RATE, _SECONDS, _WARM_UP_S, _LABEL_DELAY_S, _IDLE_S = 500, 30, 5, 2, 10
_SETTLE_S = 25
"""For the pool to empty, and for the last checkpoint and snapshot."""
_TICK_MS = 100
_STAGES = {"learn": "learner", "join": "join", "inject": "injector"}


class Round(NamedTuple):
    waits_ms: np.ndarray
    idle: dict[str, float]
    """In percent of a core."""


def latency(track: Track) -> Iterator[Finding]:
    with running(Broker(track.folder(), free_port())) as (broker,):
        cheap, rounds = track.in_turns(*(partial(_round, track, broker.address, one) for one in (measure.MLP, {})))
    for name, its in ((f"Live at {_RATE} images a second: 99th percentile, ms", rounds), ("... with `mlp`", cheap)):
        detail = f"a median wait of {median(float(np.median(found.waits_ms)) for found in its):.0f} ms"
        yield Finding(name, [float(np.percentile(found.waits_ms, 99)) for found in its], detail, most=_TICK_MS + 100)
    detail = ", ".join(f"{name} {median(found.idle[stage] for found in cheap):.1f}" for stage, name in _STAGES.items())
    yield Finding(
        "Idle: the busiest stage's % of a core", [max(found.idle.values()) for found in cheap], detail, most=3
    )


def _round(track: Track, address: str, model: Mapping[str, object]) -> Round:
    with Stages(address, track.folder(), live=True, delay="none", output__checkpoint="5s", **model) as stages:
        stages.start(*_STAGES)
        for stage, word in {"learn": "Predicting", "join": "Joining", "inject": "Delaying"}.items():
            stages.await_log(stage, word)
        waits_ms = _stream(address, stages.name)
        if not model:
            return Round(waits_ms, {})
        time.sleep(_SETTLE_S)
        before = {stage: measure.cpu_s(process.pid) for stage, process in stages.processes.items()}
        time.sleep(_IDLE_S)
        idle = {stage: 100 * (measure.cpu_s(stages.processes[stage].pid) - s) / _IDLE_S for stage, s in before.items()}
        require(all(process.poll() is None for process in stages.processes.values()), "a stage has died")
        return Round(waits_ms, idle)


def _stream(address: str, name: str) -> np.ndarray:
    """From when each image was due to be sent until its prediction was read. Every image gets a label."""
    rng, count, lag = np.random.default_rng(0), _RATE * (_WARM_UP_S + _SECONDS), _RATE * _LABEL_DELAY_S
    files = [io.BytesIO() for _ in range(count)]
    for number, file in enumerate(files):
        Image.fromarray(pattern(number % 10 * 3, rng, side=32)).convert("RGB").save(file, "JPEG")
    config = {"bootstrap.servers": address, "log_level": 0}
    producer, answers = Producer(config | {"partitioner": "murmur2_random"}), {}
    with closing(Consumer(config | {"group.id": uuid.uuid4().hex, "enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(f"{name}.predictions", number, 0) for number in range(4)])
        sent, started = 0, time.perf_counter()
        while len(answers) < count:
            require((elapsed := time.perf_counter() - started) < 4 * _SECONDS, "some images have no prediction")
            while sent < min(elapsed * _RATE, count):
                producer.produce(f"{name}.images", files[sent].getvalue(), str(sent))
                if sent >= lag:
                    producer.produce(f"{name}.labels", b'{"label": %d}' % ((sent - lag) % 10), str(sent - lag))
                sent += 1
            for record in consumer.consume(1000, 0.002):
                answers.setdefault(int(record.key()), (time.perf_counter() - started, record.value()))
    last = [orjson.loads(answers[number][1])["label"] == str(number % 10) for number in range(count - _RATE, count)]
    require(np.mean(last) > 0.9, "the model did not learn")
    return np.array([1000 * (answers[number][0] - number / _RATE) for number in range(_RATE * _WARM_UP_S, count)])
