"""Has a request carried out, whether or not the run's learner is running."""

import contextlib
import time
from pathlib import Path

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file, write_run_file
from lookback.learner.control import mailbox
from lookback.learner.control.mailbox import Request
from lookback.learner.storage.ownership import BusyError

_TIMEOUT_S = 60


def carry_out(run: Path, request: Request) -> None:
    """Leave the request for the learner and wait. If no learner owns the folder, obey it in this process."""
    from lookback.learner.storage.folder import is_locked

    path = mailbox.leave(run, request)
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while path.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
            if not is_locked(run):
                with contextlib.suppress(BusyError):
                    _obey_here(run)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    if path.exists():
        raise LookbackError(
            f"The learner has not answered within {_TIMEOUT_S} s. It will do this once it goes on, unless you "
            f"delete {path}. `lookback status {run}` says what holds it up."
        )
    mailbox.raise_if_refused(path)


def require_changeable(run: Path) -> None:
    stored = read_run_file(run)
    if not (stored["settings"]["live"] or stored["finished"]):
        raise LookbackError(
            f"{run} is a replay, whose results depend on its data and settings alone. Let it finish first."
        )


def _obey_here(run: Path) -> None:
    from lookback._pipeline.learner_status import show_stopped
    from lookback._pipeline.run_learner import attach, make_model
    from lookback.learner.loop import Loop
    from lookback.learner.model.loading import run_settings, saved_state
    from lookback.learner.storage.folder import open_store

    settings = run_settings(run, "cpu")
    if (settings.model.start or settings.model.weights) and not saved_state(run):
        raise LookbackError(f"{run} has not saved its model yet. Start the run, and ask again.")
    model = make_model(settings, run)
    with open_store(run) as store, contextlib.closing(model.feature_cache):
        loop = Loop(settings, store, model, Clock())
        attach(settings, store, loop)
        before = model.encoder.is_built and model.classifier
        loop.obey()
        if (
            loop.finished and before and before is not model.classifier
        ):  # The assessment was of a model that has been replaced.
            write_run_file(run, read_run_file(run) | {"assessment": None})
        show_stopped(settings, store, loop)
