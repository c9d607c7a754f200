"""What callers of the HTTP intake send and get. These models check requests and fill the OpenAPI description."""

import codecs
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from lookback.core.asking.desk import MOST_AT_ONCE
from lookback.core.asking.listing import Reason
from lookback.core.errors import BadRecordError
from lookback.core.events import MAX_ID_BYTES, MAX_LABEL_LENGTH
from lookback.core.json_depth import load_json
from lookback.core.kafka.wire import TIME_FORM, class_name, event_time
from lookback.core.times import format_time

_MAX_WAIT_S = 60
MAX_LABELS = 10_000
_MAX_PAGE = 1000


def _id(given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int) or not 0 < len(str(given).encode()) <= MAX_ID_BYTES:
        raise ValueError(f"must be text of 1 to {MAX_ID_BYTES:,} bytes")
    return str(given)


def _time(given: str) -> str:
    try:
        return format_time(event_time(given))
    except (ValueError, OverflowError):
        raise ValueError(f"must be {TIME_FORM} (in a URL, write + as %2B)") from None


def _class(given: object) -> str | None:
    try:
        return class_name(given)
    except BadRecordError:
        raise ValueError(f"must be a whole number, text of 1 to {MAX_LABEL_LENGTH} characters, or null") from None


Id = Annotated[str, BeforeValidator(_id), WithJsonSchema({"type": "string", "minLength": 1, "maxLength": MAX_ID_BYTES})]
Time = Annotated[str, AfterValidator(_time), WithJsonSchema({"type": "string", "format": "date-time"})]
Class = Annotated[str | None, BeforeValidator(_class), WithJsonSchema({"type": ["string", "integer", "null"]})]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class WaitQuery(Message):
    wait: float = Field(default=0, ge=0, le=_MAX_WAIT_S)
    """Seconds to wait for the prediction."""


class ImageQuery(WaitQuery):
    id: Id | None = None
    """What labels will call the image. Default: a new random id."""
    time: Time | None = None
    """When it was taken. Default: now."""
    source: Id | None = None
    """Which camera took it."""


class PageQuery(Message):
    cursor: str | None = None
    """The last answer's `cursor`, or `latest` to start from now. Default: start from the oldest prediction."""
    limit: int = Field(default=100, ge=1, le=_MAX_PAGE)
    """The most predictions to give."""
    source: Id | None = None
    """Give only this camera's."""
    wait: float = Field(default=0, ge=0, le=_MAX_WAIT_S)
    """Seconds to wait for a prediction, if there is none to give."""


class QueueQuery(Message):
    n: int = Field(default=20, ge=1, le=MOST_AT_ONCE)
    """The most images to give."""
    person: Id | None = None
    """Who is to label them."""
    reason: Reason | None = None
    """Give only those with this reason."""
    peek: bool = False
    """Only look, and leave the images in the queue."""


class NewLabel(Message):
    id: Id
    """The image's id."""
    label: Class
    """The class. Null withdraws the image's label."""
    time: Time | None = None
    """When it was given. Of an image's labels the latest stands. Default: now."""


class Chance(Message):
    label: str
    probability: float


class Similar(Message):
    id: str
    label: str
    similarity: float
    """From -1 to 1: the cosine between the two images, as the model sees them."""


class Prediction(Message):
    """A prediction that an earlier Lookback made lacks the fields that have a default."""

    id: str
    label: str | None
    """Null before any class is known, and for an unknown image."""
    confidence: float | None
    top: list[Chance]
    """The answer, then the likeliest other classes. An unknown image has them too."""
    model_version: int
    time: Time
    source: str | None = None
    """Which camera took the image."""
    novelty: float | None = None
    """From 0 to 1: the share of familiar images that are nearer than this one to what has been labeled. Null while
    too little is labeled."""
    unknown: bool = False
    """Whether the image is too novel for an answer, by the setting `decision.unknown_above`."""
    similar: list[Similar] = []
    """The most similar labeled images, the nearest first."""


class ImageState(Message):
    id: str
    prediction: Prediction | None
    """Null if it was not waited for, or did not come in time."""


class PredictionPage(Message):
    predictions: list[Prediction]
    cursor: str
    """Where the next page begins. An empty page has one too."""
    more: bool
    """Whether the next page can be asked for at once. If not, the caller has caught up."""
    missed: bool
    """Whether predictions between the two cursors are no longer kept here. The run folder has them."""


class QueuedImage(Message):
    id: str
    reason: Reason
    predicted: str | None
    """What the model would answer now. Null before any class is known, and for an audit."""
    confidence: float | None
    label: str | None
    """The label that stands, if the image is a suspect."""
    source: str | None
    time: Time | None
    similar: list[Similar]
    """The most similar labeled images, the nearest first. Empty for an audit."""


class HandedOut(Message):
    images: list[QueuedImage]
    """In the order in which to label them. There may be fewer than were asked for, or none."""
    classes: list[str]
    """The classes that the model can answer."""


class LabelsTaken(Message):
    accepted: int
    unmatched: list[str]
    """Ids that this server does not know, yet or any more. Their labels are passed on. Each counts if an image with
    exactly that id comes, or is in the run's archive."""
    ambiguous: list[str] = []
    """Ids that two images have had. The learner rejects their labels. Left out if there are none."""


class StudioTaken(Message):
    annotations: int
    deleted: int
    unmatched: list[str]
    """Names that fit no image that this server knows. Their labels wait for one. A name that is the exact id of an
    image in the run's archive counts too."""
    unknown: list[str]
    """Deleted annotations that this server never heard of."""


class WebhookTaken(StudioTaken):
    rejected: list[str]
    """Why each unusable annotation gives no label. The run's table `rejected` lists them too."""


class Health(Message):
    ready: bool


class Refusal(Message):
    reason: str
    """A fixed word, for programs."""
    error: str
    """The cause and the remedy, for people."""


M = TypeVar("M", bound=Message)


def checked(model: type[M], given: object, what: str) -> M:
    """Raises `BadRecordError`, naming the first field at fault."""
    if not isinstance(given, Mapping):
        raise BadRecordError("malformed", f'{what} must be a JSON object, as in {{"id": "1.jpg", "label": "cat"}}.')
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
    field = str(first["loc"][0]) if first["loc"] else ""
    problem = {
        "missing": "is missing",
        "extra_forbidden": f"is not one of {', '.join(model.model_fields)}",
    }.get(first["type"], first["msg"].removeprefix("Value error, ").removeprefix("Input "))
    raise BadRecordError(
        {"id": "bad_id", "time": "bad_time"}.get(field, "malformed"), f"{what}: {field!r:.60} {problem}."
    )


def parse_json(data: bytes) -> Any:
    try:
        return load_json(data.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise BadRecordError("malformed", f"The body must be JSON in UTF-8: {error}.") from None
