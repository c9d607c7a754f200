"""A live learner with `photos`, offered three times what it can take."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from benchmarks import measure
from benchmarks.races.camera import Camera
from benchmarks.races.race import Finding, Track, require
from harness.stages import Stages, rows, running
from lookback._launch.local_broker import Broker, free_port

_FACTOR, _SECONDS, _LABEL_EVERY = 3, 90, 5


class Round(NamedTuple):
    capacity: float
    longest_gap_s: float
    updates_a_second: float
    memory: float
    stop_s: float


def overload(track: Track) -> Iterator[Finding]:
    with running(Broker(track.folder(), free_port())) as (broker,):
        (rounds,) = track.in_turns(lambda: _round(track, broker.address))
    capacities, gaps, updates, memory, stops = zip(*rounds, strict=True)
    detail = f"{_FACTOR} times {min(capacities):.0f} to {max(capacities):.0f} photos a second, for {_SECONDS} s"
    yield Finding("Overloaded: the longest time without a prediction, s", gaps, detail, most=1)
    yield Finding("... updates a second, in the last third", updates, "a fifth of the photos get labels", least=1)
    yield Finding("... peak memory at the end, over that after a third", memory, "", most=1.1)
    yield Finding("... from SIGTERM until it has saved and ended, s", stops, "", most=5)


def _round(track: Track, address: str) -> Round:
    stages = Stages(address, track.folder(), live=True, preset="photos", output__checkpoint="5s")
    with stages, closing(Camera(stages)) as camera:
        stages.start("learn", "join")
        stages.await_log("learn", "Predicting")
        camera.send(300, label_every=1)
        stages.await_rows("labels", 300)
        capacity, pid = camera.rate(400), stages.processes["learn"].pid
        first, predicted, peaks = camera.sent, camera.predicted(), {}
        started = last = time.perf_counter()
        gap_s = 0.0
        while (elapsed := time.perf_counter() - started) < _SECONDS:
            camera.send(first + round(elapsed * _FACTOR * capacity) - camera.sent, _LABEL_EVERY)
            gap_s = max(gap_s, time.perf_counter() - last)
            if (now := camera.predicted()) > predicted:
                predicted, last = now, time.perf_counter()
            peaks[int(3 * elapsed / _SECONDS)] = measure.peak_mb(pid)
            time.sleep(0.05)
        started = time.perf_counter()
        stages.stop("learn")
        stop_s = time.perf_counter() - started
    require("It is behind by" in stages.log("learn"), "the learner did not say that it was behind")
    last_third = rows(stages.out, "metrics")[-1]["tick"] - 10 * _SECONDS / 3
    updates = sum(row["tick"] > last_third for row in rows(stages.out, "updates"))
    return Round(capacity, gap_s, 3 * updates / _SECONDS, peaks[2] / peaks[0], stop_s)
