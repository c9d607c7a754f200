"""Which values of a deep image become black and white. A deep image has more than 8 bits a channel.

A file does not say how many of its bits the camera uses. Scaling each image to its own values would lose its
brightness, so the first images of each pixel type fix one range for all later ones.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError
from lookback.core.settings.model import RangeSetting

logger = logging.getLogger(__name__)

Values = NDArray[Any]

_MOST_SAMPLED = 250_000
_FEW_STRAYS, _STRAY_SHARE = 4, 1e-4
_FILLS, _FLOAT_FILL = (65_535, 32_767, 2**31 - 1, -32_767, -32_768, -(2**31), -999, -9_999, -99_999), 1e30
"""The usual values for "no data" and for burnt-in text, and the size from which a float is one."""
_OVERSHOOT = 1.05
"""A camera's offset, or a float's rounding, may take values a little past the nominal top."""
_NARROW = 16
"""Values that fill less than one part in this many of a range leave too few grey levels."""
_CLIPPED_SHARE, _BLANK_LEVELS = 0.01, 6
_FEWEST_DIM, _DIM_SHARE = 8, 0.05
"""How many dim images suggest a second camera, as a count and as a share of their pixel type."""
_TWO_DEPTHS = "Cameras share one range, so give one with other bits its own run, or scale its files to match the rest."


class Range(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"[{self.low:.7g},{self.high:.7g}]"


class Ranges:
    def __init__(
        self,
        setting: RangeSetting = "auto",
        found: dict[str, Any] | None = None,
        warn: Callable[[str], None] | None = logger.warning,
    ) -> None:
        """`setting` is `model.range`. Under `auto`, `found` has the range that each pixel type was given."""
        self.setting, self._warn = setting, warn
        self.found = {kind: Range(*pair) for kind, pair in (found or {}).items()}
        self._warned: set[tuple[str, str]] = set()
        self._seen: Counter[str] = Counter()
        self._dim: Counter[str] = Counter()

    def __repr__(self) -> str:
        """Caches use this as a key: two ranges with the same text give every image the same pixels."""
        return repr(sorted(self.found.items()) if self.setting == "auto" else self.setting)

    def state_dict(self) -> dict[str, Any]:
        return {"setting": self.setting, "found": {kind: list(pair) for kind, pair in self.found.items()}}

    def inherit(self, found: Mapping[str, Sequence[float]]) -> None:
        """Take another model's ranges. Those of other pixel types stay."""
        if self.setting == "auto":
            self.found = self.found | {kind: Range(*pair) for kind, pair in found.items()}

    def lacks(self, kind: str | None) -> bool:
        """Whether this pixel type has yet to get its range. None stands for 8 bits."""
        return kind is not None and self.setting == "auto" and kind not in self.found

    def fix(self, kind: str, extents: Iterable[Range]) -> None:
        """Choose a pixel type's range from the extents of its first images. Black images say nothing of it."""
        if lit := [one for one in extents if any(one)]:
            chosen = choose(Range(min(one.low for one in lit), max(one.high for one in lit)), "float" in kind)
            self.found = self.found | {kind: chosen}  # A new dict, since other threads read it.
            if self._warn:
                logger.info("Images with %s pixels are read with model.range=%s, as the first suggest", kind, chosen)

    def eight_bit(self, values: Values) -> NDArray[np.uint8]:
        """An image of a type that has no range yet is scaled by itself. A NaN becomes black."""
        own, kind = _extent(picture := _picture(values)), pixel_type(values)
        fixed = self.found.get(kind) if isinstance(self.setting, str) else Range(*self.setting)
        low, high = fixed or choose(own, "float" in kind)
        with np.errstate(over="ignore"):
            levels = (values.astype(np.float32, copy=False) - low) * (255 / (high - low))
        if fixed and self._warn:
            for fault, warning in [*_misfit(kind, fixed, own, picture), *self._count_dim(kind, fixed, own)]:
                if (kind, fault) not in self._warned:
                    self._warned.add((kind, fault))
                    self._warn(f"{warning} {_TWO_DEPTHS}")
        return np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels).round(out=levels).astype(np.uint8)

    def _count_dim(self, kind: str, fixed: Range, own: Range) -> Iterator[tuple[str, str]]:
        """A camera with two bits fewer than the range stays in its lowest quarter, as a dim scene does."""
        self._seen[kind] += 1
        self._dim[kind] += fixed.low == 0 and 0 < own.high <= fixed.high / 4 * _OVERSHOOT
        dim, seen = self._dim[kind], self._seen[kind]
        if dim >= max(_FEWEST_DIM, _DIM_SHARE * seen):
            warning = (
                f"{dim} of {seen} images with {kind} pixels are dark: they use only the lowest quarter of the range "
                f"{fixed}. Unless their scenes are dim, their camera has fewer bits."
            )
            yield "dim", warning


