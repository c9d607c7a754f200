"""A live learner's memory, checkpoints and start with a million examples in its archive, beside those with 100,000.

Each archive is filled in SQL, with random ids and images of 8 by 8 pixels. Two fresh processes then resume the runs,
and take turns at the same load, so that both meet the same disk. Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from benchmarks import measure
from harness.patterns import pattern
from lookback.core.clock import Clock
from lookback.core.events import Image, Labeled
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.loading import load_settings
from lookback.core.times import Ticks
from lookback.learner.storage.checkpoint import CHECKPOINT, Store
from lookback.learner.storage.folder import claim_run
from lookback.learner.stream.ticks import Tick

MOST_RATIO = 1.2
CLASSES, IMAGES_A_TICK, LABEL_DELAY_TICKS = 8, 20, 25
"""With the default tick and `output.checkpoint`, a checkpoint covers about 1,000 images and as many labels."""


def random_id(rng: random.Random) -> str:
    return f"{rng.getrandbits(128):032x}"


class Load(Clock):
    """The learner's link, and its clock too, so that each checkpoint covers the same ticks on any machine."""

    def __init__(self, store: Store, seed: int, on_checkpoint: Callable[[float, float], bool]) -> None:
        """`on_checkpoint` gets a checkpoint's wall and CPU seconds, and says whether to go on."""
        super().__init__()
        self.stop, self._store, self._on_checkpoint = threading.Event(), store, on_checkpoint
        self._ids, self._pixels = random.Random(seed), np.random.default_rng(seed)
        self._now, self._began = 0, (0.0, 0.0)
        self._waiting: list[list[Image]] = []

    def steady(self) -> int:
        return self._now

    def open(self, ticks: Ticks, next_tick: int, position: dict[str, Any], clock: Clock) -> None:
        self._ticks, self._indices, self._now = ticks, itertools.count(next_tick), ticks.start(next_tick)

    def next(self, wake: int | None) -> Tick:
        self._now, wall = self._ticks.start((index := next(self._indices)) + 1), self.wall()
        files = (b"P5\n8 8\n255\n" + pattern(n % CLASSES, self._pixels).tobytes() for n in range(IMAGES_A_TICK))
        self._waiting.append(images := [Image(random_id(self._ids), wall, file) for file in files])
        due = self._waiting.pop(0) if len(self._waiting) > LABEL_DELAY_TICKS else []
        pairs = [Labeled(image.id, image.time, wall, str(n % CLASSES), image.data) for n, image in enumerate(due)]
        return Tick(index, self._now, images, pairs, skew=wall - self._now)

    def ending(self) -> None:
        pass

    def send(self, outcome: object) -> None:
        pass

    def position(self) -> dict[str, Any]:
        """The loop asks for this as it begins a checkpoint."""
        self._began = time.perf_counter(), time.process_time()
        return {}

    def await_checkpoint(self) -> None:
        if self._store.is_saving:
            self._store.finish_commit()
            if not self._on_checkpoint(time.perf_counter() - self._began[0], time.process_time() - self._began[1]):
                self.stop.set()


def learn(folder: Path, seed: int, on_checkpoint: Callable[[float, float], bool]) -> float:
    """Returns the CPU seconds that it took to open the run, after Python's imports."""
    from lookback._pipeline.run_learner import attach, make_model
    from lookback.learner.loop import Loop

    flags = {"out": folder, "live": True, "broker": "local", "snapshots.keep": 0, "threads": 1}
    model = make_model(settings := load_settings(flags, variables=False), folder)
    began = time.process_time()
    with claim_run(folder, settings, settings_identity(settings), None) as store:
        load = Load(store, seed, on_checkpoint)
        attach(settings, store, loop := Loop(settings, store, model, load))
        start_s = time.process_time() - began
        loop.run(load, load.stop, None, [load.await_checkpoint])
    return start_s


def fill(folder: Path, count: int) -> None:
    """Begin a run, and copy its learned examples under new ids until it has `count`."""
    learn(folder, 0, lambda *_: False)
    with contextlib.closing(sqlite3.connect(folder / CHECKPOINT)) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        examples = database.execute("SELECT * FROM examples WHERE learned = label").fetchall()
        files = dict(database.execute("SELECT slot, data FROM example_files"))
        entries = {row[0]: row for row in database.execute("SELECT * FROM images")}
        state = json.loads(database.execute("SELECT state FROM checkpoint").fetchone()[0])
        learner, ids = state["learner"], random.Random(1)
        for slot, example in zip(range(len(files) + 1, count + 1), itertools.cycle(examples)):
            id_ = random_id(ids)
            for table, row in (
                ("examples", (slot, id_, *example[2:])),
                ("example_files", (slot, files[example[0]])),
                ("images", (id_, *entries[example[1]][1:-1], slot)),
            ):
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)
        learner["keeper"]["next_slot"] = count
        database.execute("UPDATE checkpoint SET state = ?", [json.dumps(state)])


def resume(folder: Path, pipe: Connection) -> None:
    def take_turns(*seconds: float) -> bool:
        pipe.send(seconds)
        return bool(pipe.recv())

    pipe.recv()
    pipe.send((learn(folder, 2, take_turns), measure.peak_mb(os.getpid())))


@contextlib.contextmanager
def resumed(folder: Path) -> Iterator[Callable[[bool], tuple[float, float]]]:
    """Yields a function that lets the learner go on to its next checkpoint or, given False, to its end."""
    ours, theirs = (context := get_context("spawn")).Pipe()
    (process := context.Process(target=resume, args=(folder, theirs))).start()
    theirs.close()

    def turn(goes_on: bool) -> tuple[float, float]:
        ours.send(goes_on)
        first, second = ours.recv()
        return first, second

    try:
        yield turn
    finally:
        process.kill()
        process.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--checkpoints", type=int, default=20)
    options, figures = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folders = [Path(scratch, name) for name in ("small", "large")]
        for folder, count in zip(folders, options.examples, strict=True):
            measure.apart(fill, folder, count)
        turns = [stack.enter_context(resumed(folder)) for folder in folders]
        rounds = [[turn(True) for turn in turns] for _ in range(options.checkpoints)]
        for count, folder, turn, own in zip(options.examples, folders, turns, zip(*rounds, strict=True), strict=True):
            (start_s, mb), (wall_s, cpu_s) = turn(False), zip(*own, strict=True)
            figures.append((mb, fmean(wall_s), fmean(cpu_s)))
            print(
                f"{count:,} examples, {(folder / CHECKPOINT).stat().st_size / 1e6:,.0f} MB on disk: peak {mb:,.0f} MB; "
                f"a checkpoint takes {1000 * fmean(wall_s):.0f} ms (median {1000 * median(wall_s):.0f}), "
                f"{1000 * fmean(cpu_s):.0f} ms of CPU; opening the run takes {start_s:.1f} s of CPU"
            )
    ratios = [large / small for small, large in zip(*figures, strict=True)]
    print("Ratios: memory {:.2f}, checkpoint {:.2f}, its CPU {:.2f}; at most {}".format(*ratios, MOST_RATIO))
    return 0 if max(ratios) <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
