"""Has a running learner save its model now, for a command that is about to read it."""

import contextlib
import logging
import time
from pathlib import Path

from lookback.core.errors import LookbackError
from lookback.learner.control import mailbox
from lookback.learner.storage.ownership import is_owned
from lookback.learner.storage.reading import unsaved_updates

logger = logging.getLogger(__name__)

_PATIENCE_S = 20


def freshen_model(folder: Path) -> None:
    if not (updates := unsaved_updates(folder)):
        return
    with contextlib.suppress(OSError, LookbackError):  # A reader need not have the right to write the folder.
        if is_owned(folder):
            # Any request begins with a whole checkpoint.
            path, deadline = mailbox.leave(folder, mailbox.Request()), time.monotonic() + _PATIENCE_S
            while path.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            if not path.exists():
                return
    logger.warning(
        "The model that %s last saved lacks its last %s updates, and is used as it is. For the latest one, run this "
        "as the folder's owner while the run is going, or after it has been stopped with Ctrl-C or SIGTERM.",
        folder,
        f"{updates:,}",
    )