def _misfit(kind: str, fixed: Range, own: Range, picture: Values) -> Iterator[tuple[str, str]]:
    """The fault and a warning of it, if an image does not fit the range."""
    is_clipped = bool(np.mean(np.abs(picture - np.mean(fixed)) > 0.6 * (fixed.high - fixed.low)) > _CLIPPED_SHARE)
    if is_clipped or 0 < (own.high - own.low) * 255 / (fixed.high - fixed.low) < _BLANK_LEVELS:
        fault = "clipped" if is_clipped else "nearly blank"
        warning = (
            f"An image with {kind} pixels has values from {own.low:g} to {own.high:g}, so it is {fault} in the range "
            f"{fixed}. If others are too, name the values of black and white, as in "
            f"--set 'model.range={choose(own, 'float' in kind)}'. A run that has labels already takes that through "
            "`lookback rebuild`."
        )
        yield fault, warning


def pixel_type(values: Values) -> str:
    return values.dtype.name + " color" * (values.ndim == 3)


def extent(values: Values) -> Range:
    """The picture's lowest and highest value, but for a few strays. Raises `BadRecordError` if none is a number."""
    return _extent(_picture(values))


def without_gaps(values: Values) -> Values:
    """The image with its NaNs and fill values as dark or as bright as its picture gets. Resizing would spread them."""
    low, high = own = extent(values)
    values = np.nan_to_num(values, nan=low, neginf=low, posinf=high)
    for fill, end in ((values.min(), low), (values.max(), high)):
        if _is_usual_fill(fill.item()) and _is_far(fill.item(), own):
            values[values == fill] = end
    return values


def _picture(values: Values) -> Values:
    """A sample of the pixels, without NaNs and without a fill value that lies far from all the rest."""
    sample = values.ravel()[:: values.size // _MOST_SAMPLED * 6 + 1]  # A step of 6n + 1 visits all three channels.
    if not len(sample := sample[np.isfinite(sample)]):
        raise BadRecordError("undecodable", "The image has no picture: its pixels are NaN or infinite.")
    for fill in (sample.min(), sample.max()):
        if _is_usual_fill(fill.item()) and len(rest := sample[sample != fill]) and _is_far(fill.item(), _extent(rest)):
            sample = rest
    return sample


def _is_usual_fill(value: float) -> bool:
    return value in _FILLS or abs(value) > _FLOAT_FILL


def _is_far(value: float, rest: Range) -> bool:
    return 0 < 2 * (rest.high - rest.low) < max(rest.low - value, value - rest.high)


def _extent(sample: Values) -> Range:
    strays = min(_FEW_STRAYS + int(len(sample) * _STRAY_SHARE), len(sample) // 16)
    ordered = np.partition(sample, [strays, -1 - strays])
    return Range(float(ordered[strays]), float(ordered[-1 - strays]))


def choose(seen: Range, is_float: bool) -> Range:
    """The usual range that holds these values, or a window around them if they are a narrow band far from zero.

    >>> for seen in (Range(3, 239), Range(60, 1900), Range(-1000, 3000), Range(29_000, 30_000)):
    ...     print(choose(seen, is_float=False))
    [0,255]
    [0,4095]
    [-1023,4095]
    [28000,31000]
    >>> for seen in (Range(0, 0.3), Range(-0.9, 1.01), Range(300, 4124), Range(290, 300)):
    ...     print(choose(seen, is_float=True))
    [0,1]
    [-1,1]
    [0,4095]
    [280,310]
    """
    span = seen.high - seen.low
    low = -_top(-seen.low, is_float) if -seen.low > max(seen.high, 0) / _NARROW else 0
    high = _top(seen.high, is_float) if seen.high > 0 or not low else 0
    if 0 < span < (high - low) / _NARROW and min(map(abs, seen)) > 4 * span:
        return Range(seen.low - span, seen.high + span)
    return Range(low, high)


def _top(value: float, is_float: bool) -> float:
    bits = math.ceil(math.log2(value / _OVERSHOOT)) if value > 0 else 0
    if not is_float:
        bits = max(bits + bits % 2, 8)  # Cameras have 8, 10, 12, 14 or 16.
    elif -4 < bits < 0:
        bits = 0  # Dim images from 0 to 1.
    return 2.0**bits - (bits >= 8)
