"""Photo files: which files count, their ids, the limits on them, and shrinking at the source."""

import io
import re
import unicodedata
from datetime import datetime, tzinfo
from pathlib import Path, PurePath

import numpy as np
from PIL import ExifTags, Image

from lookback.core.deep_images import deep_values
from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_IMAGE_BYTES
from lookback.core.image_files import as_shown, opened
from lookback.core.pixel_ranges import Values, without_gaps
from lookback.core.times import SECOND

MAX_SHRUNK_FROM_BYTES = 200 << 20

_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm",
    ".avif", ".heic", ".heif",
}  # fmt: skip
_END_MARKS = {b"\xff\xd8": b"\xff\xd9", b"\x89PNG": b"IEND\xaeB`\x82"}
_SYSTEM_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "#recycle", "system volume information"}


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's own."""
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def is_photo(relative: PurePath) -> bool:
    """Whether a path under the folder names a photo.

    >>> [is_photo(PurePath(name)) for name in ("a/1.JPG", "Thumbs.db", "a/._1.jpg", ".thumbnails/1.jpg")]
    [True, False, False, False]
    """
    return has_photo_suffix(relative.suffix) and not any(map(is_hidden, relative.parts))


def has_photo_suffix(name: str) -> bool:
    return name[name.rfind(".") :].rstrip().lower() in _SUFFIXES


def photo_id(relative: PurePath) -> str:
    """The path under the folder, spelled alike on every system. Bytes that are not text become escapes."""
    return unicodedata.normalize("NFC", relative.as_posix().encode(errors="backslashreplace").decode())


def top_folder(id_: str) -> str | None:
    """The first folder of a photo's id, which `files.source_folders` takes for its source.

    >>> top_folder("cam-1/2026/a.jpg"), top_folder("a.jpg")
    ('cam-1', None)
    """
    folder, slash, _ = id_.partition("/")
    return folder if slash else None


def natural_order(name: str) -> tuple[list[str | int], str]:
    """
    >>> sorted(["img10.jpg", "img2.jpg"], key=natural_order)
    ['img2.jpg', 'img10.jpg']
    """
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name))], name


def taken_at(data: bytes, zone: tzinfo) -> int | None:
    """When the camera says that it took a photo, if it does. `zone` serves where it gives no offset."""
    try:
        with opened(data) as image:
            exif = image.getexif().get_ifd(ExifTags.IFD.Exif)
        tags = ExifTags.Base.DateTimeOriginal, ExifTags.Base.SubsecTimeOriginal, ExifTags.Base.OffsetTimeOriginal
        clock, fraction, offset = (str(exif.get(tag, "")).strip(" :\0") for tag in tags)
        moment = datetime.fromisoformat(f"{clock.replace(':', '-', 2)}.{fraction or 0}{offset}")
    except (BadRecordError, ValueError):
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * SECOND)


def read_file(path: Path, shrink: int | None) -> bytes:
    """A file as it is, unless it is over the limit on bytes. Raises `BadRecordError`."""
    try:
        if path.exists() and not path.is_file():
            raise BadRecordError("unreadable", "This is not a plain file.")
        require_size(path.stat().st_size, shrink)
        return path.read_bytes()
    except OSError as error:
        raise BadRecordError("unreadable", f"The file cannot be read: {error.strerror}.") from None
    except ValueError:
        raise BadRecordError("unreadable", "No file can have this path.") from None


def require_size(size: int, shrink: int | None) -> None:
    limit = MAX_SHRUNK_FROM_BYTES if shrink else MAX_IMAGE_BYTES
    if size > limit:
        remedy = "" if shrink else " Shrink it at its source, with --shrink."
        raise BadRecordError("too_large", f"The file has {size:,} bytes; the limit is {limit:,}.{remedy}")


def check(data: bytes) -> None:
    """Refuse, by its header alone, what is no image or has too many pixels. Raises `BadRecordError`."""
    with opened(data):
        pass


def seems_cut_off(data: bytes) -> bool:
    """Whether a JPEG or PNG lacks its end marker. Some cameras append data after it, so only decoding is sure."""
    return any(data.startswith(start) and not data.endswith(end) for start, end in _END_MARKS.items())


def require_whole(data: bytes) -> None:
    """As `check`, but by decoding, which also shows a file that is cut off. Raises `BadRecordError`."""
    with opened(data) as image:
        image.draft(None, (1, 1))
        image.load()


def shrunk(data: bytes, side: int) -> bytes:
    """An upright copy with at most `side` pixels a side, or the same file if it fits. Raises `BadRecordError`."""
    with opened(data) as image:
        if max(image.size) <= side and len(data) <= MAX_IMAGE_BYTES:
            return data
        values = deep_values(data)
        result = _shrunk_plain(image, side) if values is None else _shrunk_deep(values, side)
    if (size := len(result)) > MAX_IMAGE_BYTES:
        raise BadRecordError(
            "too_large", f"Shrunk, the file has {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}. Lower --shrink."
        )
    return result


def _shrunk_plain(image: Image.Image, side: int) -> bytes:
    lossy = image.format in ("JPEG", "MPO")
    image.draft(None, (side, side))
    small = _resized(as_shown(image), side)
    kind = "JPEG" if lossy else "PNG" if small.mode in ("L", "LA", "RGB", "RGBA") else "TIFF"
    options = {"quality": 90} if lossy else {}
    small.info = {}
    small.save(file := io.BytesIO(), kind, icc_profile=image.info.get("icc_profile"), **options)
    return file.getvalue()


def _shrunk_deep(values: Values, side: int) -> bytes:
    """The copy has the same pixel type, and so gets the same range."""
    values = without_gaps(values)
    if values.ndim == 3:  # Pillow cannot write 16-bit color, but a PPM is only a header and the pixels.
        planes = (Image.fromarray(values[..., at].astype(np.int32)) for at in range(3))
        small = np.dstack([np.asarray(_resized(plane, side)) for plane in planes])
        return b"P6\n%d %d\n65535\n" % small.shape[1::-1] + small.astype(">u2").tobytes()
    file = io.BytesIO()
    if values.dtype.name == "uint16":
        _resized(Image.fromarray(values.astype(np.int32)), side).convert("I;16").save(file, "PNG")
    else:
        _resized(Image.fromarray(values), side).save(file, "TIFF")
    return file.getvalue()


def _resized(image: Image.Image, side: int) -> Image.Image:
    """Transparency and inks are kept, so that the learner makes the same of the copy as of the original."""
    if image.mode in ("1", "L", "LA"):
        mode = "LA" if image.has_transparency_data else "L"
    elif image.mode in ("P", "PA", "RGB"):
        mode = "RGBA" if image.has_transparency_data else "RGB"
    else:
        mode = image.mode
    scale = min(side / max(image.size), 1)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return (image if mode == image.mode else image.convert(mode)).resize(size, Image.Resampling.BILINEAR)


def ready_to_send(data: bytes, side: int | None) -> bytes:
    """The file, shrunk if a side is given. Only decoding shows that it is all there. Raises `BadRecordError`."""
    if side and (small := shrunk(data, side)) is not data:
        return small
    require_whole(data)
    return data
