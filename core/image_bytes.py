"""Where an image's bytes are: in memory, somewhere else, in object storage, or not with this event at all."""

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


@dataclass(frozen=True, slots=True)
class Reference:
    """The name of an object in S3-compatible storage. A stage that needs the bytes calls `Objects.fetch`."""

    uri: str
    size: int | None = None
    sha256: str | None = None
    """In lower-case hex. With `size`, it shows whether the object has changed since it was named."""

    def __bytes__(self) -> bytes:
        raise TypeError("A reference must be fetched before its bytes are used.")

    def __len__(self) -> int:
        """What the reference takes on its way, which is about its name."""
        return len(self.uri)


ImageBytes = bytes | Elsewhere | Reference
"""`bytes(data)` gives the bytes and `len(data)` their number, for all but a `Reference`."""

ABSENT = b""
"""Stands in an event that carries no image, such as a correction."""


def memory_used(data: ImageBytes) -> int:
    """
    >>> memory_used(b"file"), memory_used(Elsewhere(lambda key: b"file", 0, 4))
    (4, 0)
    """
    return len(data) if isinstance(data, bytes) else 0
