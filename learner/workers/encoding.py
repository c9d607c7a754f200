"""What an encoder worker makes of a few records. This is a rule: it reads no topic and keeps no state."""

import contextlib
from collections.abc import Callable, Sequence

from lookback.core.deep_images import as_jpeg
from lookback.core.errors import BadRecordError
from lookback.core.events import Encoded, Image
from lookback.core.image_bytes import ABSENT, ImageBytes
from lookback.core.kafka import wire
from lookback.learner.alerts.looks import looks_of
from lookback.learner.model.encoders.encoder import Encoder

_SMALL_FILE = 16 << 10
"""A file of up to this size is its own picture."""

Fetch = Callable[[Sequence[ImageBytes]], Sequence[ImageBytes | BadRecordError]]


def encode_records(
    records: Sequence[wire.Incoming], encoder: Encoder, fetch: Fetch, picture_side: int
) -> list[Image | wire.Incoming]:
    """Each record's encoded image. Watermarks, faulty records and files that only the learner can decode stay."""
    results: list[Image | wire.Incoming] = list(records)
    named: dict[int, Image] = {}
    for at, record in enumerate(records):
        with contextlib.suppress(BadRecordError):
            if wire.read_watermark(record) is None:
                named[at] = wire.read_image(record)
    fetched = zip(named, fetch([image.data for image in named.values()]), strict=True)
    files = {
        at: file for at, file in fetched if not (isinstance(file, BadRecordError) or encoder.needs_learner(bytes(file)))
    }
    decoded = {}
    for at, (_, decode) in zip(files, encoder.decode_each(map(bytes, files.values())), strict=True):
        with contextlib.suppress(BadRecordError):
            decoded[at] = decode()
    if decoded:
        images = list(decoded.values())
        looks = looks_of(encoder.pictures(images, [files[at] for at in decoded]))
        for at, image, input_, look in zip(decoded, images, encoder.encode(images), looks, strict=True):
            picture = _picture(files[at], picture_side, encoder)
            results[at] = named[at]._replace(data=picture, encoded=Encoded(image.digest, input_, look))
    return results


def _picture(file: ImageBytes, side: int, encoder: Encoder) -> bytes:
    with contextlib.suppress(BadRecordError):
        if side:
            return bytes(file) if len(file) <= _SMALL_FILE else as_jpeg(bytes(file), side, encoder.ranges)
    return ABSENT
