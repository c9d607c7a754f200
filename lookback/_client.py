"""A client of `lookback serve`."""

import http.client
import json
import os
import time as clock
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode, urlsplit

from lookback.core.asking.listing import Reason
from lookback.core.errors import LookbackError
from lookback.core.events import Similar

_LABELS_PER_REQUEST = 5000
_LONGEST_PAUSE_S = 5
_MOST_REMEMBERED_IDS = 100_000
_JPEG_START = b"\xff\xd8"


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str | None
    """None before any class is known, and for an unknown image."""
    confidence: float | None
    top: dict[str, float]
    """The likeliest classes with their probabilities, best first."""
    model_version: int
    time: datetime
    source: str | None = None
    novelty: float | None = None
    """From 0 to 1: the share of familiar images that are nearer than this one to what has been labeled."""
    unknown: bool = False
    """Whether the image is too novel for an answer. `top` still has the likeliest classes."""
    similar: tuple[Similar, ...] = ()
    """The most similar labeled images, the nearest first. Each has `id`, `label` and `similarity`."""


@dataclass(frozen=True)
class PredictionPage:
    predictions: list[Prediction]
    cursor: str
    """Where the next page begins. Store it once this page is handled."""
    more: bool
    """Whether the next page can be asked for at once. If not, the caller has caught up."""
    missed: bool
    """Whether predictions since the given cursor are no longer kept by the server. The run folder has them."""


@dataclass(frozen=True)
class QueuedImage:
    id: str
    reason: Reason
    predicted: str | None
    """What the model would answer now. None before any class is known, and for an audit."""
    confidence: float | None
    label: str | None
    """The label that stands, if the image is a suspect."""
    source: str | None
    time: datetime | None
    similar: tuple[Similar, ...]
    """The most similar labeled images, the nearest first. Empty for an audit."""


class ServerError(LookbackError):
    """A request failed. `status` is the HTTP status, or None if no answer came; `reason` is a fixed word."""

    def __init__(self, message: str, status: int | None = None, reason: str = "unreachable") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class _LabelTimes:
    """Dates each label after the same id's previous one, whatever the host's clock does, so that corrections stand."""

    def __init__(self) -> None:
        self._latest: dict[int, datetime] = {}
        """By the id's hash, since an id may be long."""
        self._latest_forgotten = datetime.min.replace(tzinfo=UTC)

    def next_time(self, id_: object) -> datetime:
        key = hash(str(id_.item() if hasattr(id_, "item") else id_))  # The server takes 7 and "7" for one id.
        previous = self._latest.get(key, self._latest_forgotten)
        time = self._latest[key] = max(datetime.now(UTC), previous + timedelta(microseconds=1))
        if len(self._latest) > _MOST_REMEMBERED_IDS:
            self._forget_earlier_half()
        return time

    def _forget_earlier_half(self) -> None:
        """Any unknown id may be a forgotten one, so it is dated after all of those. The earliest dates cost least."""
        by_time = sorted(self._latest.items(), key=lambda item: item[1])
        half = len(by_time) // 2
        self._latest_forgotten, self._latest = by_time[half - 1][1], dict(by_time[half:])


