"""Opens an image file within the limits, for any stage that looks inside one."""

import contextlib
import io
import struct
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_IMAGE_PIXELS

_FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "TIFF", "BMP", "GIF")
_JPEG_END = b"\xff\xd9"

# Our own limit is lower, and is checked before anything is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # It warns of damaged metadata, and names no file.


class OtherFormatError(BadRecordError):
    """The file may be whole, but is in no format that is read."""


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """The image, with only its header read. Raises `BadRecordError`, also for damage that decoding then shows."""
    too_large = BadRecordError("too_large", f"The image has more than {MAX_IMAGE_PIXELS:,} pixels.")
    try:
        with Image.open(file := io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            # Decoding a progressive JPEG takes memory for all of its pixels, even to find that it is cut off.
            if image.info.get("progressive") and data.find(_JPEG_END, file.tell()) < 0:
                raise EOFError("the file is cut off")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        if not data:
            raise BadRecordError("undecodable", "The file is empty.") from None
        raise OtherFormatError("undecodable", f"The file is not an image in {', '.join(_FORMATS)}.") from None
    except BadRecordError:
        raise
    except Exception as error:  # Pillow raises nearly every kind on a damaged file.
        raise BadRecordError("undecodable", f"The image is damaged: {error}.") from None


def as_shown(image: Image.Image) -> Image.Image:
    """The image decoded, and turned as its EXIF data says. Damaged EXIF data is ignored, as in a viewer."""
    image.load()
    with contextlib.suppress(SyntaxError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    # Scanners may store white as 0, which Pillow heeds only up to 8 bits.
    if image.mode == "I;16" and getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        return image.point(lambda value: 65_535 - value)
    return image


def as_jpeg(data: bytes, side: int) -> bytes:
    """A copy for people to look at, which fits a square of this side. Raises `BadRecordError`."""
    with opened(data) as image:
        scale = side / max(image.size)
        image.draft(None, (max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
        shown, file = _eight_bit(as_shown(image)), io.BytesIO()
        shown.thumbnail((side, side))
        shown.save(file, "JPEG", quality=88, comment=b"")
        return file.getvalue()


def _eight_bit(image: Image.Image) -> Image.Image:
    """Deeper images are scaled to their brightest pixel, and transparent ones are laid on white."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(min=0)
        return Image.fromarray((values * (255 / (values.max() or 1))).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
