"""Opens an image file within the limits, for any stage that looks inside one."""

import contextlib
import functools
import io
import re
import struct
import warnings
from collections.abc import Iterator

from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_IMAGE_PIXELS

_FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
_HEIC = re.compile(rb"....ftyp(he[iv][cxms]|mif1|msf1)", re.DOTALL)
_JPEG_END = b"\xff\xd9"

# Our own limit is lower, and is checked before anything is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # It warns of damaged metadata, and names no file.


class OtherFormatError(BadRecordError):
    """The file may be whole, but is in no format that is read."""


@contextlib.contextmanager
def opened(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image, with only its header read. Raises `BadRecordError`, also for damage that decoding then shows."""
    too_large = BadRecordError(
        "too_large", f"The image has more than {MAX_IMAGE_PIXELS:,} pixels. Crop it, or scale it."
    )
    formats = _FORMATS + _heic_formats() if (is_heic := _HEIC.match(data)) else _FORMATS
    try:
        with Image.open(file := io.BytesIO(data), formats=formats) as image:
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
        if is_heic and not _heic_formats():
            remedy = "In Lookback's folder, run: pip install '.[heic]'"
            raise BadRecordError("undecodable", f"The file is HEIC, which needs pi-heif. {remedy}") from None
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


@functools.cache
def _heic_formats() -> tuple[str, ...]:
    try:
        import pi_heif
    except ImportError:
        return ()
    pi_heif.register_heif_opener()
    return ("HEIF",)
