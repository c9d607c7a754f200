"""Finds the photo files of a folder that may be new or changed.

The system's notifications make that cheap and prompt. Network drives and some container mounts give none,
so the folder is also scanned from time to time.
"""

import itertools
import logging
import os
import time
from collections.abc import Generator, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import watchfiles

from lookback.producers.photos import is_hidden, is_photo
from lookback.producers.tables.cells import encodable

logger = logging.getLogger(__name__)

_SHORTEST_REST_S = 5
_REST_PER_SCAN = 50
"""Scans take a fixed share of the time, however large the folder grows."""
_FILES_PER_SLICE = 2000


class Stamp(NamedTuple):
    """A file's size and times, which change whenever it is written to."""

    text: str
    modified: int
    changed: int

    @classmethod
    def of(cls, path: str | Path) -> "Stamp":
        status = os.stat(path)  # noqa: PTH116 - A scan has no time to make a Path of each name.
        modified, changed = status.st_mtime_ns // 1000, status.st_ctime_ns // 1000
        return cls(f"{status.st_size}:{modified}:{changed}", modified, changed)

    def age(self, wall: int) -> int:
        """How long the file has been still, if its own times can be trusted."""
        return max(wall - self.changed, 0)


class FolderChanges:
    """Reports a folder's photos as they change. Paths are relative to the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._notifications: Generator[set[tuple[watchfiles.Change, str]], None, None] | None = None
        self._inode: int | None = None
        self._scan: Iterator[str] | None = None
        self._scanned_s = self._next_scan = 0.0
        self._has_warned = False
        self._unlisted: dict[str, str] = {}
        """The subfolders that could not be listed at the last try, each with the cause."""

    def close(self) -> None:
        if self._notifications:
            self._notifications.close()
        self._notifications = None

    @property
    def problem(self) -> str | None:
        """Which subfolders cannot be listed, if any. `MountCheck` speaks for the folder itself."""
        if not self._unlisted:
            return None
        under, cause = min(self._unlisted.items())
        others = f", nor {len(self._unlisted) - 1:,} more" if len(self._unlisted) > 1 else ""
        return (
            f"Cannot read the subfolder {self._folder / under} ({cause}){others}. Photos there are not predicted. "
            "Make it readable for Lookback's user, or move it away."
        )

    def scan_soon(self) -> None:
        self._scan, self._next_scan = None, 0.0

    def everything(self) -> Iterator[str]:
        """Every photo. Any that comes from now on is in `changed`."""
        started = time.monotonic()
        self._listen()
        yield from self._walk("", set())
        self._rest(time.monotonic() - started)

    def changed(self) -> Iterator[str]:
        """What was notified since the last call, and a slice of any scan that is due."""
        yield from self._notified()
        started = time.monotonic()
        if not self._scan and started >= self._next_scan:
            self._listen()
            self._scan, self._scanned_s = self._walk("", set()), 0
        if self._scan:
            yield from (found := list(itertools.islice(self._scan, _FILES_PER_SLICE)))
            self._scanned_s += time.monotonic() - started
            if len(found) < _FILES_PER_SLICE:
                self._rest(self._scanned_s)

    def _rest(self, scanned_s: float) -> None:
        self._scan, self._next_scan = None, time.monotonic() + max(_SHORTEST_REST_S, _REST_PER_SCAN * scanned_s)
        self._unlisted = {under: cause for under, cause in self._unlisted.items() if not _is_gone(self._folder / under)}

    def _listen(self) -> None:
        """Ask for notifications, and again if they have failed or the folder was replaced."""
        try:
            inode = self._folder.stat().st_ino
        except OSError:
            return  # `MountCheck` reports it.
        if not self._notifications or inode != self._inode:
            self.close()
            self._inode = inode
            self._notifications = watchfiles.watch(
                self._folder, watch_filter=None, debounce=1, step=1, rust_timeout=1, yield_on_timeout=True,
                force_polling=False, ignore_permission_denied=True,
            )  # fmt: skip
            self._receive()  # Notifications start with the first request.

    def _receive(self) -> set[tuple[watchfiles.Change, str]]:
        try:
            return next(self._notifications, set()) if self._notifications else set()
        except (OSError, RuntimeError) as error:
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Notifications of new files have failed (%s). Scans of the folder will find them.", error
                )
            self.close()
            return set()

    def _notified(self) -> Iterator[str]:
        for change, name in self._receive():
            if change == watchfiles.Change.deleted or not (path := Path(name)).is_relative_to(self._folder):
                continue
            relative = path.relative_to(self._folder)
            if is_photo(relative) and not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir can raise.
                yield relative.as_posix()
            elif change == watchfiles.Change.added and not any(map(is_hidden, relative.parts)) and os.path.isdir(path):  # noqa: PTH112
                yield from self._walk(f"{relative.as_posix()}/", set())

    def _walk(self, under: str, above: set[tuple[int, int]]) -> Iterator[str]:
        """Links are followed, but not round a loop."""
        folder = self._folder / under
        try:
            status = folder.stat()
            if (place := (status.st_dev, status.st_ino)) in above:
                return
            with os.scandir(folder) as entries:
                for entry in entries:
                    if is_hidden(entry.name):
                        continue
                    if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                        yield from self._walk(f"{under}{entry.name}/", above | {place})
                    elif is_photo(PurePath(entry.name)):
                        yield under + entry.name
            self._unlisted.pop(under, None)
        except OSError as error:
            if under and not isinstance(error, FileNotFoundError | NotADirectoryError):
                if under not in self._unlisted:
                    logger.warning("Cannot read %s: %s. Waiting for it.", encodable(str(folder)), error.strerror)
                self._unlisted[under] = str(error.strerror)


def _is_gone(folder: Path) -> bool:
    try:
        folder.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
