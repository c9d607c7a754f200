"""Embedded replays of made-up 28-pixel images with the default model, at the usual size and at ten times that.

Each run's time is less that of a run of one batch, so that fixed costs do not favour the longer one. Both runs of a
pair hold the same data set.
"""

import os
import random
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import measure
from benchmarks.races.race import Finding, Track, against, ratios, require
from lookback import DelayModel, TrueLabel
from lookback._launch.process_setup import prepare_process


class Cost(NamedTuple):
    us_an_image: float
    mb: float


class FirstDump(DelayModel):
    """The first labels come together and fill either pool. It stays full, as the rest come as fast as they are used."""

    def delay_s(self, label: TrueLabel, rng: random.Random) -> float:
        return max(130 - label.time_s, 0)


def stream(track: Track) -> Iterator[Finding]:
    usual, tenfold = _race(track, 200_000, {"limit": 20_000}, {"limit": 200_000})
    yield _time("200,000 images: time for each, over 20,000", tenfold, usual, most=1.3)
    above, below = ([cost.mb for cost in costs] for costs in (tenfold, usual))
    yield Finding("... memory", ratios(above, below), against(above, below, "MB", 0), most=1.1)


def pool(track: Track) -> Iterator[Finding]:
    cells = ({"delay": f"{__name__}:FirstDump", "pool.size": size} for size in (4096, 40_960))
    usual, tenfold = _race(track, 120_000, *cells)
    yield _time("A pool of 40,960: time for each image, over 4,096", tenfold, usual, most=1.3)


def classes(track: Track) -> Iterator[Finding]:
    usual, tenfold = _race(track, 20_000, {"classes": 10}, {"classes": 100})
    yield _time("100 classes: time for each image, over 10", tenfold, usual, most=3)


def _time(measured: str, tenfold: list[Cost], usual: list[Cost], most: float) -> Finding:
    above, below = ([cost.us_an_image for cost in costs] for costs in (tenfold, usual))
    return Finding(measured, ratios(above, below), against(above, below, "µs", 0), most=most)


def _race(track: Track, count: int, *cells: dict[str, Any]) -> list[list[Cost]]:
    return track.in_turns(*(lambda cell=cell: measure.apart(_replay, count, cell, track.folder()) for cell in cells))


def _replay(count: int, values: dict[str, Any], out: Path) -> Cost:
    import lookback
    from lookback._pipeline.run_learner import learn
    from lookback.core.settings.loading import load_settings
    from lookback.producers.datasets.dataset import Dataset, Split, as_files

    prepare_process()
    rng, kinds, files = np.random.default_rng(0), values.pop("classes", 10), []
    patterns, labels = rng.integers(0, 2, (kinds, 28, 28), np.uint8) * 100, rng.integers(kinds, size=count)
    for some in np.array_split(labels, 100):
        files += as_files(patterns[some] + rng.integers(0, 156, (len(some), 28, 28), np.uint8))
    dataset = Dataset(list(map(str, range(kinds))), Split.numbered("made-up", files, labels), None)

    def seconds(name: str, **changes: Any) -> float:
        settings, started = (
            load_settings(measure.MLP | values | changes | {"out": out / name}, variables=False),
            time.perf_counter(),
        )
        learn(settings, threading.Event(), dataset=dataset)
        return time.perf_counter() - started

    _, fixed_s = (seconds(name, limit=32, delay="none") for name in ("imports", "one batch"))
    images = values.get("limit", count)
    cost = Cost(1e6 * (seconds("run") - fixed_s) / images, measure.peak_mb(os.getpid()))
    summary = (run := lookback.open_run(out / "run")).summary()
    require(summary["labeled"] == images and summary["online_accuracy"] > 0.4, f"a replay ended with {summary}")
    require(np.median(run.table("updates")["pool_size"]) >= values.get("pool.size", 0), "the pool was not full")
    return cost