class Client:
    """Sends images and labels, and reads predictions. It keeps one connection, so give each thread its own.

    A request that gets 503 or no answer is tried `retries` more times. Ids and times are fixed before the first
    try, so nothing counts twice.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, token: str | None = None, timeout: float = 30, retries: int = 3
    ) -> None:
        try:
            parts = urlsplit(url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            self._connection = kind(parts.netloc)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise LookbackError(f"{url!r} is not a server's address. Write it as http://127.0.0.1:8000.") from None
        self._url, self._prefix, self._timeout, self._retries = url, parts.path.rstrip("/"), timeout, retries
        if token and not (token.isascii() and token.strip().isprintable()):
            raise LookbackError("The token must be printable ASCII on one line. Copy it again.")
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._label_times = _LabelTimes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def send_image(
        self,
        image: bytes | str | os.PathLike[str],
        id: str | None = None,
        *,
        time: datetime | None = None,
        source: str | None = None,
    ) -> str:
        """Send an image file, or its bytes. Returns its id once the broker has it."""
        return str(self._post_image(image, id, time, source, 0)["id"])

    def predict(
        self,
        image: bytes | str | os.PathLike[str],
        id: str | None = None,
        *,
        time: datetime | None = None,
        source: str | None = None,
        wait: float = 10,
    ) -> Prediction:
        """Send an image, and wait up to `wait` seconds for its prediction."""
        state = self._post_image(image, id, time, source, wait)
        if prediction := _prediction(state):
            return prediction
        raise ServerError(
            f"The broker has {state['id']}, but no prediction came within {wait:g} s. Check that the learner runs, "
            "and ask for it later with prediction().",
            202,
            "pending",
        )

    def prediction(self, id: str, *, wait: float = 0) -> Prediction | None:
        """An image's prediction, or None if there is none after `wait` seconds."""
        try:
            return _prediction(self._request(f"/predictions/{quote(id, safe='')}?wait={wait}", None, "", wait))
        except ServerError as error:
            if error.reason == "unknown_image":
                return None
            raise

    def predictions(
        self, cursor: str | None = None, *, limit: int = 100, source: str | None = None, wait: float = 0
    ) -> PredictionPage:
        """The predictions after an earlier page's cursor. If there are none, wait up to `wait` seconds for some.

        With no cursor the page starts at the oldest prediction, and with "latest" at the next one to come.
        """
        query = {"cursor": cursor, "limit": limit, "source": source, "wait": wait}
        given = {name: value for name, value in query.items() if value is not None}
        page = self._request(f"/predictions?{urlencode(given)}", None, "", wait)
        found = [_from_fields(fields["id"], fields) for fields in page["predictions"]]
        return PredictionPage(found, page["cursor"], page["more"], page["missed"])

    def queue(
        self, n: int = 20, *, person: str | None = None, reason: Reason | None = None, peek: bool = False
    ) -> list[QueuedImage]:
        """Take up to `n` images to label next. Nobody else gets them until `ask.lapse` has passed, unless you peek."""
        query = {"n": n, "person": person, "reason": reason, "peek": peek}
        given = {name: value for name, value in query.items() if value is not None}
        return list(map(_queued_image, self._request(f"/queue?{urlencode(given)}", b"", "", 0)["images"]))

    def picture(self, id: str) -> bytes:
        """A JPEG of an image that `queue` gave."""
        return bytes(self._request(f"/pictures/{quote(id, safe='')}", None, "", 0))

    def send_label(self, id: str, label: str | int | None, *, time: datetime | None = None) -> bool:
        """Label an image, or with None withdraw its label. False if no image has this id yet: the label waits."""
        return not self.send_labels({id: label}, time=time)

    def send_labels(self, labels: Mapping[str, str | int | None], *, time: datetime | None = None) -> list[str]:
        """Send any number of labels, by their images' exact ids. Returns the ids that no image has yet."""
        if not hasattr(labels, "items"):
            raise LookbackError(
                f"Labels are a dict from id to class, not {type(labels).__name__}. Convert pairs with dict()."
            )
        given, unmatched = None if time is None else _in_utc(time), []
        listed = [
            {"id": id_, "label": label, "time": given or self._label_times.next_time(id_).isoformat()}
            for id_, label in labels.items()
        ]
        for start in range(0, len(listed), _LABELS_PER_REQUEST):
            body = json.dumps(listed[start : start + _LABELS_PER_REQUEST], ensure_ascii=False, default=_plain)
            answer = self._request("/labels", body.encode(), "application/json", 0)
            unmatched += answer["unmatched"]
            if ambiguous := answer.get("ambiguous"):
                text = f"Two images have had each of these ids, so their labels are rejected: {ambiguous!r:.200}"
                warnings.warn(text, stacklevel=2)
        return unmatched

    def _post_image(
        self,
        image: bytes | str | os.PathLike[str],
        id_: str | None,
        time: datetime | None,
        source: str | None,
        wait_s: float,
    ) -> Any:
        try:
            data = Path(image).read_bytes() if isinstance(image, str | os.PathLike) else image
        except OSError as error:
            raise LookbackError(f"Cannot read {image!s}: {error.strerror}. Check the path.") from None
        if not isinstance(data, bytes | bytearray | memoryview):
            raise LookbackError(
                f"An image is a file's path or bytes, not {type(data).__name__}. Save it as a file first."
            )
        random_id, when = uuid.uuid4().hex, _in_utc(datetime.now(UTC) if time is None else time)
        query = {"id": random_id if id_ is None else id_, "time": when, "wait": wait_s}
        query |= {"source": source} if source else {}
        try:
            return self._request(f"/images?{urlencode(query)}", data, "application/octet-stream", wait_s)
        except ServerError as error:
            if error.status not in (409, 413, 422):
                raise
            message = str(error).replace(random_id, "The image")
            file = f"{os.fspath(image)}: " if isinstance(image, str | os.PathLike) else ""
            raise ServerError(file + message, error.status, error.reason) from None

    def _request(self, path: str, body: bytes | None, kind: str, wait_s: float) -> Any:
        for attempt in range(self._retries):
            try:
                return self._try(path, body, kind, wait_s)
            except ServerError as error:
                if error.status not in (None, 502, 503, 504):
                    raise
            clock.sleep(min(0.25 * 2**attempt, _LONGEST_PAUSE_S))
        return self._try(path, body, kind, wait_s)

    def _try(self, path: str, body: bytes | None, kind: str, wait_s: float) -> Any:
        connection, headers = self._connection, self._headers | ({"Content-Type": kind} if kind else {})
        try:
            connection.timeout = self._timeout + max(wait_s, 0)
            if connection.sock:
                connection.sock.settimeout(connection.timeout)
            connection.request("GET" if body is None else "POST", self._prefix + path, body, headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise ServerError(f"No answer from {self._url}: {error}. Check that `lookback serve` runs there.") from None
        if response.status == 200 and path.startswith("/pictures/") and text.startswith(_JPEG_START):
            return text
        try:
            answer = json.loads(text)
            if response.status < 300:
                return answer
            message, reason = answer["error"], answer["reason"]
        except (ValueError, KeyError, TypeError):
            message, reason = f"{self._url} answered {response.status}, and not as Lookback does.", "unexpected"
        raise ServerError(message, response.status, reason)


def _in_utc(time: datetime) -> str:
    """A time with no zone is taken as local."""
    if not isinstance(time, datetime):
        raise LookbackError(f"A time is a datetime, not {time!r:.60}. Convert it, as with datetime.fromisoformat.")
    return time.astimezone(UTC).isoformat()


def _prediction(state: Any) -> Prediction | None:
    return _from_fields(state["id"], state["prediction"]) if state["prediction"] else None


def _from_fields(id_: str, found: Any) -> Prediction:
    top = {one["label"]: one["probability"] for one in found["top"]}
    time = datetime.fromisoformat(found["time"])
    newer = found.get("source"), found.get("novelty"), found.get("unknown", False), _similar(found)
    return Prediction(id_, found["label"], found["confidence"], top, found["model_version"], time, *newer)


def _queued_image(found: Any) -> QueuedImage:
    plain = {name: found[name] for name in ("id", "reason", "predicted", "confidence", "label", "source")}
    time = datetime.fromisoformat(found["time"]) if found["time"] else None
    return QueuedImage(**plain, time=time, similar=_similar(found))


def _similar(found: Any) -> tuple[Similar, ...]:
    return tuple(Similar(one["id"], one["label"], one["similarity"]) for one in found.get("similar", ()))


def _plain(value: Any) -> Any:
    """Convert a NumPy or torch scalar for JSON. Many callers hold their classes as such scalars."""
    if hasattr(value, "item"):
        return value.item()
    raise LookbackError(f"An id or a label is text or a whole number, not {value!r:.60}. Convert it with str().")
