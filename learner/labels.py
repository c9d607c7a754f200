"""What a label does to its image. This is a pure rule: the learner applies it, and tells those who listen."""

from enum import Enum, auto
from typing import NamedTuple

from lookback.core.errors import BadRecordError
from lookback.core.events import Labeled
from lookback.core.image_bytes import ImageBytes
from lookback.core.labels import is_superseded
from lookback.core.times import format_time
from lookback.learner.storage.ledger import FORGOTTEN, Entry, Guess


class Effect(Enum):
    FIRST = auto()
    """The image gets its first label."""
    CORRECTED = auto()
    """Another class replaces the standing label, or follows a withdrawal."""
    WITHDRAWN = auto()
    REPEATED = auto()
    """The standing label comes again, with a later time."""
    REDELIVERED = auto()
    """This very label has been dealt with before, as after a crash. It is not even counted."""


class Rejected(NamedTuple):
    reason: str
    detail: str

    def error(self) -> BadRecordError:
        return BadRecordError(self.reason, self.detail)


_UNKNOWN = Rejected("unknown_image", "The learner has no record of this label's image.")
_IMAGE_REJECTED = Rejected("image_rejected", "This label's image was rejected.")
_FORGOTTEN = Rejected("forgotten", "This label's image was erased with `lookback forget`.")
_AMBIGUOUS = Rejected(
    "ambiguous",
    "Two images have had this id, and the label may be meant for the second, which was rejected. Send that image and "
    "its label under a new id. To label the first, send the first image again with no time of its own, and then "
    "its label.",
)
_TIED = Rejected(
    "superseded", "Two labels have the same time, so the smaller text stands. Give a correction a later time."
)


def effect_of(entry: Entry | None, time: int, label: str | None) -> Effect | Rejected:
    """What a label does, given the ledger's entry for its image.

    >>> entry = Entry(digest=1, scores=b"", label="cat", label_time=5)
    >>> [effect_of(entry, 6, label).name for label in ("cat", "dog", None)], effect_of(entry, 4, "dog").reason
    (['REPEATED', 'CORRECTED', 'WITHDRAWN'], 'superseded')
    """
    if entry is None:
        return _UNKNOWN
    if entry.has_seen(time, label):
        return Effect.REDELIVERED
    if entry.slot == FORGOTTEN:
        return _FORGOTTEN
    if entry.scores is None:
        return _IMAGE_REJECTED
    if entry.is_ambiguous_at(time):
        return _AMBIGUOUS
    if entry.label_time is None:
        return Effect.WITHDRAWN if label is None else Effect.FIRST
    if is_superseded((time, label), (entry.label_time, entry.label)):
        if time == entry.label_time:
            return _TIED
        dates = f"This label is dated {format_time(time)}, and the one that stands {format_time(entry.label_time)}."
        return Rejected("superseded", f"{dates} If this is the correction, send it again with a later time.")
    if label == entry.label:
        return Effect.REPEATED
    return Effect.WITHDRAWN if label is None else Effect.CORRECTED


class LabelChange(NamedTuple):
    """A label that now stands, scored against the prediction that was made when its image came."""

    effect: Effect
    """`FIRST`, `CORRECTED` or `WITHDRAWN`."""
    pair: Labeled
    revision: int
    """How many labels the image had before."""
    replaces: str | None
    predicted: str | None
    guess: Guess | None
    class_index: int | None
    """None for a withdrawal. During a pause, a new class has the index `NO_PLACE`."""
    loss: float
    margin: float
    """Both are NaN for a withdrawal."""
    file: ImageBytes
    digest: int | None
    """The digest of the bytes that were predicted."""
    image_time: int
    """The image's time on the scale of the ticks."""
    slot: int | None
    """The image's place in the archive, if it is there."""
    is_new_class: bool
    source: str | None = None
    replaced_index: int | None = None
    """The index that the replaced class had."""
    excess: float | None = None
    """As in the ledger."""
