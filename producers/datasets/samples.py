"""Looks at a few images of a stream, as a new model will see them."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from lookback.core.deep_images import FIRST_IMAGES, fixing_ranges, may_be_deep, open_image
from lookback.core.errors import BadRecordError
from lookback.core.pixel_ranges import Ranges
from lookback.core.settings.model import ModelSettings
from lookback.producers.datasets.dataset import Split

_LOOKED_AT, _MOST_WITH_A_PICTURE = 20, 4
_LOOKED_AT_FOR_RANGES = 100
_BLANK_LEVELS = 16
_SIDE = 128


def files_at(split: Split, rows: Iterable[int]) -> Iterator[bytes]:
    """A file that cannot be shrunk is passed over. The run rejects it by name."""
    for row in rows:
        with contextlib.suppress(BadRecordError):
            yield split.images[row]


def first_files(stream: Split) -> Iterator[bytes]:
    return files_at(stream, range(min(FIRST_IMAGES, len(stream))))


def first_ranges(stream: Split, model: ModelSettings) -> Ranges:
    """The values of black and white that the stream's first images fix."""
    ranges = Ranges(model.range, warn=None)
    deque(fixing_ranges(first_files(stream), ranges), maxlen=0)
    return ranges


def range_warnings(stream: Split, model: ModelSettings) -> list[str]:
    """What a run would say later of images that do not fit their range, as those of a camera with other bits."""
    warnings: list[str] = []
    ranges = Ranges(model.range, first_ranges(stream, model).found, warnings.append)
    for data in filter(may_be_deep, _spread(stream, _LOOKED_AT_FOR_RANGES)):
        with contextlib.suppress(BadRecordError):
            open_image(data, None, ranges)
    return warnings


def _spread(stream: Split, count: int) -> Iterator[bytes]:
    return files_at(stream, np.unique(np.linspace(0, len(stream) - 1, count, dtype=int)).tolist())


def blank_warnings(stream: Split, model: ModelSettings) -> list[str]:
    """Warn if most images have one and the same even color. On good data, five images settle it."""
    ranges, extremes, with_picture = first_ranges(stream, model), [], 0
    for data in _spread(stream, _LOOKED_AT):
        with contextlib.suppress(BadRecordError):
            image = open_image(data, (_SIDE, _SIDE), ranges)
            image.thumbnail((_SIDE, _SIDE), Image.Resampling.BOX)
            extremes.append(bands := np.array(image.convert("RGB").getextrema()))
            with_picture += bool(np.ptp(bands, axis=1).max() > 2 * _BLANK_LEVELS)
        if with_picture > _MOST_WITH_A_PICTURE:
            return []
    if not extremes:
        return []
    usual = np.median(extremes, axis=(0, 2))[:, None]
    blank = sum(np.abs(bands - usual).max() <= _BLANK_LEVELS for bands in extremes)
    if blank < len(extremes) * (1 - _MOST_WITH_A_PICTURE / _LOOKED_AT):
        return []
    return [
        f"The images are nearly blank: {blank} of the {len(extremes)} that were looked at have the same even color. "
        "See them with `lookback check --sheet sheet.png`. If they have more than 8 bits, name the values of black "
        "and white, as in --set 'model.range=[0,4095]'. If not, check the camera, or how the files were converted."
    ]
