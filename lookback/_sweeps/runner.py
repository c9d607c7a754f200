"""Runs a grid into a sweep folder. It only ever adds runs: none is deleted."""

import contextlib
import json
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lookback._sweeps.grid import Grid
from lookback._sweeps.jobs import Job, make_jobs, request_hash, run_name
from lookback._sweeps.pool import run_jobs
from lookback._sweeps.progress import show_progress
from lookback.analysis.sweeps.sweep import FORMAT, SWEEP_FILE, Sweep, read_cells, read_result, result_file, run_folder
from lookback.analysis.text import counted
from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.settings.defaults import latest_edition

logger = logging.getLogger(__name__)

_LOCK = ".sweep.lock"
_UNLISTED = "this grid does not list their values. They stay on disk, and their own grid brings them back"
_CHANGED = (
    "their settings, data or plug-in code have changed. To run them again, choose them too with --only and --seeds"
)


def run_sweep(grid: Grid, chosen: Grid, folder: Path, workers: int | None, stop: threading.Event) -> Sweep:
    """Run the cells of `chosen`, a part of `grid`, that the folder does not hold yet."""
    if workers is not None and workers < 1:
        raise LookbackError(f"jobs is {workers}. Give 1 or more, or leave it out to use every core.")
    if (edition := min(grid.edition, _first_edition(folder))) < grid.edition:
        logger.info("Keeping the defaults with which %s began. For today's, give another --out.", folder)
    grid, jobs = replace(grid, edition=edition), make_jobs(replace(chosen, edition=edition), stop)
    with _locked(folder):
        _write(folder / SWEEP_FILE, {"format": FORMAT, "defaults": edition, "cells": _listing(grid, jobs, folder)})
        to_run = [job for job in jobs if not _is_done(folder, job.name)]
        for job in to_run:
            result_file(folder, job.name).unlink(missing_ok=True)
        workers = min(len(to_run), workers or max(1, _cores() // max(job.settings.threads or 1 for job in jobs)))
        logger.info(
            "%s, with %d done; %s", counted(len(jobs), "run"), len(jobs) - len(to_run), counted(workers, "worker")
        )
        if frozen := [job for job in to_run if job.settings.model.is_frozen]:
            from lookback._sweeps.features import extract_features

            extract_features(frozen, folder, stop)
        with show_progress(len(jobs) - len(to_run), len(jobs)) as report:

            def record(job: Job, result: dict[str, Any]) -> None:
                _write(result_file(folder, job.name), result)
                report(str(job), result["error"])

            run_jobs(to_run, folder, workers, stop, record)
        return Sweep(folder)


def _first_edition(folder: Path) -> int:
    """The edition of the defaults with which the sweep began. Without `sweep.json`, its oldest run shows that."""
    if Sweep.is_sweep(folder):
        read_cells(folder)  # Raises if the file is damaged or of a later format.
        return int(json.loads((folder / SWEEP_FILE).read_bytes()).get("defaults", 0))
    editions = [latest_edition()]
    for path in folder.glob(str(run_folder(Path(), "*") / RUN_FILE)):
        with contextlib.suppress(LookbackError):  # A damaged run is reported when its cell runs.
            editions.append(read_run_file(path.parent)["defaults"])
    return min(editions)


def _listing(grid: Grid, jobs: Sequence[Job], folder: Path) -> list[dict[str, Any]]:
    """The cells for `sweep.json`, in the grid's order: these jobs, and the grid's other finished cells."""
    cells = [
        {
            "name": job.name,
            "values": job.values,
            "seed": job.settings.seed,
            "request": request_hash(job.settings, grid.data_label(job.values)),
        }
        for job in jobs
    ]
    fingerprints = {grid.data_label(job.values): job.fingerprint for job in jobs}
    places = {json.dumps(values): place for place, values in enumerate(grid.combinations())}
    taken = {(json.dumps(cell["values"]), cell["seed"]) for cell in cells}
    names = {job.name for job in jobs}
    dropped: Counter[str] = Counter()
    for cell in read_cells(folder) if Sweep.is_sweep(folder) else ():
        key = json.dumps(cell["values"])
        if (key, cell["seed"]) in taken or cell["name"] in names or not _is_done(folder, cell["name"]):
            continue
        if key in places and _is_unchanged(grid, cell, fingerprints):
            cells.append(cell)
        else:
            dropped[_CHANGED if key in places else _UNLISTED] += 1
    for reason, count in dropped.items():
        logger.warning("The results no longer include %s: %s.", counted(count, "finished run"), reason)
    return sorted(cells, key=lambda cell: (places[json.dumps(cell["values"])], cell["seed"]))


def _is_unchanged(grid: Grid, cell: dict[str, Any], fingerprints: Mapping[str, str]) -> bool:
    """Whether a finished cell still has the grid's settings, data and plug-in code.

    `fingerprints` covers only the data that this call reads. Other data may be absent, so it is compared by name.
    """
    with contextlib.suppress(LookbackError):  # The cell's plug-in may be gone.
        settings, label = grid.settings(cell["values"], cell["seed"]), grid.data_label(cell["values"])
        if label in fingerprints:
            unchanged: bool = run_name(settings, fingerprints[label]) == cell["name"]
        else:
            unchanged = request_hash(settings, label) == cell["request"]
        return unchanged
    return False


def _is_done(folder: Path, name: str) -> bool:
    summary, _ = read_result(folder, name)
    return bool(summary) and (run_folder(folder, name) / RUN_FILE).exists()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            ours = Sweep.is_sweep(folder) or (folder / _LOCK).exists()
            if not ours and any(not path.name.startswith(".") for path in folder.iterdir()):
                raise LookbackError(f"{folder} has other files in it. Give --out a new or empty folder.")
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise LookbackError(
                f"Another sweep is running in {folder}. Wait for it to end, or give this one another --out."
            ) from None
        except OSError as error:
            raise LookbackError(
                f"Cannot write to {folder}: {error.strerror}. Give --out a folder that you may write."
            ) from None
        yield


def _write(path: Path, content: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2).encode())
    except OSError as error:
        raise LookbackError(
            f"Cannot write {path}: {error.strerror}. Put that right and run the sweep again; finished runs are kept."
        ) from None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
