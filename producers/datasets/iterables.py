"""Reads the images that a user's own Python iterable yields, named as `file.py:name` or `module:name`."""

import io
import itertools
import os
import traceback
from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lookback.core.errors import LookbackError
from lookback.core.plugins.loading import Spec, load_attribute
from lookback.core.settings.schema import Settings
from lookback.producers.datasets.collector import Collector, Found
from lookback.producers.datasets.dataset import Dataset
from lookback.producers.datasets.entries import Entry, collect
from lookback.producers.photos import photo_id
from lookback.producers.tables.cells import as_name

_KEYS = ("image", "label", "id", "time", "label_time", "source")


def read_iterable(spec: Spec, settings: Settings, collector: Collector) -> Dataset:
    entries = (_entry(number, item, spec) for number, item in enumerate(_items(spec, settings.limit)))
    return collect(entries, settings, collector, has_columns=False)


def _entry(number: int, item: Any, spec: Spec) -> Entry:
    place = f"item {number} of {spec.name}"
    fields = _fields(item, place)
    content = _content(fields["image"], place)
    file = photo_id(content) if isinstance(content, Path) else None
    id_ = as_name(fields.get("id"), place) or file or f"item-{number:06d}"
    found = Found(id_, place, as_name(fields.get("source"), place), file)
    return Entry(found, content, fields.get("label"), fields.get("time"), fields.get("label_time"))


def _items(spec: Spec, limit: int | None) -> Iterator[Any]:
    """An iterable with no length may be endless, so a limit takes its first items."""
    found = load_attribute("source", spec.name)
    if found is None:
        raise LookbackError(f"There is no {spec.name}. Name a function that yields images, or an iterable of them.")
    try:
        items = found(*spec.args, **spec.options) if callable(found) else found
        yield from itertools.islice(items, None if isinstance(items, Sized) else limit)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        where = f" at line {frames[0].lineno} of {frames[0].filename}" if frames else ""
        raise LookbackError(f"The source {spec.name!r} failed{where} with {error!r}. Fix it and run again.") from error


def _fields(item: Any, place: str) -> dict[str, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        item = dict(zip(_KEYS, item, strict=False))
    elif not isinstance(item, Mapping):
        item = {"image": item}
    if "image" not in item or item.keys() - _KEYS:
        raise LookbackError(
            f"{place} has the keys {', '.join(map(str, item))}. It needs image, and may have {', '.join(_KEYS[1:])}."
        )
    return {key: _as_python(value) for key, value in item.items()}


def _as_python(value: Any) -> Any:
    """NumPy's and torch's scalars as Python's own."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    return value.item() if getattr(value, "shape", None) == () else value


def _content(image: Any, place: str) -> Path | bytes:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (1,), (3,), (4,)):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image) if image.ndim > 1 else image
    if not isinstance(image, Image.Image):
        what = f"{type(image).__name__} {getattr(image, 'dtype', '')} {getattr(image, 'shape', '')}".strip()
        raise LookbackError(
            f"{place} has a {what} as its image. Yield a path, a file's bytes, a Pillow image, "
            "or a uint8 NumPy array of height, width and channels."
        )
    file = io.BytesIO()
    try:
        kind = "PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF"
        image.save(file, kind, exif=image.getexif(), compress_level=1)
    except (OSError, ValueError) as error:
        raise LookbackError(f"{place} has a Pillow image that cannot be saved: {error}. Yield its path.") from None
    return file.getvalue()
