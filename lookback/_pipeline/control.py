"""Has a pause, a resume or a rollback carried out, whether or not the run's learner is running."""

import contextlib
import time
from pathlib import Path

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.settings.loading import load_settings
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


def _obey_here(run: Path) -> None:
    from lookback._pipeline.learner_status import keep_views, show_stopped
    from lookback.learner.loop import Loop
    from lookback.learner.model.loading import saved_state, stored_settings
    from lookback.learner.model.model import Model
    from lookback.learner.storage.folder import open_store

    settings = load_settings(
        {k: v for k, v in stored_settings(run).items() if k != "kafka"} | {"device": "cpu"}, variables=False
    )
    if (settings.model.start or settings.model.weights) and not saved_state(run):
        raise LookbackError(f"{run} has not saved its model yet. Start the run, and ask again.")
    model = Model(settings)
    with open_store(run) as store:
        loop = Loop(settings, store, model, Clock())
        keep_views(settings, store, loop)
        loop.obey()
        show_stopped(settings, store, loop)
