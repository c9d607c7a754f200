"""Copies the objects that `--data` and `--labels` name into the user's cache, where a replay reads them as files."""

import hashlib
import logging
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from lookback.core.atomic_write import replacing
from lookback.core.errors import BadRecordError, LookbackError, StoppedError
from lookback.core.object_names import is_uri
from lookback.core.objects import Objects, StoredObject
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.producers.photos import is_hidden, is_photo, require_size

logger = logging.getLogger(__name__)

_THREADS = 8


def with_local_copies(settings: Settings, stop: threading.Event | None) -> Settings:
    """The settings, with a path in place of each name in object storage. Only new and changed objects are fetched."""
    stop = stop or threading.Event()
    mirror, paths = _Mirror(settings, stop), dict[str, object]()
    try:
        if settings.labels_uri:
            paths["labels"] = mirror.file(settings.labels_uri)
        if is_uri(settings.data):
            paths["data"] = str(mirror.folder(settings.data))
    except OSError as error:
        raise LookbackError(
            f"Cannot keep a copy of the objects at {error.filename or cache_folder()}: {error.strerror}. "
            "If the disk is full or read-only, set XDG_CACHE_HOME to a folder on another."
        ) from None
    return settings.model_copy(update=paths)


class _Mirror:
    """A store that does not answer at first is reported at once. A later outage is waited out."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop, self._objects = settings, stop, Objects(settings, stop)

    def file(self, uri: str) -> Path:
        if not (found := self._objects.find(uri)):
            raise LookbackError(f"There is no object {uri}. Check --labels.")
        with _locked(path := self._place(uri)):
            if not _is_copy(path, found):
                self._copy(found, path)
        return path

    def folder(self, prefix: str) -> Path:
        folder = self._place(prefix)
        wanted = {folder / one.uri[len(prefix) + 1 :]: one for one in self._objects.walk(prefix, is_hidden)}
        if not wanted:
            raise LookbackError(f"There is no object under {prefix}/. Give --data the prefix that holds the photos.")
        with _locked(folder), ThreadPoolExecutor(_THREADS) as threads:
            _remove_others(folder, wanted)
            stale = {path: one for path, one in wanted.items() if not _is_copy(path, one)}
            size = sum(one.size for one in stale.values())
            if stale:
                logger.info("Copying %s objects (%.0f MB) from %s to %s", f"{len(stale):,}", size / 1e6, prefix, folder)
            if size > (free := shutil.disk_usage(folder.parent).free):
                raise LookbackError(
                    f"A replay needs a copy of {prefix}, which has {size:,} more bytes, and {cache_folder()} has "
                    f"room for {free:,}. Give a narrower prefix, or set XDG_CACHE_HOME to a folder on a larger disk."
                )
            list(threads.map(self._copy, stale.values(), stale))
        return folder

    def _place(self, uri: str) -> Path:
        server = hashlib.sha256(f"{self._settings.objects.endpoint} {uri}".encode()).hexdigest()[:16]
        return cache_folder() / server / uri.rpartition("/")[2]

    def _copy(self, found: StoredObject, path: Path) -> None:
        if self._stop.is_set():
            raise StoppedError
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as file:
            if self._is_too_large(found, path):
                file.truncate(found.size)  # The reader rejects it by its size alone.
                return
            try:
                self._objects.patiently(lambda: self._objects.download(found.uri, file))
            except BadRecordError as error:
                raise LookbackError(f"{error} A replay needs its objects to stay as they are listed.") from None
        os.utime(path, ns=(found.modified * 1000,) * 2)

    def _is_too_large(self, found: StoredObject, path: Path) -> bool:
        try:
            require_size(found.size, self._settings.files.shrink)
        except BadRecordError:
            return is_photo(PurePath(path.name))
        return False


def cache_folder() -> Path:
    return user_cache_path("lookback") / "objects"


def _locked(path: Path) -> BaseFileLock:
    """The stages of a run, and the workers of a sweep, all read the same copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{path.parent}.lock")


def _is_copy(path: Path, found: StoredObject) -> bool:
    """A store's times are in whole seconds, so a copy made in the object's own second may be of an earlier one."""
    if not path.is_file():
        return False
    status = path.stat()
    is_later = status.st_ctime_ns // 1000 > found.modified + SECOND
    return is_later and (status.st_size, status.st_mtime_ns // 1000) == (found.size, found.modified)


def _remove_others(folder: Path, wanted: dict[Path, StoredObject]) -> None:
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_file() and path not in wanted:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()
