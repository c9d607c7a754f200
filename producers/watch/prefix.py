"""Watches object storage. It gives no notifications, so a thread asks it again and again."""

import contextlib
import itertools
import logging
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from cachetools import TTLCache

from lookback.core.atomic_write import replacing
from lookback.core.errors import BadRecordError, StoppedError
from lookback.core.image_bytes import Reference
from lookback.core.objects import MissingObjectError, Objects, StoredObject, StoreError, reference_to
from lookback.core.settings.schema import Settings
from lookback.producers import photos
from lookback.producers.watch.scan import Stamp

logger = logging.getLogger(__name__)

_SHORTEST_REST_S = 2
_REST_PER_POLL = 4
_PER_SLICE = 2000
_PRESENCE_S = 10


class _Poller:
    """Calls `poll` in a thread of its own, resting in between and waiting out outages, until it is closed."""

    def __init__(self, settings: Settings, poll: Callable[[], None]) -> None:
        self.closed = threading.Event()
        self.objects = Objects(settings, self.closed)
        self._poll, self._failure = poll, list[BaseException]()
        self._thread = threading.Thread(target=self._run, name="object storage", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def check(self) -> None:
        """Raise in the caller's thread whatever has ended the polling."""
        if self._failure:
            raise self._failure[0]

    def close(self) -> None:
        self.closed.set()
        self._thread.join()

    def _run(self) -> None:
        rest_s = 0.0
        try:
            while not self.closed.wait(rest_s):
                rest_s = max(_SHORTEST_REST_S, _REST_PER_POLL * self.objects.patiently(self._timed_poll))
        except StoppedError:
            pass
        except Exception as error:
            self._failure.append(error)

    def _timed_poll(self) -> float:
        started = time.monotonic()
        self._poll()
        return time.monotonic() - started


class WatchedPrefix:
    """A `Place`. An object appears whole or not at all, so its stamp is taken only from listings."""

    problem = None

    def __init__(self, prefix: str, settings: Settings) -> None:
        self._prefix, self._max_bytes = prefix, settings.objects.max_bytes
        self._slices: queue.Queue[list[tuple[str, Stamp]]] = queue.Queue(2)
        self.is_starting = True
        self._presence: TTLCache[str, bool] = TTLCache(1, _PRESENCE_S)
        self._last_warning = ""
        self._failed_read: str | None = None
        self._poller = _Poller(settings, self._list)
        self._poller.start()

    def __str__(self) -> str:
        return self._prefix

    @property
    def outage(self) -> str | None:
        return self._poller.objects.problem or self._failed_read

    @property
    def is_worth_reading(self) -> bool:
        return not self.outage

    def everything(self) -> tuple[()]:
        return ()

    def changed(self, now: int) -> list[tuple[str, Stamp]]:
        self._poller.check()
        if self._slices.empty():
            return []
        self._failed_read = None
        if len(found := self._slices.get()) < _PER_SLICE:
            self.is_starting = False
        return found

    def stamp_now(self, path: str, seen: Stamp) -> Stamp:
        return seen

    def has(self, path: str) -> bool:
        if (is_there := self._presence.get(path)) is None:
            try:
                is_there = bool(self._poller.objects.find(f"{self._prefix}/{path}"))
            except StoreError:
                is_there = True
            self._presence[path] = is_there
        return is_there

    def read(self, path: str, shrink: int | None) -> bytes:
        if outage := self.outage:
            raise StoreError(outage)
        most = photos.MAX_SHRUNK_FROM_BYTES if shrink else self._max_bytes
        try:
            return self._poller.objects.read(Reference(f"{self._prefix}/{path}"), most)
        except MissingObjectError:
            raise FileNotFoundError(path) from None
        except StoreError as error:
            if str(error) != self._last_warning:
                logger.warning("%s Waiting for it.", error)
            self._failed_read = self._last_warning = str(error)
            raise

    def reference(self, path: str, data: bytes) -> Reference | None:
        return reference_to(f"{self._prefix}/{path}", data) if len(data) <= self._max_bytes else None

    def close(self) -> None:
        self._poller.close()

    def _list(self) -> None:
        found = self._photos()
        while True:
            self._hand_over(slice_ := list(itertools.islice(found, _PER_SLICE)))
            if len(slice_) < _PER_SLICE:
                return

    def _photos(self) -> Iterator[tuple[str, Stamp]]:
        for one in self._poller.objects.walk(self._prefix, photos.is_hidden):
            if photos.is_photo(PurePath(path := one.uri[len(self._prefix) + 1 :])):
                yield path, Stamp(f"{one.size}:{one.modified}", one.modified, one.modified)

    def _hand_over(self, slice_: list[tuple[str, Stamp]]) -> None:
        while self._slices.full():
            if self._poller.closed.wait(0.05):
                raise StoppedError
        self._slices.put(slice_)


class LabelCopy:
    """Keeps a local copy of a label file that lies in object storage, for `LabelFile` to watch."""

    def __init__(self, uri: str, settings: Settings) -> None:
        self._uri, self._folder = uri, tempfile.TemporaryDirectory(prefix="lookback-")
        self.path = Path(self._folder.name, uri.rpartition("/")[2])
        self._copied: StoredObject | None = None
        self._is_sure = False
        """A store's times are in whole seconds, so a second save may look like the first. Each is copied twice."""
        self._refusal: str | None = None
        self._poller = _Poller(settings, self._refresh)
        logger.info("Watching %s through a copy in %s", uri, self._folder.name)
        with contextlib.suppress(StoreError):  # The thread reports it.
            self._refresh()
        self._poller.start()

    def problems(self) -> list[str]:
        self._poller.check()
        return [problem] if (problem := self._poller.objects.problem or self._refusal) else []

    def close(self) -> None:
        self._poller.close()
        self._folder.cleanup()

    def _refresh(self) -> None:
        found, self._refusal = self._poller.objects.find(self._uri), None
        if not found:
            self.path.unlink(missing_ok=True)
        elif found != self._copied or not self._is_sure:
            try:
                with replacing(self.path, durable=False) as file:
                    self._poller.objects.download(self._uri, file)
            except BadRecordError as error:
                self._refusal = f"{error} No new label is taken meanwhile."
                return
        self._copied, self._is_sure = found, found == self._copied
