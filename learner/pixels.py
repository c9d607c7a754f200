"""Turns an image file into the fixed-size pixels that the model takes."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lookback.core.errors import BadRecordError

MAX_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "TIFF", "BMP", "GIF")
_LARGEST_DEFAULT_SIDE = 32
_CACHE_BYTES = 64 << 20

# Our own limit is lower, and is checked before anything is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


class PixelCache:
    """Decoded images by their digest, oldest out first, so that a label's image is seldom decoded again."""

    def __init__(self, max_bytes: int = _CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._pixels: dict[tuple[Shape, int], bytes] = {}
        self._bytes = 0

    def get(self, shape: Shape, digest: int) -> bytes | None:
        return self._pixels.get((shape, digest))

    def put(self, shape: Shape, digest: int, pixels: bytes) -> None:
        self._pixels[shape, digest] = pixels
        self._bytes += len(pixels) + 200  # Roughly what Python adds to each entry.
        if self._bytes > self._max_bytes:
            self._pixels = dict(list(self._pixels.items())[len(self._pixels) // 4 + 1 :])
            self._bytes = sum(len(kept) + 200 for kept in self._pixels.values())


class Decoder:
    def __init__(self, shape: Shape, cache: PixelCache) -> None:
        self.shape = shape
        self._cache = cache
        self._raw_header = b"P%d\n%d %d\n255\n" % (5 if shape.channels == 1 else 6, shape.width, shape.height)
        self._raw_length = len(self._raw_header) + shape.height * shape.width * shape.channels

    def pixels(self, data: bytes, digest: int) -> bytes:
        """Rows of 8-bit pixels, channels last. Raises `BadRecordError`."""
        if len(data) == self._raw_length and data.startswith(self._raw_header):
            return data[len(self._raw_header) :]  # A PGM or PPM of our shape is its pixels already.
        pixels = self._cache.get(self.shape, digest)
        if pixels is None:
            size = (self.shape.width, self.shape.height)
            image = _open(data, size).convert("L" if self.shape.channels == 1 else "RGB")
            pixels = (image if image.size == size else image.resize(size, Image.Resampling.BILINEAR)).tobytes()
            self._cache.put(self.shape, digest, pixels)
        return pixels


def choose_shape(first: bytes, side: int | None, color: bool | None) -> Shape:
    """The model's input: as the settings say, and where they do not, as the first image suggests."""
    image = _open(first, (2 * _LARGEST_DEFAULT_SIDE, 2 * _LARGEST_DEFAULT_SIDE))
    channels = 3 if (image.mode != "L" if color is None else color) else 1
    if side is None and max(image.size) <= _LARGEST_DEFAULT_SIDE:
        return Shape(image.height, image.width, channels)
    return Shape(side or _LARGEST_DEFAULT_SIDE, side or _LARGEST_DEFAULT_SIDE, channels)


def _open(data: bytes, at_least: tuple[int, int]) -> Image.Image:
    """The image as a person sees it, in 8-bit grey or RGB. A large JPEG is shrunk while it is decoded."""
    too_large = BadRecordError("too_large", f"The image has more than {MAX_PIXELS:,} pixels.")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        image.draft(None, at_least)
        ImageOps.exif_transpose(image, in_place=True)
        return _eight_bit(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        problem = f"is not an image in {', '.join(_FORMATS)}" if data else "is empty"
        raise BadRecordError("undecodable", f"The file {problem}.") from None
    except BadRecordError:
        raise
    except Exception as error:  # Pillow raises nearly every kind on a damaged file.
        raise BadRecordError("undecodable", f"The image is damaged: {error}.") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
        return Image.fromarray((np.asarray(image).clip(0, 65_535) >> 8).astype(np.uint8))
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
