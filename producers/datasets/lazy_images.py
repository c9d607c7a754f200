"""The user's images as a sequence that reads each one when it is asked for, so that none need stay in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cachetools import FIFOCache

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import MAX_IMAGE_BYTES, digest
from lookback.producers.photos import shrunk

_RECENT_BYTES = 32 << 20


class Kept(NamedTuple):
    """Where an image's bytes are, with their hash and size when the replay began."""

    digest: int
    size: int
    where: str | int
    """A path, or an offset in the spool."""


class Keeper:
    """Reads images again on demand. An image with no file of its own is kept in a temporary file, the spool."""

    def __init__(self, shrink: int | None) -> None:
        self.shrink = shrink
        self._spool: int | None = None
        self._recent: FIFOCache[Kept, bytes] = FIFOCache(_RECENT_BYTES, len)

    def keep(self, data: bytes, path: Path | None) -> Kept:
        return Kept(digest(data), len(data), str(path.absolute()) if path else self._spooled(data))

    def read(self, kept: Kept) -> bytes:
        """The bytes to send. Raises `BadRecordError` if they need shrinking and that fails."""
        if (data := self._recent.get(kept)) is None:
            data = self._to_send(self._original(kept))
            if len(data) <= _RECENT_BYTES:
                self._recent[kept] = data
        return data

    def _to_send(self, data: bytes) -> bytes:
        try:
            return shrunk(data, self.shrink) if self.shrink else data
        except BadRecordError:
            if len(data) > MAX_IMAGE_BYTES:
                raise
            return data  # The learner rejects it, as it would without shrinking.

    def _original(self, kept: Kept) -> bytes:
        if isinstance(kept.where, int):
            assert self._spool is not None
            return os.pread(self._spool, kept.size, kept.where)
        try:
            with Path(kept.where).open("rb") as file:
                data = file.read(kept.size + 1)
        except OSError as error:
            problem = f"can no longer be read ({error.strerror})"
        else:
            if digest(data) == kept.digest:
                return data
            problem = "has changed"
        raise LookbackError(
            f"{kept.where} {problem}, and a replay needs its files as they were at its start. "
            "Put it back and run again to resume, or use --watch for a folder that changes."
        )

    def _spooled(self, data: bytes) -> int:
        try:
            if self._spool is None:
                self._spool, name = tempfile.mkstemp(prefix="lookback-")
                Path(name).unlink()  # It is unlinked while open, so that a kill leaves nothing.
                weakref.finalize(self, os.close, self._spool)
            with open(self._spool, "ab", closefd=False) as file:
                offset = file.tell()
                file.write(data)
        except OSError as error:
            raise LookbackError(
                f"Cannot keep the images in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder on a larger disk."
            ) from None
        return offset


class LazyImages:
    def __init__(self, keeper: Keeper, kept: Sequence[Kept]) -> None:
        self._keeper, self._kept = keeper, kept

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, row: int) -> bytes:
        return self._keeper.read(self._kept[row])

    def take(self, rows: list[int]) -> "LazyImages":
        return LazyImages(self._keeper, [self._kept[row] for row in rows])

    def digests(self) -> Iterator[bytes]:
        """For each image, a value that identifies the bytes to send, without reading them again."""
        return (b"%d %d;" % (kept.digest, self._keeper.shrink or 0) for kept in self._kept)
