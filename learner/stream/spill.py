"""Keeps one tick's files in memory up to a limit, and the rest on disk."""

import os
import tempfile
import weakref
from collections.abc import Sequence
from functools import partial
from typing import IO

from lookback.core.image_bytes import Elsewhere, ImageBytes, memory_used


class Spill:
    """The temporary file is made at the first overflow, and goes with the last reference to what it holds."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._file: IO[bytes] | None = None

    def hold(self, data: ImageBytes) -> ImageBytes:
        self._room -= (size := memory_used(data))
        if self._room >= 0 or not size:
            return data
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="lookback-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset = self._file.tell()
        self._file.write(bytes(data))
        return Elsewhere(partial(self._read, len(data)), offset, len(data))

    def hold_all(self, files: Sequence[bytes]) -> Sequence[ImageBytes]:
        if (size := sum(map(len, files))) > self._room:
            return list(map(self.hold, files))
        self._room -= size
        return files

    def _read(self, size: int, offset: int) -> bytes:
        assert self._file
        self._file.flush()
        return os.pread(self._file.fileno(), size, offset)
