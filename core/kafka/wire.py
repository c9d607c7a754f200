"""How each event looks on a topic. docs/topics.md is the contract."""

import codecs
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import orjson

from lookback.core.errors import BadRecordError
from lookback.core.events import (
    EXPIRED,
    MAX_ID_BYTES,
    MAX_IMAGE_BYTES,
    MAX_LABEL_LENGTH,
    TOO_LATE,
    Image,
    Label,
    Labeled,
    Prediction,
    Rejection,
    Watermark,
)
from lookback.core.image_bytes import ImageBytes, Reference
from lookback.core.json_depth import load_json
from lookback.core.kafka.replay_header import ReplayHeader
from lookback.core.object_names import MAX_URI_BYTES
from lookback.core.times import format_time, parse_time

FORMAT = b"1"
_START_OF_TIME = parse_time("0001-01-01T00:00:00Z")
_END_OF_TIME = parse_time("9000-01-01T00:00:00Z")  # An earlier time stays within the calendar, whatever delay is added.

_MAX_TIME_LENGTH = 100
_MAX_JSON_BYTES = 4 << 20  # A compressed record may unpack to far more than its topic's limit.
_EXACT_FLOATS = 2**53

UNREADABLE_HEADER = "\ufffd"
"""What the readers of topics put in place of a header's name that is not UTF-8."""
UNPACKING_FAILED = "\ufffd unpacking failed"
"""The only header of the placeholder that a reader gives for a record that it could not decompress."""
NOT_PASSED_ON = "\ufffd not passed on"
"""Likewise, for a record that an encoder worker could not fit on the topic `encoded`."""

TIME_FORM = "RFC 3339 text with a time zone, before the year 9000, as in 2025-01-31T09:30:00Z"

Headers = list[tuple[str, str | bytes | None]]


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: Headers


class Incoming(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]
    timestamp_ms: int
    rerouted_from: str = ""

    @property
    def origin(self) -> str:
        """Where the record was first written."""
        return self.rerouted_from or f"{self.topic}:{self.partition}:{self.offset}"


_VERSION = ("format", FORMAT)


def write_image(image: Image) -> Outgoing:
    source: Headers = [("source", image.source)] if image.source else []
    return _with_image(image.id, image.data, [_VERSION, ("time", format_time(image.time)), *source])


def read_image(record: Incoming) -> Image:
    _require_known_format(record)
    id_, data = _id(record.key), _image_data(record)
    if len(data) > MAX_IMAGE_BYTES:
        raise BadRecordError("too_large", f"The file has {len(data):,} bytes; the limit is {MAX_IMAGE_BYTES:,}.")
    source = record.headers.get("source")
    time = _time(record.headers.get("time"), record)
    return Image(id_, time, data, source[:MAX_ID_BYTES].decode(errors="replace") if source else None, record.origin)


def _with_image(id_: str, data: ImageBytes, headers: Headers) -> Outgoing:
    if not isinstance(data, Reference):
        return Outgoing(id_.encode(), bytes(data), headers)
    named = {"uri": data.uri, "size": data.size, "sha256": data.sha256}
    return Outgoing(id_.encode(), b"", [*headers, *((key, str(v)) for key, v in named.items() if v is not None)])


def _image_data(record: Incoming) -> bytes | Reference:
    """A record that has a value carries its image, whatever its headers say."""
    if record.value or not (uri := record.headers.get("uri")):
        return record.value or b""
    size, sha256 = record.headers.get("size"), record.headers.get("sha256")
    if size and not re.fullmatch(rb"[0-9]{1,18}", size):
        raise BadRecordError("malformed", "The header 'size' must be the object's number of bytes, in digits.")
    if sha256 and not re.fullmatch(rb"[0-9a-fA-F]{64}", sha256):
        raise BadRecordError("malformed", "The header 'sha256' must be the object's SHA-256, as 64 hex digits.")
    if len(uri) > MAX_URI_BYTES:
        raise BadRecordError("malformed", f"The header 'uri' has {len(uri):,} bytes; the limit is {MAX_URI_BYTES:,}.")
    try:
        return Reference(uri.decode(), int(size) if size else None, sha256.decode().lower() if sha256 else None)
    except UnicodeDecodeError:
        raise BadRecordError("malformed", "The header 'uri' is not UTF-8 text.") from None


def write_label(label: Label) -> Outgoing:
    task = {} if label.task is None else {"task": label.task}
    value = orjson.dumps({"label": label.label, "time": format_time(label.time), **task})
    return Outgoing(label.id.encode(), value, [_VERSION])


def read_label(record: Incoming) -> Label:
    _require_known_format(record)
    fields = _json(record)
    if "label" not in fields:
        raise BadRecordError("malformed", 'The value has no "label". Send {"label": "cat"}, or null to withdraw.')
    named = fields.get("id")
    if isinstance(named, bool) or not isinstance(named, str | int | None):
        raise BadRecordError("bad_id", 'The "id" must be text or a whole number.')
    id_ = _id(record.key or (None if named is None else str(named).encode()))
    task = fields["task"] if type(fields.get("task")) is int and abs(fields["task"]) < 2**63 else None
    return Label(id_, _time(fields.get("time"), record), class_name(fields["label"]), task, record.origin)


