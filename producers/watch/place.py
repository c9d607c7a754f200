"""Where watched photos lie. `WatchedPhotos` reads a local folder and a prefix in object storage alike."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from lookback.core.image_bytes import Reference
from lookback.producers import photos
from lookback.producers.watch.mount import MountCheck
from lookback.producers.watch.notes import Notes
from lookback.producers.watch.scan import FolderChanges, Stamp


class Place(Protocol):
    """Paths are relative, with forward slashes. `str` gives the place's own name."""

    is_starting: bool
    """Whether `changed` has yet to give some of the photos that were there at the start."""

    @property
    def outage(self) -> str | None:
        """Why nothing can be read now, with the remedy."""

    @property
    def problem(self) -> str | None:
        """Why some photos cannot be found, with the remedy."""

    @property
    def is_worth_reading(self) -> bool:
        """False while a read would only hold up the caller."""

    def everything(self) -> Iterable[tuple[str, Stamp]]:
        """The photos that are known at the start."""

    def changed(self, now: int) -> Iterable[tuple[str, Stamp]]:
        """Photos that may be new or changed. It never blocks for long."""

    def stamp_now(self, path: str, seen: Stamp) -> Stamp:
        """The stamp by which to tell whether a photo is still being written. Raises `OSError` if it has gone."""

    def has(self, path: str) -> bool:
        """Whether a photo that could not be read may still be there."""

    def read(self, path: str, shrink: int | None) -> bytes:
        """Raises `BadRecordError`. Object storage also raises `FileNotFoundError` and `StoreError`."""

    def reference(self, path: str, data: bytes) -> Reference | None:
        """The name under which other machines can fetch these bytes, if they can."""

    def close(self) -> None: ...


class LocalFolder:
    is_starting, is_worth_reading = False, True

    def __init__(self, folder: Path, notes: Notes) -> None:
        self._folder, self._mount, self._changes = folder, MountCheck(folder, notes), FolderChanges(folder)

    def __str__(self) -> str:
        return str(self._folder)

    @property
    def outage(self) -> str | None:
        return self._mount.problem

    @property
    def problem(self) -> str | None:
        return self._changes.problem

    def everything(self) -> Iterator[tuple[str, Stamp]]:
        return self._stamped(self._changes.everything())

    def changed(self, now: int) -> Iterator[tuple[str, Stamp]]:
        if self._mount.has_come_back(now):
            self._changes.scan_soon()
        return self._stamped(self._changes.changed())

    def stamp_now(self, path: str, seen: Stamp) -> Stamp:
        return Stamp.of(self._folder / path)

    def has(self, path: str) -> bool:
        return os.path.lexists(self._folder / path)

    def read(self, path: str, shrink: int | None) -> bytes:
        return photos.read_file(self._folder / path, shrink)

    def reference(self, path: str, data: bytes) -> None:
        return None

    def close(self) -> None:
        self._changes.close()

    def _stamped(self, paths: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
        for path in paths:
            try:
                yield path, Stamp.of(f"{self._folder}/{path}")
            except OSError:
                continue
