"""The `lookback run --watch` that `lookback review --data` starts and stops."""

import logging
import os
import socket
import sys
import threading

from lookback._launch import children
from lookback._review.folder import Folder
from lookback._review.server import serve
from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.settings.identity import run_path
from lookback.core.settings.loading import as_variables
from lookback.core.settings.schema import Settings
from lookback.producers.watch.watcher import watched_folder

logger = logging.getLogger(__name__)

_SAVING_S = 120


def serve_with_learner(settings: Settings, listener: socket.socket, token: str | None, stop: threading.Event) -> int:
    """Serve until `stop` is set or the learner ends, and return the exit status."""
    watched_folder(settings)
    folder = Folder(run_path(settings), awaits_learner=True, started=times.now())
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("LOOKBACK_")}
    environment |= as_variables(settings.model_copy(update={"out": folder.path}))
    learner = children.spawn([sys.executable, "-m", "lookback", "run"], env=environment)
    ended_alone = threading.Event()

    def stop_with_learner() -> None:
        learner.wait()
        if not stop.is_set():
            ended_alone.set()
            stop.set()

    threading.Thread(target=stop_with_learner, daemon=True).start()
    try:
        serve(folder, listener, token, stop)
    finally:
        stop.set()
        if learner.poll() is None:
            logger.info("Waiting for the learner to save and stop")
        children.end([learner], _SAVING_S)
    if ended_alone.is_set() and learner.returncode < 0:
        raise LookbackError(
            f"The learner was ended by signal {-learner.returncode}, perhaps for lack of memory. Every saved answer "
            "is kept, and the same command resumes the run."
        )
    return max(learner.returncode, 0)
