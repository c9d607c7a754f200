"""Notices that a watched folder has gone, cannot be read, or has lost its drive.

Unmounting a drive leaves an empty folder under the same path. Users may also empty the folder themselves. The two cases
are told apart by whether the empty folder is the one that last held something.
"""

import logging
import os
from pathlib import Path

from lookback.core.times import FOREVER, SECOND
from lookback.producers.photos import is_hidden
from lookback.producers.watch.notes import Notes

logger = logging.getLogger(__name__)

_CHECK_EVERY = SECOND


class MountCheck:
    def __init__(self, folder: Path, notes: Notes) -> None:
        self._folder, self._notes = folder, notes
        self._note = f"folder {str(folder)!a}"
        self._due = -FOREVER
        self.problem: str | None = None

    def has_come_back(self, now: int) -> bool:
        """Check the folder if that is due, and say whether a problem has just ended."""
        if now < self._due:
            return False
        before, self.problem, self._due = self.problem, self._check(), now + _CHECK_EVERY
        if self.problem and self.problem != before:
            logger.warning("%s", self.problem)
        elif before and not self.problem:
            logger.info("%s is back", self._folder)
        return bool(before) and not self.problem

    def _check(self) -> str | None:
        try:
            # A device's number may change at each mount, so it is no part of the folder's identity.
            identity = f"{self._folder.stat().st_ino} {os.path.ismount(self._folder)}"
            with os.scandir(self._folder) as entries:
                is_empty = all(is_hidden(entry.name) for entry in entries)
        except OSError as error:
            is_denied = isinstance(error, PermissionError)
            remedy = "Make it readable for Lookback's user" if is_denied else "Put it back, or mount its drive again"
            return f"Cannot read {self._folder}: {error.strerror}. No photo is predicted meanwhile. {remedy}."
        if not is_empty:
            self._notes.set(self._note, identity)
        elif self._notes.get(self._note) not in (None, identity):
            return (
                f"{self._folder} is empty, and is not the folder that held the photos. Its drive may be unmounted: "
                "mount it again. If you replaced the folder on purpose, this ends with its first photo."
            )
        return None
