"""Where `lookback serve` stores the images that are posted to it."""

import hashlib
import threading
from collections.abc import Iterable

from lookback.core.objects import Objects
from lookback.core.settings.schema import Settings


def _folder(settings: Settings, id_: str) -> str:
    """The prefix of all that was posted under an id. An id may hold any text, so its hash stands for it."""
    return f"{settings.objects.uploads}/{settings.name}.images/{hashlib.sha256(id_.encode()).hexdigest()[:32]}"


def delete_uploads(settings: Settings, ids: Iterable[str]) -> int:
    """Delete all that was posted under these ids, and return how many objects that was. Raises `StoreError`."""
    objects = Objects(settings, threading.Event())
    found = [one.uri for id_ in ids for one in objects.walk(_folder(settings, id_))]
    for uri in found:
        objects.delete(uri)
    return len(found)


def upload_name(settings: Settings, id_: str, data: bytes) -> str:
    """Other bytes under the same id get another name, so that they cannot replace the first image."""
    return f"{_folder(settings, id_)}/{hashlib.sha256(data).hexdigest()[:32]}"
