"""The functions of the Python API. They leave the caller's signals, logging and torch threads alone."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lookback._sweeps.grid import load_grid, plain_settings
from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.sweep import Sweep
from lookback.core.errors import LookbackError
from lookback.core.settings.loading import given_settings
from lookback.core.settings.resuming import resumed_settings

_Path = str | os.PathLike[str]


def run(**settings: Any) -> Run:
    """Run the pipeline in this process, or resume it, and return the finished run.

    Keywords are settings, and a section is a dict: `run(strategy="er", pool={"size": 512})`.
    `LOOKBACK_*` variables are ignored.
    """
    checked = resumed_settings(given_settings(plain_settings(settings), variables=False))
    if checked.broker or checked.live:
        raise LookbackError(
            "lookback.run() replays data in this process. Drop broker and live, or use the command `lookback run`."
        )
    import torch

    from lookback._pipeline.run_learner import learn

    threads = torch.get_num_threads()
    try:
        return Run(learn(checked, threading.Event()))
    finally:
        torch.set_num_threads(threads)


def sweep(
    grid: _Path | Mapping[str, Any],
    out: _Path,
    *,
    jobs: int | None = None,
    seeds: int | Sequence[int] | None = None,
    only: Mapping[str, Sequence[Any]] | None = None,
    data: Mapping[str, _Path] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Sweep:
    """Run a grid in worker processes, or resume it, as `lookback sweep` does.

    `grid` is a ready grid's name, a TOML file, or a dict shaped like one. A run that fails raises
    nothing: its cell has the status `failed`, and the error.
    """
    whole = load_grid(grid).fixing(settings or {}).reading(data or {})
    chosen = whole.narrowed(only or {}, seeds)
    from lookback._sweeps.runner import run_sweep

    return run_sweep(whole, chosen, Path(out), jobs, threading.Event())


def open_run(folder: _Path) -> Run:
    """Read a run folder, finished or not."""
    return Run(Path(folder))


def open_sweep(folder: _Path) -> Sweep:
    """Read a sweep folder, finished or not."""
    return Sweep(folder)
