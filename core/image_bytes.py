"""Where an image's bytes are: in memory, somewhere else, or not with this event at all."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Elsewhere:
    """Bytes that are read only when they are needed, so that many images can wait without filling the memory."""

    read: Callable[[int], bytes]
    key: int
    size: int

    def __bytes__(self) -> bytes:
        return self.read(self.key)

    def __len__(self) -> int:
        return self.size


ImageBytes = bytes | Elsewhere
"""`bytes(data)` gives the bytes and `len(data)` their number, wherever they are."""

ABSENT = b""
"""Stands in an event that carries no image, such as a correction."""


def memory_used(data: ImageBytes) -> int:
    """
    >>> memory_used(b"file"), memory_used(Elsewhere(lambda key: b"file", 0, 4))
    (4, 0)
    """
    return len(data) if isinstance(data, bytes) else 0
