"""Time a watched folder of 100,000 photos beside one of 10,000, through the whole embedded pipeline.

Each size runs in a process of its own, in three phases: the photos that are there at the start; with the clock moved
on two days, one label file for all of them; and 2,000 more photos. Exits 1 if a target is missed. Needs Linux.
"""

import argparse
import contextlib
import io
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from lookback._pipeline.watch_link import WatchedLink
from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.loading import load_settings
from lookback.learner.loop import Loop
from lookback.learner.model.model import Model
from lookback.learner.storage.folder import claim_run

MORE = 2000
PHASES = ("at the start", "their labels", "2,000 more")
MOST_RATIO = 1.2
"""Of processor time for each file, many over few. It leaves room for noise."""


def write_photos(folder: Path, numbers: range) -> None:
    rng, files = np.random.default_rng(0), []
    for _ in range(100):
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    folder.mkdir(exist_ok=True)
    for n in numbers:  # The tail makes each file its own, so that no cache knows it.
        (folder / f"{n:07d}.jpg").write_bytes(files[n % 100] + b"%d" % n)


def measure(count: int) -> list[float]:
    """Prints each phase, and returns its processor time for each file."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        photos, labels, out = (Path(scratch, name) for name in ("photos", "labels.csv", "run"))
        given = {"watch": True, "data": photos, "labels": labels, "out": out}
        # A costly model would hide the pipeline's share, and learns by the second, not by the row.
        settings = load_settings(given | {"model.classifier": "mlp"}, variables=False)
        write_photos(photos, range(count))
        labels.write_text("file,label\n")
        store = stack.enter_context(claim_run(out, settings, settings_identity(settings), None))
        clock = Clock()
        loop, costs = Loop(settings, store, Model(settings), clock), []

        def run_until(done: Callable[[], bool], files: int) -> None:
            stop = threading.Event()
            loop.run(link, stop, None, [lambda: stop.set() if done() else None])
            costs.append((time.process_time() - started[0]) / files)
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
            print(
                f"{count:>8,} {PHASES[len(costs) - 1]:<14}{time.monotonic() - started[1]:6.1f} s",
                f"{costs[-1] * 1e6:6.0f} us of CPU each {peak_mb:6,.0f} MB at most",
                flush=True,
            )

        started = time.process_time(), time.monotonic()
        link = WatchedLink(settings, store.database)
        stack.callback(link.close)
        run_until(lambda: loop.totals()["images"] == count, count)

        clock.resume(clock.steady() + 2 * 86_400 * times.SECOND)
        labels.write_text("".join(["file,label\n", *(f"{n:07d}.jpg,{n % 10}\n" for n in range(count))]))
        started = time.process_time(), time.monotonic()
        run_until(lambda: loop.totals()["labels"] == count, count)

        scored = len(pq.read_table(out / "labels")["loss"].drop_null())
        updates, pooled = pq.read_table(out / "updates"), pq.read_table(out / "metrics")["pool_size"][-1].as_py()
        learned, evicted = sum(updates["chosen"].to_pylist()), loop.totals()["evicted"]
        print(
            f"{'':9}{scored:,} of {count:,} labels scored: {learned:,} learned, {evicted:,} evicted, "
            f"{pooled:,} in the pool; half-life {updates['half_life_s'][-1].as_py() / 86_400:.1f} days",
            flush=True,
        )
        if not scored == count == learned + evicted + pooled:
            sys.exit("Some labels are not accounted for.")

        write_photos(photos, range(count, count + MORE))
        started = time.process_time(), time.monotonic()
        run_until(lambda: loop.totals()["images"] == count + MORE, MORE)
        return costs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs=2, default=[10_000, 100_000], metavar=("FEW", "MANY"))
    few, many = parser.parse_args().files
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as apart:
        small, large = apart.map(measure, (few, many))
    ratios = {phase: b / a for phase, a, b in zip(PHASES, small, large, strict=True)}
    print(f"CPU for each file, {many:,} over {few:,}:", ", ".join(f"{phase} {r:.2f}" for phase, r in ratios.items()))
    return 0 if max(ratios.values()) <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
