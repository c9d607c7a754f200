"""A sweep's worker process. It runs job after job, so each data set is loaded and decoded once."""

import contextlib
import os
import queue
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lookback._launch.process_setup import prepare_process, set_up_logging, stop_on_signals
from lookback._pipeline.run_learner import learn
from lookback._sweeps.jobs import DATASETS_HELD, run_name
from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.sweep import with_repair
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.settings.schema import Settings
from lookback.learner.model.encoders.pixels import PixelCache
from lookback.producers.datasets.load import DatasetCache

_CACHE_BYTES = 512 << 20
_POLL_S = 0.1

_datasets = DatasetCache(DATASETS_HELD)


def serve(sweep: Connection) -> None:
    """Run each job and send back its result. On a stop, or if the sweep dies, save the run and return no result."""
    stop, cache = stop_on_signals(), PixelCache(_CACHE_BYTES)
    jobs: queue.SimpleQueue[tuple[Settings, Path]] = queue.SimpleQueue()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                jobs.put(sweep.recv())
        stop.set()

    threading.Thread(target=listen, daemon=True).start()
    while not stop.is_set():
        try:
            settings, folder = jobs.get(timeout=_POLL_S)
        except queue.Empty:
            continue
        if result := _attempt(settings, folder, stop, cache):
            with contextlib.suppress(OSError):
                sweep.send(result)


def _attempt(settings: Settings, folder: Path, stop: threading.Event, cache: PixelCache) -> dict[str, Any] | None:
    try:
        dataset = _datasets.load(settings, stop)
        if run_name(settings, dataset.fingerprint) != folder.name:
            raise LookbackError("Its data or plug-in code changed after the sweep began. Run the sweep again.")
        settings = settings.model_copy(update={"out": folder, "threads": settings.threads or 1})
        run = Run(learn(settings, stop, dataset=dataset, cache=cache, features=folder.parents[1]))
        return {"summary": run.summary(), "error": None} if run.finished else None
    except StoppedError:
        return None
    except LookbackError as error:
        return {"summary": {}, "error": with_repair(error, folder)}
    except Exception as error:
        return {"summary": {}, "error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}


if __name__ == "__main__":
    prepare_process()
    set_up_logging("warning", "worker")
    serve(Connection(int(sys.argv[1])))
    sys.stdout.flush()
    os._exit(0)  # Everything is saved, and an orderly exit would spend a second freeing torch's objects.
