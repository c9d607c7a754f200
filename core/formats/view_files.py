"""The files that the learner leaves for status, the dashboard and the queue. Any of them may be deleted."""

from pathlib import Path
from typing import Any

import orjson

from lookback.core.atomic_write import replacing
from lookback.core.errors import LookbackError

STATUS_FILE, OVERVIEW_FILE, GALLERY_FILE = ".status.json", ".overview.json", ".gallery.json"
LISTING_FILE = ".queue.json"
GALLERY_IMAGES, GALLERY_IMAGES_A_SOURCE, GALLERY_SOURCES = 12, 4, 100
"""The gallery has the run's newest images, and the newest of each of the sources that sent one last."""
_FORMAT = 1


def write_view(path: Path, content: dict[str, Any]) -> int:
    """Returns the file's size."""
    with replacing(path, durable=False) as file:
        return file.write(orjson.dumps({"format": _FORMAT} | content, option=orjson.OPT_SERIALIZE_NUMPY))


def read_view(path: Path) -> dict[str, Any] | None:
    """Returns None if the file is missing, in another format, or cut off, as after a loss of power."""
    try:
        content = orjson.loads(path.read_bytes())
    except (FileNotFoundError, orjson.JSONDecodeError):
        return None
    except OSError as error:
        raise LookbackError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    return content if isinstance(content, dict) and content.pop("format", None) == _FORMAT else None
