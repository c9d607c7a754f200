"""Turns an image file into the fixed-size pixels that the model takes."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache
from PIL import Image

from lookback.core.image_files import as_shown, opened

LARGEST_DEFAULT_SIDE = 32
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
    def __init__(self, shape: Shape, cache: PixelCache, bicubic: bool = False) -> None:
        self.shape = shape
        self._cache, self._kind = cache, (shape, bicubic)
        self._filter = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
        self.raw_header = b"P%d\n%d %d\n255\n" % (5 if shape.channels == 1 else 6, shape.width, shape.height)
        self._raw_length = len(self.raw_header) + shape.height * shape.width * shape.channels

    def pixels(self, data: bytes, digest: int) -> bytes:
        """Rows of 8-bit pixels, channels last. Raises `BadRecordError`."""
        if len(data) == self._raw_length and data.startswith(self.raw_header):
            return data[len(self.raw_header) :]  # A PGM or PPM of our shape is its pixels already.
        pixels = self._cache.get(self._kind, digest)
        if pixels is None:
            self._cache.put_all(self._kind, {digest: (pixels := self.uncached(data))})
        return pixels

    def uncached(self, data: bytes) -> bytes:
        """As `pixels`, without the cache, so that any thread may call it."""
        size = (self.shape.width, self.shape.height)
        image = _as(open_image(data, size), "L" if self.shape.channels == 1 else "RGB")
        pixels = (image if image.size == size else image.resize(size, self._filter)).tobytes()
        # Pillow cuts these from a larger block, so they never fill the gaps that evicted ones leave. A copy does.
        return bytes(memoryview(pixels))


def choose_shape(first: bytes, side: int | None, color: bool | None) -> Shape:
    """The model's input: as the settings say, and where they do not, as the first image suggests."""
    image = open_image(first, (2 * LARGEST_DEFAULT_SIDE, 2 * LARGEST_DEFAULT_SIDE))
    channels = 3 if (image.mode != "L" if color is None else color) else 1
    if side is None and max(image.size) <= LARGEST_DEFAULT_SIDE:
        return Shape(image.height, image.width, channels)
    return Shape(side or LARGEST_DEFAULT_SIDE, side or LARGEST_DEFAULT_SIDE, channels)


def open_image(data: bytes, at_least: tuple[int, int] | None) -> Image.Image:
    """The image as a person sees it, in 8-bit grey or RGB. A large JPEG is shrunk while it is decoded."""
    with opened(data) as image:
        image.draft(None, at_least)
        return _eight_bit(as_shown(image))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
        return Image.fromarray((np.asarray(image).clip(0, 65_535) >> 8).astype(np.uint8))
    if image.mode == "F" and (values := np.asarray(image)).max() <= 1:  # And leaves 0 to 1 black.
        return Image.fromarray(values * 255).convert("L")
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        page, clear = Image.new(mode, image.size, "white"), _as(image, "RGBA")
        page.paste(clear, mask=clear)
        return page
    return _as(image, mode)


def _as(image: Image.Image, mode: str) -> Image.Image:
    """Without the copy that `convert` makes, which for a large photo is hundreds of megabytes."""
    return image if image.mode == mode else image.convert(mode)
