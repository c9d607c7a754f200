"""One run folder as the labeling page sees it. Any thread may use it."""

import contextlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from xxhash import xxh3_64_hexdigest

from lookback._pipeline.listing import current_listing
from lookback._review.checkpoint import Saved, read_saved
from lookback.analysis.dashboard.health import folder_health
from lookback.core import times
from lookback.core.asking.desk import Desk
from lookback.core.asking.listing import Listing
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.formats.view_files import LISTING_FILE
from lookback.learner.storage.checkpoint import CHECKPOINT

logger = logging.getLogger(__name__)

T = TypeVar("T")
_AT_WORK = ("running", "impaired", "stalled", "cut off")


class _Cached(Generic[T]):
    """A value that is read again when one of its files has changed."""

    def __init__(self, read: Callable[[], T], *paths: Path) -> None:
        self._read, self._paths, self._lock = read, paths, threading.Lock()
        self._known: tuple[list[int | None], T] | None = None

    def __call__(self) -> T:
        with self._lock:
            stamps = list(map(_modified, self._paths))
            if not self._known or self._known[0] != stamps:
                self._known = stamps, self._read()
            return self._known[1]


def _modified(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


class Folder:
    def __init__(self, path: Path, awaits_learner: bool = False, started: int | None = None) -> None:
        """With `awaits_learner`, a learner may be about to open the folder. Our own was `started` at that time."""
        self.path, self._awaits_learner, self._started = path, awaits_learner, started
        self.key = xxh3_64_hexdigest(bytes(path.resolve()))
        """Tells this run from another that was served at the same address."""
        self.listing = _Cached(lambda: Listing.read(path), path / LISTING_FILE)
        self._saved = _Cached(lambda: read_saved(path), path / CHECKPOINT, path / f"{CHECKPOINT}-wal")
        self._lister: threading.Thread | None = None
        self.listing_error: str | None = None

    def settings(self) -> dict[str, Any]:
        return dict(read_run_file(self.path)["settings"])

    def has_begun(self) -> bool:
        return (self.path / RUN_FILE).exists() and bool(self._saved())

    def saved(self) -> Saved:
        if not (saved := self._saved()):
            raise LookbackError("The run has not started yet. Try again in a moment.")
        return saved

    def desk(self) -> contextlib.closing[Desk]:
        self.saved()  # A desk in an empty folder would keep the learner from claiming it.
        return contextlib.closing(Desk(self.path))

    def learner(self) -> dict[str, Any]:
        """Whether it is `starting`, `running` or `stopped`, for how long it has run, and what holds labels up."""
        if not (self.path / RUN_FILE).exists():
            return {"state": "starting", "up_s": 0, "problems": []}
        health = folder_health(self.path)
        row = next(row for row in health["stages"] if row["stage"] == "learner")
        up = (row["up_s"] or 0) * times.SECOND
        if row["state"] not in _AT_WORK or (self._started and up > times.now() - self._started):
            # A learner that was killed a moment ago still shows as running, but it is older than ours.
            is_starting = self._started or row["state"] == "starting"
            return {"state": "starting" if is_starting else "stopped", "up_s": 0, "problems": []}
        problems = list(row["problems"])
        if row["state"] == "cut off":
            problems.append("The learner cannot reach Kafka. Answers are kept until it can.")
        if health["learner"].get("learning_paused"):
            problems.append("Learning is paused, so the suggestions will not change until `lookback resume`.")
        joins = [one["state"] for one in health["stages"] if one["stage"] == "join"]
        if joins and not {"starting", *_AT_WORK} & set(joins):
            problems.append("The join is not running. Answers wait in Kafka until it is back.")
        return {"state": "running", "up_s": row["up_s"] or 0, "problems": problems}

    def make_listing(self) -> bool:
        """Have the listing of a stopped run made in the background, and return whether that is under way.

        It takes the run's lock for some seconds, which would turn away a learner that is starting.
        """
        if self._awaits_learner or self.listing_error:
            return False

        def make() -> None:
            try:
                current_listing(self.path)
            except LookbackError as error:
                logger.warning("%s", error)
                self.listing_error = str(error)

        if not (self._lister and self._lister.is_alive()):
            self._lister = threading.Thread(target=make, daemon=True)
            self._lister.start()
        return True
