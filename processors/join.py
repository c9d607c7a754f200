"""The join's rule, with no I/O: what an image, a label or the passing of time does to one id.

Its outcome does not depend on the order in which the two inputs are read, or on reading a record twice.
The learner reads the images too, and is the one to report a repeated or conflicting image.

A replay measures the wait between event times. A live run measures it on a steady clock, from when the join reads a
record, so no date on a record can make it expire.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lookback.core.events import (
    EXPIRED,
    EXPIRY_REASONS,
    NO_IMAGE,
    NO_LABEL,
    REPEATED,
    TOO_LATE,
    Image,
    Label,
    Labeled,
    Rejection,
    Watermark,
)
from lookback.core.labels import LabelKey, standing_label
from lookback.core.times import FOREVER, SECOND

Output = Labeled | Rejection

_TOMBSTONE_WAITS, _SHORTEST_TOMBSTONE = 4, 3600 * SECOND


class Seen(NamedTuple):
    since: int
    """When its wait began."""
    time: int
    origin: str


@dataclass(slots=True)
class JoinState:
    """All that the join knows of one id."""

    image: Seen | None = None
    data: bytes | None = None
    """The image's bytes, kept until they have been sent with a label."""
    waiting: dict[LabelKey, Seen] = field(default_factory=dict)
    sent: dict[LabelKey, str] = field(default_factory=dict)
    """The labels that have been passed on, with their origins."""
    tombstone: Seen | None = None
    """Live: stands in for an image whose wait is over, so that a label is known at once to be too late."""


class Horizon(NamedTuple):
    """Images, labels and tombstones whose wait began before these times are dropped."""

    images: int
    labels: int
    tombstones: int = -FOREVER


class Join:
    """Each method changes the case, and returns what must be sent before that change is stored."""

    def __init__(self, wait: int, live: bool = False) -> None:
        """In a live run, each method that takes `now` must be given the steady clock's reading."""
        self._wait, self._live = wait, live

    def on_image(self, state: JoinState, image: Image, now: int | None = None) -> list[Output]:
        if state.image is None:
            state.image, state.data = Seen(_since(image.time, now), image.time, image.origin), image.data
            state.tombstone = None
        return self._send_ready(image.id, state)

    def on_label(self, state: JoinState, label: Label, now: int | None = None) -> list[Output]:
        key = (label.time, label.label)
        first_origin = state.waiting[key].origin if key in state.waiting else state.sent.get(key)
        if first_origin is None:
            state.waiting[key] = Seen(_since(label.time, now), label.time, label.origin)
        outputs = self._send_ready(label.id, state)
        # The same record again is a redelivery, and so is any repeat in a replay.
        if first_origin not in (None, label.origin) and self._live:
            detail = "The same label, with the same time, was sent before."
            outputs.append(Rejection(label.id, "label", "join", REPEATED, detail, label.time, label.origin))
        return outputs

    def expire(self, id_: str, state: JoinState, horizon: Horizon) -> list[Output]:
        outputs = self._send_ready(id_, state)
        for key, seen in list(state.waiting.items()):
            if seen.since < horizon.labels:
                del state.waiting[key]
                outputs.append(_rejection(id_, "label", EXPIRED, NO_IMAGE, seen))
        if state.image and state.image.since < horizon.images:
            standing = standing_label(state.sent)
            if standing is None or standing[1] is None:
                outputs.append(_rejection(id_, "image", EXPIRED, NO_LABEL, state.image))
            state.tombstone = state.image._replace(since=horizon.images, origin="") if self._live else None
            state.image, state.data, state.sent = None, None, {}
        if state.tombstone and state.tombstone.since < horizon.tombstones:
            state.tombstone = None
        return outputs

    def horizon(self, read_until: int) -> Horizon:
        """The horizon once both inputs have been read up to a time."""
        before = read_until - self._wait
        if self._live:
            return Horizon(before, before, before - max(_TOMBSTONE_WAITS * self._wait, _SHORTEST_TOMBSTONE))
        return Horizon(before, before)

    def replay_progress(self, images: Watermark, labels: Watermark) -> tuple[Watermark, Horizon]:
        """From the two inputs' marks: the mark to pass on, and the horizon."""
        horizon = self.horizon(min(images.time, labels.reach))
        if images.end and labels.end:
            # No image can come now. Images that never got a label stay "waiting": their time is not up.
            return images, Horizon(horizon.images, FOREVER)
        return Watermark(min(images.reach, labels.reach)), horizon

    def _send_ready(self, id_: str, state: JoinState) -> list[Output]:
        """Send every label that can be sent. Done on repeats too: restored state may hold an unsent pair."""
        outputs: list[Output] = []
        if state.image is None and state.tombstone:
            outputs += [_rejection(id_, "label", TOO_LATE, TOO_LATE, seen) for _, seen in _in_order(state.waiting)]
            state.waiting.clear()
        if state.image is None or not (state.waiting or state.sent):
            return outputs
        for key, seen in _in_order(state.waiting):
            del state.waiting[key]
            time, label = key
            if key in state.sent:
                continue
            if not self._live and abs(time - state.image.time) > self._wait:
                # Had the image been dropped already, this label would expire. A replay's outcome must be the same.
                outputs.append(_rejection(id_, "label", EXPIRED, TOO_LATE, seen))
                continue
            data = state.data if label is not None and not _has_class(state) else None
            outputs.append(Labeled(id_, state.image.time, time, label, data or b""))
            state.sent[key] = seen.origin
        if state.sent and _has_class(state):
            state.data = None
        return outputs


def _since(time: int, now: int | None) -> int:
    return time if now is None else now


def _in_order(labels: dict[LabelKey, Seen]) -> Sequence[tuple[LabelKey, Seen]]:
    items = list(labels.items())
    return sorted(items, key=lambda item: (item[0][0], item[0][1] or "")) if len(items) > 1 else items


def _has_class(state: JoinState) -> bool:
    for _, label in state.sent:  # noqa: SIM110  # A generator costs three times as much, twice for each label.
        if label is not None:
            return True
    return False


def _rejection(id_: str, kind: Literal["image", "label"], reason: str, cause: str, seen: Seen) -> Rejection:
    return Rejection(id_, kind, "join", reason, EXPIRY_REASONS[cause], seen.time, seen.origin)
