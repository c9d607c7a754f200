"""A watcher's memory against the number of photos that it has ever seen.

    python -m benchmarks.watched_names [--names 10000 300000]

Its state is filled with the names of photos that have since been deleted. It then starts twice, and each time takes
a new photo, with a label file in which one name fits no photo. So every index of names is built.
"""

import argparse
import contextlib
import logging
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.measure import apart, peak_mb
from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.events import Label
from lookback.core.settings.loading import load_settings
from lookback.producers.watch.watcher import Watcher


def watch(folder: Path, name: str) -> tuple[float, float]:
    """The peak megabytes and the processor seconds until a new photo's label is sent."""
    logging.disable()
    Image.new("L", (8, 8)).save(folder / f"photos/{name}.png")
    (folder / "labels.csv").write_text(f"file,label\nabsent.jpg,dog\n{name},cat\n")
    given = {"data": folder / "photos", "labels": folder / "labels.csv", "watch": True, "files.settle": "1ms"}
    started = time.process_time()
    with contextlib.closing(sqlite3.connect(folder / "state")) as database:
        watcher = Watcher(load_settings(given, variables=False), database, Clock())
        while not [event for event in watcher.events(times.SECOND) if isinstance(event, Label)]:
            time.sleep(0.01)
        watcher.close()
        database.commit()
    return peak_mb(os.getpid()), time.process_time() - started


def add_names(folder: Path, count: int) -> None:
    """The watcher then has no index of names, as in a run whose labels have so far given exact ids."""
    settings = load_settings({"data": folder / "photos", "watch": True}, variables=False)
    with contextlib.closing(sqlite3.connect(folder / "state")) as database, database:
        Watcher(settings, database, Clock()).close()
        names = [f"cam-{number % 4}/day-{number // 86_400}/IMG_{number:08}.jpg" for number in range(count)]
        database.executemany("INSERT INTO watched_photos VALUES (?, 1, 1)", zip(names))
        database.executemany("INSERT INTO watched_files VALUES (CAST(? AS BLOB), '', NULL)", zip(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, nargs="+", default=[10_000, 300_000])
    print(f"{'names':>10}{'peak MB':>10}{'first CPU s':>13}{'restart CPU s':>15}{'state MB':>10}")
    for count in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "photos").mkdir()
            apart(add_names, folder := Path(name), count)
            (first_mb, first_s), (again_mb, again_s) = (apart(watch, folder, photo) for photo in ("one", "two"))
            state_mb = (folder / "state").stat().st_size / 1e6
            print(f"{count:10,}{max(first_mb, again_mb):10.0f}{first_s:13.2f}{again_s:15.2f}{state_mb:10.0f}")


if __name__ == "__main__":
    main()
