"""Turns any image file into 8-bit pixels, and finds the range of those that have more bits."""

import contextlib
import io
import itertools
import re
import sys
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile

from lookback.core.errors import BadRecordError
from lookback.core.image_files import as_shown, opened
from lookback.core.pixel_ranges import Ranges, Values, extent, pixel_type

FIRST_IMAGES = 16
"""How many files are looked at to fix a range, or a model's input, if that many come together."""

_MAY_BE_DEEP = re.compile(rb"II|MM|\x89PNG.{20}\x10|Pf|P[2356](?!\s+\d+\s+\d+\s+255\s)", re.DOTALL)
_DEEP_COLOR = re.compile(r"(RGB[XA]?;16)([BLN])")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def open_image(data: bytes, at_least: tuple[int, int] | None, ranges: Ranges | None = None) -> Image.Image:
    """The image as the model sees it, in 8-bit grey or RGB. A large JPEG is shrunk while it is decoded."""
    ranges = ranges or Ranges()
    with opened(data) as image:
        if ranges.setting != "full" and (values := deep_values(data)) is not None:
            return Image.fromarray(ranges.eight_bit(values))
        image.draft(None, at_least)
        return _eight_bit(as_shown(image))


def as_jpeg(data: bytes, side: int, ranges: Ranges | None = None, quality: int = 88) -> bytes:
    """A copy for people to look at, which fits a square of this side. Raises `BadRecordError`."""
    with opened(data) as image:
        scale = side / max(image.size)
        size = max(int(image.width * scale), 1), max(int(image.height * scale), 1)
    # Under `full`, a 12-bit image is too dark to label.
    ranges = Ranges(ranges.setting, ranges.found, warn=None) if ranges and ranges.setting != "full" else None
    shown, file = open_image(data, size, ranges), io.BytesIO()
    shown.thumbnail((side, side))
    shown.save(file, "JPEG", quality=quality, comment=b"")
    return file.getvalue()


def may_be_deep(data: bytes) -> bool:
    """By the first bytes alone, which is far quicker than opening the file."""
    return bool(_MAY_BE_DEEP.match(data))


def deep_type(data: bytes) -> str | None:
    """The `pixel_type` of a deep image, by its header. None for any other file."""
    if may_be_deep(data):
        with contextlib.suppress(BadRecordError), opened(data) as image:
            if image.mode.startswith(("I", "F")):
                if _is_unsigned_32(image):
                    return "float32"  # Pillow could not write a shrunk copy as unsigned.
                return {"I": "int32", "F": "float32"}.get(image.mode, "uint16")
            return "uint16 color" if _color_tiles(image) else None
    return None


def deep_values(data: bytes) -> Values | None:
    """The upright pixels of a deep image, as they are stored. None for any other file. Raises `BadRecordError`."""
    if not (kind := deep_type(data)):
        return None
    if "color" in kind:
        return _opaque(_color_byte(data, is_low=False) * np.uint16(256) + _color_byte(data, is_low=True))
    with opened(data) as image:
        values = np.asarray(as_shown(image))
        return values.view(np.uint32).astype(np.float32) if _is_unsigned_32(image) else values


def fixing_ranges(files: Iterable[bytes], ranges: Ranges) -> Iterator[bytes]:
    """Yield the files. Before the first of a pixel type that has no range, fix one from it and the next few."""
    rest = iter(files)
    for data in rest:
        batch = [data]
        if ranges.lacks(deep_type(data)):
            batch += itertools.islice(rest, FIRST_IMAGES - 1)
            for kind in filter(ranges.lacks, dict.fromkeys(map(deep_type, batch))):
                _fix(ranges, [file for file in batch if deep_type(file) == kind])
        yield from batch


def _fix(ranges: Ranges, files: list[bytes]) -> None:
    kind, extents = "", []
    for file in files:
        with contextlib.suppress(BadRecordError):
            if (values := deep_values(file)) is not None:
                kind = pixel_type(values)
                extents.append(extent(values))
    ranges.fix(kind, extents)


def _is_unsigned_32(image: Image.Image) -> bool:
    """Pillow reads such a TIFF as signed, which makes its brighter half negative."""
    tags = getattr(image, "tag_v2", {})
    return tags.get(ExifTags.Base.BitsPerSample) == (32,) and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,)


def _opaque(values: Values) -> Values:
    """16-bit color without its alpha channel. An even alpha is only padding, and otherwise white shows through."""
    color, alpha = values[..., :3], values[..., 3:]
    if not alpha.size or 0 < alpha.min() == alpha.max():
        return color
    return np.asarray(65_535 - (65_535 - color).astype(np.uint32) * alpha // 65_535, np.uint16)


def _color_byte(data: bytes, is_low: bool) -> Values:
    """Pillow keeps only the high byte of 16-bit color. Told that the bytes are in the other order, it keeps the low."""
    with opened(data) as image:
        image.tile = _color_tiles(image, is_low)
        return np.asarray(as_shown(image))


def _color_tiles(image: ImageFile.ImageFile, is_low: bool = False) -> list[ImageFile._Tile]:
    tiles = []
    for tile in image.tile:
        if tile.codec_name == "ppm" and tile.args == ("RGB", 65_535):
            tile = tile._replace(codec_name="raw", args="RGB;16B")
        layout, *others = tile.args if isinstance(tile.args, tuple) else [tile.args]
        if found := _DEEP_COLOR.fullmatch(str(layout)):
            layout = found[1] + _OTHER_BYTE[found[2]] if is_low else layout
            tiles.append(tile._replace(args=(layout, *others) if others else layout))
    return tiles


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
        return Image.fromarray((np.asarray(image).clip(0, 65_535) >> 8).astype(np.uint8))
    if image.mode == "F" and (values := np.asarray(image)).max() <= 1:  # Pillow would leave 0 to 1 black.
        return Image.fromarray(values * 255).convert("L")
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        page, clear = Image.new(mode, image.size, "white"), in_mode(image, "RGBA")
        page.paste(clear, mask=clear)
        return page
    return in_mode(image, mode)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Without the copy that `convert` makes, which for a large photo is hundreds of megabytes."""
    return image if image.mode == mode else image.convert(mode)
