"""Runs the live learner on one photo a second, with a clock that skips the time in which the learner would sleep.

The learner gets what it would get from Kafka: each image, and some of them again with a label.
"""

import io
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import PIL.Image

from lookback._pipeline import run_learner
from lookback._pipeline.watch_link import WatchedLink
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled
from lookback.core.settings.loading import given_settings
from lookback.core.settings.resuming import resumed_settings
from lookback.core.times import SECOND, Ticks
from lookback.learner.stream.ticks import LiveTicks, Tick, has_work

CLASSES, SOURCES, DELAY = 10, 4, 60 * SECOND
_SIDE = 32


class Camera(WatchedLink):
    """A link for the learner's loop. `on_image` is called after each image, and ends the run by returning True."""

    def __init__(self, label_every: int, on_image: Callable[["Camera"], bool]) -> None:
        self.images = self.image_bytes = self.skipped_ns = 0
        self.stop = threading.Event()
        self._label_every, self._on_image = label_every, on_image
        self._rng, self._pairs = np.random.default_rng(), deque[Labeled]()
        self._looks = np.random.default_rng(0).uniform(0, 255, (CLASSES, 4, 4, 3)).repeat(8, 1).repeat(8, 2)

    def open(self, ticks: Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._clock, self._ticks, self._due = clock, LiveTicks(ticks, clock, next_tick), clock.steady()

    def next(self, wake: int | None) -> Tick | None:
        if not (tick := self._ticks.close()):
            self.skipped_ns += round(self._ticks.left_s() * 1e9)
            return None
        if self._due <= tick.time:
            self._due += SECOND
            tick.images.append(self._photograph(tick.wall))
            if self._on_image(self):
                self.stop.set()
        while self._pairs and self._pairs[0].label_time <= tick.wall:
            tick.labeled.append(self._pairs.popleft())
        return tick if has_work(tick, wake) else None

    def _photograph(self, now: int) -> Image:
        kind, file = self._rng.integers(CLASSES), io.BytesIO()
        pixels = self._looks[kind] + self._rng.normal(0, 60, (_SIDE, _SIDE, 3))
        PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=50)
        image = Image(self._rng.bytes(16).hex(), now, file.getvalue(), f"camera-{self.images % SOURCES}")
        self.images, self.image_bytes = self.images + 1, self.image_bytes + len(image.data)
        if self.images % self._label_every == 0:
            self._pairs.append(Labeled(image.id, now, now + DELAY, f"class-{kind}", image.data))
        return image

    def behind(self) -> int:
        return 0

    unread = behind

    def problems(self) -> list[str]:
        return []

    def close(self) -> None: ...


def run(folder: Path, camera: Camera, **values: object) -> None:
    """Start or resume the run in `folder / "run"`."""
    (empty := folder / "photos").mkdir(parents=True, exist_ok=True)
    flags = {"data": str(empty), "watch": True, "out": folder / "run", "log_level": "error", "threads": 1}
    monotonic_ns, time_ns = time.monotonic_ns, time.time_ns
    with (
        mock.patch.object(run_learner, "WatchedLink", lambda *_: camera),
        mock.patch.multiple(
            time,
            monotonic_ns=lambda: monotonic_ns() + camera.skipped_ns,
            monotonic=lambda: time.monotonic_ns() / 1e9,
            time_ns=lambda: time_ns() + camera.skipped_ns,
            time=lambda: time.time_ns() / 1e9,
        ),
    ):
        run_learner.learn(resumed_settings(given_settings(flags | values)), camera.stop)
