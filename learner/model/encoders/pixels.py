"""Turns an image file into the fixed-size pixels that the model takes."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from cachetools import FIFOCache
from PIL import Image

from lookback.core.deep_images import in_mode, may_be_deep, open_image
from lookback.core.errors import BadRecordError
from lookback.core.pixel_ranges import Ranges

LARGEST_DEFAULT_SIDE = 32
PRETRAINED_SIDE = 224
_CACHE_BYTES = 64 << 20


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


class PixelCache:
    """Decoded images, or their features, by digest, oldest out first. A label's image is seldom decoded again."""

    def __init__(self, max_bytes: int = _CACHE_BYTES) -> None:
        self._cache: FIFOCache[tuple[Hashable, int], bytes] = FIFOCache(max_bytes, _size)

    def get(self, kind: Hashable, digest: int) -> bytes | None:
        return self._cache.get((kind, digest))

    def put_all(self, kind: Hashable, features: dict[int, bytes]) -> None:
        for digest, values in features.items():
            if _size(values) <= self._cache.maxsize:
                self._cache[kind, digest] = values


def _size(values: bytes) -> int:
    return len(values) + 400  # Roughly what Python adds to each entry.


class Decoder:
    def __init__(self, shape: Shape, cache: PixelCache, bicubic: bool = False, ranges: Ranges | None = None) -> None:
        self.shape, self.ranges = shape, ranges or Ranges()
        self._cache, self._kind = cache, (shape, bicubic)
        self._filter = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
        self.raw_header = b"P%d\n%d %d\n255\n" % (5 if shape.channels == 1 else 6, shape.width, shape.height)
        self._raw_length = len(self.raw_header) + shape.height * shape.width * shape.channels

    def pixels(self, data: bytes, digest: int) -> bytes:
        """Rows of 8-bit pixels, channels last. Raises `BadRecordError`."""
        if len(data) == self._raw_length and data.startswith(self.raw_header):
            return data[len(self.raw_header) :]  # A PGM or PPM of our shape is its pixels already.
        kind = (self._kind, repr(self.ranges)) if may_be_deep(data) else self._kind
        if (pixels := self._cache.get(kind, digest)) is None:
            self._cache.put_all(kind, {digest: (pixels := self.uncached(data))})
        return pixels

    def uncached(self, data: bytes) -> bytes:
        """As `pixels`, without the cache, so that any thread may call it."""
        size = (self.shape.width, self.shape.height)
        image = in_mode(open_image(data, size, self.ranges), "L" if self.shape.channels == 1 else "RGB")
        pixels = (image if image.size == size else image.resize(size, self._filter)).tobytes()
        # Pillow cuts these from a larger block, so they never fill the gaps that evicted ones leave. A copy does.
        return bytes(memoryview(pixels))


def choose_shape(first: Iterable[bytes], side: int | None, color: bool | None) -> Shape:
    """The model's input: as the settings say, and where they do not, large and colorful enough for the first images.

    Raises `BadRecordError` if none of them can be decoded.
    """
    sizes, has_color, failure = [], False, BadRecordError("undecodable", "There is no image.")
    for data in first:
        try:
            image = open_image(data, (2 * LARGEST_DEFAULT_SIDE, 2 * LARGEST_DEFAULT_SIDE))
        except BadRecordError as error:
            failure = error
        else:
            sizes.append(image.size)
            has_color |= image.mode != "L"
    if not sizes:
        raise failure
    channels, (width, height) = 3 if (has_color if color is None else color) else 1, sizes[0]
    for other in sizes:
        if max(other[0] / width, other[1] / height) >= 2:  # The first was a test image, or a thumbnail.
            width, height = other
    if side is None and max(width, height) <= LARGEST_DEFAULT_SIDE:
        return Shape(height, width, channels)
    return Shape(side or LARGEST_DEFAULT_SIDE, side or LARGEST_DEFAULT_SIDE, channels)
