"""Compares the queue of a live learner with a million unlabeled images to that of one with 100,000.

Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import contextlib
import itertools
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import measure
from harness.patterns import pattern
from lookback._pipeline.run_learner import attach, make_model
from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.loading import load_settings
from lookback.learner.loop import Loop
from lookback.learner.storage.folder import claim_run
from lookback.learner.stream.ticks import Tick

TICK, LABELS, ROUNDS = 1000, 200, 5
MOST_SECONDS, MOST_GROWTH = 1, 1.2


class Feed:
    """A link that sends tiny images from three cameras as fast as they are taken, and labels the first few."""

    def __init__(self, images: int, stop: threading.Event) -> None:
        self._rng, self._ticks, self._stop, self._index = (
            np.random.default_rng(0),
            images // TICK,
            stop,
            itertools.count(),
        )

    def open(self, ticks: Any, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._clock = clock

    def next(self, wake: int | None) -> Tick | None:
        if (index := next(self._index)) == self._ticks:
            return self._stop.set()
        now, numbers = self._clock.wall(), range(index * TICK, (index + 1) * TICK)
        files = [b"P5 8 8 255\n" + pattern(n % 6, self._rng).tobytes() for n in numbers]
        images = [Image(f"{n:08}", now, file, f"camera {n % 3}") for n, file in zip(numbers, files, strict=True)]
        pairs = [
            Labeled(one.id, now, now, str(n % 6), one.data) for n, one in enumerate(images[: LABELS * (not index)])
        ]
        return Tick(index, self._clock.steady(), images, pairs, skew=self._clock.skew())

    def ending(self) -> None:
        """A live run has no end."""

    def send(self, outcome: Any) -> None:
        """Nobody listens."""

    def position(self) -> dict[str, Any]:
        return {}


def fill(folder: Path, images: int) -> tuple[float, float]:
    """The learner's peak memory in MB, and the seconds that it takes to put the queue in order."""
    values = {"out": folder, "live": True, "broker": "local", "model.classifier": "lda", "alerts.kinds": []}
    settings, stop = load_settings(values, variables=False), threading.Event()
    with claim_run(folder, settings, settings_identity(settings), None) as store:
        loop = Loop(settings, store, make_model(settings, folder), Clock())
        attach(settings, store, loop)
        loop.run(Feed(images, stop), stop, None)
        started = time.process_time()
        loop.learner.queue.listing(400, is_whole=True)
    return measure.peak_mb(os.getpid()), time.process_time() - started


def hand_out_s(folder: Path) -> float:
    """What the HTTP route and the review page do."""
    started = time.perf_counter()
    with contextlib.closing(Desk(folder)) as desk:
        assert len(desk.hand_out(Listing.read(folder) or Listing(), 20, None)) == 20
    return time.perf_counter() - started


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    peaks, met = [], True
    for images in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            mb, ordering_s = measure.apart(fill, folder := Path(scratch, "run"), images)
            command_s = median(measure.run(*measure.LOOKBACK, "queue", folder).seconds for _ in range(ROUNDS))
            desk_s = median(hand_out_s(folder) for _ in range(ROUNDS))
        seconds = f"ordering {ordering_s:.2f} s; the desk {desk_s:.3f} s; the command {command_s:.2f} s"
        print(f"{images:,}: {mb:.0f} MB; {seconds}", flush=True)
        peaks.append(mb)
        met &= command_s < MOST_SECONDS
    print(f"Memory grows by {peaks[1] / peaks[0]:.2f}")
    return 0 if met and peaks[1] / peaks[0] <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