def class_name(value: object) -> str | None:
    """One spelling for a class, however it was written.

    >>> [class_name(value) for value in (3, "3", 3.0, " cat ", "007", True, None)]
    ['3', '3', '3', 'cat', '007', 'true', None]
    """
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and abs(value) > _EXACT_FLOATS:
        raise BadRecordError("malformed", f"The label {value!r} is too large to be exact as a number. Put it in quotes")
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        value = str(int(value))
    if isinstance(value, str) and not value.isascii() and re.search(r"[\ud800-\udfff]", value):
        raise BadRecordError("malformed", f"The label {value!r:.60} has half a character, from a wrong encoding")
    if isinstance(value, str) and 0 < len(value.strip()) <= MAX_LABEL_LENGTH:
        name = unicodedata.normalize("NFC", value.strip())
        if len(name) <= MAX_LABEL_LENGTH:  # Normalizing turns some characters into two.
            return name
    raise BadRecordError(
        "malformed",
        f"A label is a whole number or text of 1 to {MAX_LABEL_LENGTH} characters, not {value!r:.60}",
    )


def write_labeled(pair: Labeled) -> Outgoing:
    headers: Headers = [
        _VERSION,
        ("time", format_time(pair.image_time)),
        ("label-time", format_time(pair.label_time)),
    ]
    if pair.label is not None:
        headers.append(("label", pair.label))
    return _with_image(pair.id, pair.data, headers)


def read_labeled(record: Incoming) -> Labeled:
    _require_known_format(record)
    label = record.headers.get("label")
    image_time, label_time = (_time(record.headers.get(name), record) for name in ("time", "label-time"))
    text = class_name(label.decode(errors="replace")) if label else None
    return Labeled(_id(record.key), image_time, label_time, text, _image_data(record))


def write_prediction(prediction: Prediction) -> Outgoing:
    label, confidence = prediction.top[0] if prediction.top and not prediction.unknown else (None, None)
    fields = {
        "id": prediction.id,
        "label": label,
        "confidence": confidence,
        "top": [{"label": name, "probability": probability} for name, probability in prediction.top],
        "model_version": prediction.model_version,
        "time": format_time(prediction.time),
        "source": prediction.source,
        "novelty": prediction.novelty,
        "unknown": prediction.unknown,
        "similar": [one._asdict() for one in prediction.similar],
    }
    return Outgoing(prediction.id.encode(), orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY), [_VERSION])


def write_rejection(rejection: Rejection) -> Outgoing:
    fields = rejection._asdict() | {"time": None if rejection.time is None else format_time(rejection.time)}
    del fields["late_label"]
    if late := rejection.late_label:
        fields["late_label"] = {"label": late.label, "time": format_time(late.time)}
    return Outgoing(rejection.id.encode() if rejection.id else None, orjson.dumps(fields), [_VERSION])


def read_rejection(record: Incoming) -> Rejection:
    _require_known_format(record)
    fields = _json(record)
    has_texts = all(isinstance(fields.get(name), str) for name in ("stage", "reason", "detail", "origin"))
    if not has_texts or fields.get("kind") not in ("image", "label") or not isinstance(fields.get("id"), str | None):
        raise BadRecordError("malformed", "This record on the topic of rejections is not one of Lookback's.")
    time = None if fields.get("time") is None else _time(fields["time"], record)
    rejection = Rejection(
        fields.get("id"), fields["kind"], fields["stage"], fields["reason"], fields["detail"], time, fields["origin"]
    )
    return rejection._replace(late_label=_late_label(rejection, fields.get("late_label"), record))


def _late_label(rejection: Rejection, given: object, record: Incoming) -> Label | None:
    """The label that a rejection carries. An odd one is left out, and the rejection still stands."""
    if not (rejection.id and rejection.kind == "label" and rejection.reason in (EXPIRED, TOO_LATE)):
        return None
    if not isinstance(given, dict) or "label" not in given or given.get("time") is None:
        return None
    try:
        return Label(rejection.id, _time(given["time"], record), class_name(given["label"]), None, rejection.origin)
    except BadRecordError:
        return None


def write_rerouted(event: Image | Label) -> Outgoing:
    """An input on its way to the worker that owns its id. It keeps its time and its origin."""
    kind, record = ("image", write_image(event)) if isinstance(event, Image) else ("label", write_label(event))
    record.headers.extend([("kind", kind), ("origin", event.origin)])
    return record


def read_rerouted(record: Incoming) -> Image | Label:
    origin = (record.headers.get("origin") or b"")[:MAX_ID_BYTES]
    original = record._replace(rerouted_from=origin.decode(errors="replace"))
    return read_image(original) if record.headers.get("kind") == b"image" else read_label(original)


