"""The events that pass between stages. `wire` says how each looks on a topic.

Times are event times in microseconds. `origin` says where a record lies, as `topic:partition:offset`.
It is empty in the embedded run.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from lookback.core.image_bytes import ImageBytes
from lookback.core.times import FOREVER

MAX_IMAGE_BYTES = 20 << 20
MAX_IMAGE_PIXELS = 64_000_000
MAX_ID_BYTES = 1024
MAX_LABEL_LENGTH = 256

UNFAMILIAR = 0.95
"""An image whose novelty is above this counts as unfamiliar. One familiar image in twenty does."""

EXPIRED = "expired"
TOO_LATE = "too_late"
REPEATED = "repeated"

NO_LABEL, NO_IMAGE = "no_label", "no_image"
EXPIRY_REASONS = {
    NO_LABEL: "No label came within the wait. If labels can take longer, raise it, as in --set wait=365d.",
    NO_IMAGE: "No image with this id came within the wait. Check the id, and whether its image was rejected.",
    TOO_LATE: (
        "The label came after its image's wait was over, so it was not used. For images that still wait or are yet "
        "to come, raise the wait, as in --set wait=365d."
    ),
}
"""The reasons of the table `expired`, each with its cause and remedy."""


class Encoded(NamedTuple):
    """What an encoder worker has made of an image's file."""

    digest: int
    input: bytes
    look: tuple[float, float, float]
    """The picture's brightness, contrast and sharpness, for the alerts."""


class Image(NamedTuple):
    id: str
    time: int
    data: ImageBytes
    source: str | None = None
    origin: str = ""
    encoded: Encoded | None = None
    """With this, `data` is only a picture for people, and may be `ABSENT`."""


class Label(NamedTuple):
    """A label, or with `label` None the withdrawal of one. Only the truth of a replay has a task."""

    id: str
    time: int
    label: str | None
    task: int | None = None
    origin: str = ""


class Labeled(NamedTuple):
    """A label joined to its image. `data` is `ABSENT` unless this is the first class given to the image."""

    id: str
    image_time: int
    label_time: int
    label: str | None
    data: ImageBytes

    @property
    def time(self) -> int:
        """When the label takes effect: never before its image."""
        return max(self.image_time, self.label_time)

    @property
    def delay(self) -> int:
        """From the image to the label; 0 if the label came first."""
        return max(self.label_time - self.image_time, 0)


class Similar(NamedTuple):
    """A labeled image that is like the predicted one."""

    id: str
    label: str
    similarity: float
    """From -1 to 1: the cosine between the two, as the model sees them."""


class Prediction(NamedTuple):
    id: str
    time: int
    top: list[tuple[str, float]]
    """The answer, then the likeliest other classes, with their probabilities. Empty before any class is known."""
    model_version: int
    source: str | None = None
    novelty: float | None = None
    unknown: bool = False
    """Whether the image is too novel for an answer. `top` then still has the likeliest classes."""
    similar: Sequence[Similar] = ()
    """The most similar labeled images, the nearest first."""


class Rejection(NamedTuple):
    """An input that went no further: rejected, or with the reason `EXPIRED`, `TOO_LATE` or `REPEATED`."""

    id: str | None
    kind: Literal["image", "label"]
    stage: str
    reason: str
    detail: str
    time: int | None = None
    origin: str = ""
    late_label: Label | None = None
    """In a live run, the label that expired. The learner still takes it if its image is in the archive."""


class Watermark(NamedTuple):
    """A replay's promise that nothing earlier than `time` follows on this partition.

    An end watermark promises that nothing at all follows. Its time is where the images ended.
    """

    time: int
    end: bool = False

    @property
    def reach(self) -> int:
        """Every event before this time has been sent."""
        return FOREVER if self.end else self.time


def digest(data: bytes) -> int:
    """A hash that tells a repeated image from other bytes under the same id. It fits SQLite's signed integers."""
    return xxh3_64_intdigest(data) >> 1
