"""Merges and drops a live run's old parts in a thread of its own. The next checkpoint puts the results in place."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.learner.storage import merging, parts
from lookback.learner.storage.checkpoint import Store
from lookback.learner.storage.merging import Listed, Merge

logger = logging.getLogger(__name__)

_MOST_PARTS_A_ROUND = 8192
"""A backlog is worked off in rounds, so that a restart loses little of the work."""


class Upkeep:
    def __init__(self, settings: Settings, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._keep = settings.duration(settings.output.keep) if settings.output.keep else None
        self._thread, self._stop = ThreadPoolExecutor(1, "upkeep"), threading.Event()
        self._round: Future[list[Merge]] | None = None
        self._due = 0
        """The checkpoint after which the next round begins."""
        self._failed: set[str] = set()
        store.follow(clock)

    def step(self) -> None:
        store = self._store
        if store.is_saving or store.merges:
            return
        if not self._round and store.number >= self._due:
            block = merging.BLOCKS[0]
            self._due = store.number + block - (store.number - merging.LAG) % block
            self._round = self._thread.submit(self._draft, store.listed_parts(), store.number, self._clock.steady())
        elif self._round and self._round.done():
            store.merges, self._round = self._round.result(), None
            if store.merges:  # The next round clears away the old files.
                self._due = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._stop.set()
        self._thread.shutdown()
        if not error:  # Otherwise the checkpoint may list a draft, which the next start puts in place.
            parts.discard_replaced(self._store.folder)

    def _draft(self, listed: list[Listed], last: int, now: int) -> list[Merge]:
        parts.discard_replaced(self._store.folder)
        due = merging.due_drops(listed, last, now - self._keep) if self._keep else []
        drafted, count = list[Merge](), 0
        for merge in due or merging.due_merges(listed, last, self._keep):
            if self._stop.is_set() or (count > _MOST_PARTS_A_ROUND and not due):
                break
            try:
                merging.draft(self._store.folder, merge)
            except (OSError, LookbackError) as error:
                if str(error) not in self._failed:
                    logger.warning("Some old parts of the tables stay as they are, and the run goes on: %s", error)
                self._failed.add(str(error))
                if due:  # All tables lose their old rows together, or none does.
                    return []
            else:
                drafted.append(merge)
                count += len(merge.old)
        return drafted