def rejection_of(record: Incoming, kind: Literal["image", "label"], stage: str, error: BadRecordError) -> Rejection:
    """The rejection of a record that cannot be read."""
    id_ = record.key[:MAX_ID_BYTES].decode(errors="replace") if record.key else None
    return Rejection(id_, kind, stage, error.reason, str(error), None, record.origin)


def write_watermark(watermark: Watermark, run: str, header: ReplayHeader | None = None) -> Outgoing:
    """A watermark carries its run's hash. The first one in a partition has the replay's header as its value."""
    kind = "open" if header else "end" if watermark.end else "progress"
    headers: Headers = [_VERSION, ("mark", kind), ("time", format_time(watermark.time)), ("run", run)]
    # Compacted topics refuse a record without a key, and no id is empty.
    return Outgoing(b"", orjson.dumps(header._asdict()) if header else b"", headers)


def is_watermark(record: Incoming) -> bool:
    """Whether a replay wrote this record as a watermark. Another producer may use the same header names."""
    headers = record.headers
    has_ours = headers.get("mark") in (b"open", b"progress", b"end") and headers.get("format") == FORMAT
    return has_ours and not record.key and bool(headers.get("run") and headers.get("time"))


def read_watermark(record: Incoming) -> tuple[Watermark, str] | None:
    """The watermark and its run's hash, or None if the record is data."""
    if "mark" not in record.headers:
        return None
    if not is_watermark(record):
        raise BadRecordError("malformed", "The header 'mark' is kept for Lookback's own watermarks.")
    watermark = Watermark(_time(record.headers.get("time"), record), end=record.headers["mark"] == b"end")
    return watermark, (record.headers.get("run") or b"").decode(errors="replace")


def read_header(record: Incoming) -> ReplayHeader | None:
    """The replay's header, or None unless the record is the watermark that opens a partition."""
    if not is_watermark(record) or record.headers["mark"] != b"open":
        return None
    try:
        header = ReplayHeader(**_json(record))
    except (BadRecordError, TypeError):
        return None
    return header if [type(field) for field in header] == [dict, int, int] else None


def _require_known_format(record: Incoming) -> None:
    if UNPACKING_FAILED in record.headers:
        raise BadRecordError("too_large", "The record's batch is too large to decompress. Send smaller batches.")
    if NOT_PASSED_ON in record.headers:
        raise BadRecordError("too_large", "The topic `encoded` has no room for it. Raise its max.message.bytes.")
    if UNREADABLE_HEADER in record.headers:
        raise BadRecordError("malformed", "The name of a header is not UTF-8 text, which Kafka requires. Rename it.")
    if (version := record.headers.get("format", FORMAT)) != FORMAT:
        found = (version or b"").decode(errors="replace")[:20]
        raise BadRecordError("unknown_format", f"The header 'format' is {found!r}; this Lookback reads format 1.")


def _json(record: Incoming) -> dict[str, Any]:
    value = record.value or b""
    if len(value) > _MAX_JSON_BYTES:
        raise BadRecordError("too_large", f"The value has {len(value):,} bytes; the limit is {_MAX_JSON_BYTES:,}.")
    try:
        fields = load_json(value.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise BadRecordError("malformed", f"The value is not JSON in UTF-8: {error}.") from None
    if not isinstance(fields, dict):
        raise BadRecordError("malformed", 'The value must be a JSON object, as in {"label": "cat"}.')
    return fields


def _id(key: bytes | None) -> str:
    if not key:
        raise BadRecordError("bad_id", "The record has no id. Use the image's id as the key.")
    if len(key) > MAX_ID_BYTES:
        raise BadRecordError("bad_id", f"The id has {len(key):,} bytes; the limit is {MAX_ID_BYTES:,}.")
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise BadRecordError("bad_id", "The key is not UTF-8 text.") from None


def event_time(text: str) -> int:
    """Parse a time that a record states. Raises `ValueError` or `OverflowError`."""
    if len(text) > _MAX_TIME_LENGTH or (moment := parse_time(text)) >= _END_OF_TIME:
        raise OverflowError(text)
    return moment


def _time(given: object, record: Incoming) -> int:
    if given is None:
        if not _START_OF_TIME <= record.timestamp_ms * 1000 < _END_OF_TIME:
            raise BadRecordError("bad_time", f"The record's timestamp, {record.timestamp_ms}, is not in milliseconds.")
        return record.timestamp_ms * 1000
    try:
        if isinstance(given, bytes | str):
            return event_time(given.decode() if isinstance(given, bytes) else given)
    except (ValueError, OverflowError):
        pass
    shown = given[:_MAX_TIME_LENGTH].decode(errors="replace") if isinstance(given, bytes) else given
    raise BadRecordError("bad_time", f"The time {shown!r:.60} is not {TIME_FORM}.")
