"""A year of a live run at one photo a second, with a label for every tenth. Needs Linux, and 10 GB in `--keep`.

`reading` counts the files of a made-up year, and times `summary`, the dashboard's first answer and a restart.
`writing` runs the learner on a clock that skips its sleeps, and gives what a day writes by /proc/self/io.
"""

import argparse
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from unittest import mock

from benchmarks import measure, old_run
from benchmarks.dashboard_server import dashboard
from benchmarks.old_run import DAY, LABEL_EVERY
from harness import camera
from lookback.core import pace
from lookback.core.formats.view_files import STATUS_FILE
from lookback.learner.control import controller
from lookback.learner.storage import saver

_SCAN = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
for table in ("predictions", "labels", "expired"):
    duckdb.read_parquet(f"{sys.argv[1]}/{table}/*.parquet").aggregate("max(hash(COLUMNS(*)))").fetchall()
"""


def reading(folder: Path) -> None:
    run = folder / "run"
    files = [path for path in run.rglob("*") if path.is_file()]
    print(f"{len(files):,} files, {sum(path.stat().st_size for path in files) / 1e9:.1f} GB")
    commands = {"DuckDB scan": (sys.executable, "-c", _SCAN), "summary": (*measure.LOOKBACK, "summary")}
    for name, command in commands.items():
        used = measure.run(*command, run)
        print(f"{name:<14}{used.seconds:6.1f} s {used.cpu_s:6.1f} s of CPU {used.mb:7,.0f} MB at most")
    began = time.time()
    with dashboard(run) as address:
        for route in ("status", "figures"):
            urllib.request.urlopen(f"{address}/{route}").close()
        print(f"{'dashboard':<14}{time.time() - began:6.1f} s")
    began = time.time()
    first_image, cpu_s = measure.apart(_restart, folder)
    print(f"{'restart':<14}{first_image - began:6.1f} s {cpu_s:6.1f} s of CPU, until it takes an image")


def _restart(folder: Path) -> tuple[float, float]:
    moments = []

    def note(link: camera.Camera) -> bool:
        moments.append((time.time() - link.skipped_ns / 1e9, time.process_time()))
        return True

    camera.run(folder, camera.Camera(LABEL_EVERY, note))
    return moments[0]


def writing(name: str, folder: Path, minutes: int, values: dict[str, object]) -> None:
    """The second half of the run is measured, with every allowance spent.

    Hours may then lie between two saves of the model, so it is not saved here. Its allowance is added instead. So is
    the status file, whose thread does not follow the clock.
    """
    written, half = [], minutes * 30

    def note(link: camera.Camera) -> bool:
        if link.images % half == 0:
            written.append(int(Path("/proc/self/io").read_text().partition("\nwrite_bytes:")[2].split()[0]))
            written[-1] -= link.image_bytes
        return link.images >= 2 * half

    model = 2 * saver.BYTES_A_DAY + controller.SNAPSHOT_BYTES_A_DAY
    with (
        mock.patch.object(pace, "SAVED_DAYS", 1e-9),
        mock.patch.object(saver, "BYTES_A_DAY", 1),
        mock.patch.object(controller, "SNAPSHOT_BYTES_A_DAY", 1),
    ):
        camera.run(folder, camera.Camera(LABEL_EVERY, note), **values)
    measured = (written[1] - written[0]) * DAY / half
    status = -(-(folder / "run" / STATUS_FILE).stat().st_size // 4096) * 4096 * DAY
    parts = f"{measured / 1e9:.1f} measured, {model / 1e9:.1f} for the model and snapshots, {status / 1e9:.1f} status"
    print(f"{name}: {(measured + model + status) / 1e9:.1f} GB a day ({parts})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reading", "writing"], help="reading, writing or both")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--minutes", type=int, default=10, help="how long each run of `writing` is, on its clock")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the made-up run here, and reuse it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.keep and options.keep.parent) as scratch:
        folder = options.keep or Path(scratch, "old")
        if "reading" in options.parts:
            if not (done := folder / f"{options.days}-days").exists():
                for step in old_run.STEPS:
                    measure.apart(step, folder, options.days * DAY)
                done.touch()
            reading(folder)
        if "writing" in options.parts:
            measure.apart(writing, "The default model", Path(scratch, "default"), options.minutes, {})
            measure.apart(writing, "kernel", Path(scratch, "kernel"), options.minutes, {"preset": "pixels"})


if __name__ == "__main__":
    main()
