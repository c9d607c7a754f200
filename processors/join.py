"""The join's rule, with no I/O: what an image, a label or the passing of time does to one id.

The outcome does not depend on the order in which the two inputs are read, or on reading a record twice.
The learner reads the images too, and it is the learner that reports a repeated or conflicting image.

`Join` holds what all runs share. `ReplayJoin` and `LiveJoin` hold all that differs.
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
from lookback.core.image_bytes import ABSENT, ImageBytes
from lookback.core.labels import LabelKey, standing_label
from lookback.core.times import FOREVER, SECOND

Output = Labeled | Rejection

_TOMBSTONE_WAITS, _SHORTEST_TOMBSTONE = 4, 3600 * SECOND
_LATE_LABEL = (
    "No image with this id was waiting. The label still counts if the run's archive has its image, as for a "
    "correction. Otherwise the table `expired` lists it."
)


class Seen(NamedTuple):
    """An image or a label that the join has read."""

    since: int
    """When the record's wait began."""
    time: int
    origin: str


@dataclass(slots=True)
class JoinState:
    """All that the join knows of one id."""

    image: Seen | None = None
    data: ImageBytes | None = None
    """The image's bytes, kept until they have been sent with a label."""
    waiting: dict[LabelKey, Seen] = field(default_factory=dict)
    sent: dict[LabelKey, str] = field(default_factory=dict)
    """The labels that have been passed on, with their origins."""
    tombstone: Seen | None = None
    """In a live run, the record that this id's image has expired.

    A label that finds a tombstone is soon reported as too late. Without one, it would wait in full for its image.
    """


class Horizon(NamedTuple):
    """Images, labels and tombstones whose wait began before these times are dropped."""

    images: int
    labels: int
    tombstones: int = -FOREVER


class Join:
    """Each method changes an id's state, and returns what must be sent before that change is stored.

    `since` is the time at which a record's wait begins.
    """

    def __init__(self, wait: int, max_gap: int) -> None:
        """An image and a label join only if their event times are at most `max_gap` apart."""
        self._wait, self._max_gap = wait, max_gap

    def on_image(self, state: JoinState, image: Image, since: int) -> list[Output]:
        if state.image is None:
            state.image, state.data, state.tombstone = Seen(since, image.time, image.origin), image.data, None
        return self._send_ready(image.id, state)

    def on_label(self, state: JoinState, label: Label, since: int) -> list[Output]:
        key = (label.time, label.label)
        if key not in state.waiting and key not in state.sent:
            state.waiting[key] = Seen(since, label.time, label.origin)
        return self._send_ready(label.id, state)

    def expire(self, id_: str, state: JoinState, horizon: Horizon) -> list[Output]:
        outputs = self._send_ready(id_, state)
        for key, seen in list(state.waiting.items()):
            if seen.since < horizon.labels:
                del state.waiting[key]
                reason, cause = (TOO_LATE, TOO_LATE) if state.tombstone else (EXPIRED, NO_IMAGE)
                outputs.append(self._expired_label(_rejection(id_, "label", reason, cause, seen), key))
        if state.image and state.image.since < horizon.images:
            standing = standing_label(state.sent)
            if standing is None or standing[1] is None:
                outputs.append(_rejection(id_, "image", EXPIRED, NO_LABEL, state.image))
            state.image, state.data, state.sent = None, None, {}
        return outputs

    def _expired_label(self, rejection: Rejection, key: LabelKey) -> Rejection:
        return rejection

    def _send_ready(self, id_: str, state: JoinState) -> list[Output]:
        """Send every label that can be sent. This runs on repeats too, as restored state may hold an unsent pair."""
        outputs: list[Output] = []
        if state.image is None or not (state.waiting or state.sent):
            return outputs
        for key, seen in _in_order(state.waiting):
            del state.waiting[key]
            time, label = key
            if key in state.sent:
                continue
            if abs(time - state.image.time) > self._max_gap:
                outputs.append(_rejection(id_, "label", EXPIRED, TOO_LATE, seen))
                continue
            data = state.data if label is not None and not _has_class(state) else None
            outputs.append(Labeled(id_, state.image.time, time, label, data or ABSENT))
            state.sent[key] = seen.origin
        if state.sent and _has_class(state):
            state.data = None
        return outputs


class ReplayJoin(Join):
    """A replay measures the wait between event times, so `since` is the record's event time.

    A label that is further from its image than the wait expires, even if the image has not been dropped yet.
    Otherwise the outcome would depend on the order of reading.
    """

    def __init__(self, wait: int) -> None:
        super().__init__(wait, max_gap=wait)

    def pair(self, image: Image, label: Label) -> Labeled | None:
        """What `on_image` and `on_label` would send for an id that has nothing else, or None if they do not join."""
        if abs(label.time - image.time) > self._max_gap:
            return None
        return Labeled(image.id, image.time, label.time, label.label, ABSENT if label.label is None else image.data)

    def progress(self, images: Watermark, labels: Watermark) -> tuple[Watermark, Horizon]:
        """The watermark to pass on and the horizon, once the two inputs have reached these watermarks."""
        before = min(images.time, labels.reach) - self._wait
        if images.end and labels.end:
            # No image can come now. Images that never got a label stay "waiting": their time is not up.
            return images, Horizon(before, FOREVER)
        return Watermark(min(images.reach, labels.reach)), Horizon(before, before)


class LiveJoin(Join):
    """A live run measures the wait on a steady clock, so `since` is that clock's reading when the record is read.

    No date on a record can make it expire. A label that was sent twice is reported, and an expired image leaves a
    tombstone.
    """

    def __init__(self, wait: int) -> None:
        super().__init__(wait, max_gap=FOREVER)

    def horizon(self, read_until: int) -> Horizon:
        """The horizon once both inputs have been read up to a time."""
        before = read_until - self._wait
        return Horizon(before, before, before - max(_TOMBSTONE_WAITS * self._wait, _SHORTEST_TOMBSTONE))

    def on_image(self, state: JoinState, image: Image, since: int) -> list[Output]:
        """An unlabeled image that is sent again late in its wait begins a new wait.

        A source sends an image again ahead of a late label. The first copy must not expire between the two.
        """
        first = state.image
        is_copy = first is not None and first.origin != image.origin and state.data == image.data
        if first and is_copy and since - first.since > self._wait // 2:
            state.image = first._replace(since=since)
        return super().on_image(state, image, since)

    def on_label(self, state: JoinState, label: Label, since: int) -> list[Output]:
        key = (label.time, label.label)
        first_origin = state.waiting[key].origin if key in state.waiting else state.sent.get(key)
        if state.tombstone:
            # The label is too late, unless a new image with this id lies unread on the other topic.
            # Backdating `since` by the whole wait makes the label expire once both topics have been read up to now.
            since -= self._wait + 1
        outputs = super().on_label(state, label, since)
        if first_origin not in (None, label.origin):  # With the same origin, Kafka has only delivered it again.
            detail = "The same label, with the same time, was sent before."
            outputs.append(Rejection(label.id, "label", "join", REPEATED, detail, label.time, label.origin))
        return outputs

    def expire(self, id_: str, state: JoinState, horizon: Horizon) -> list[Output]:
        image = state.image
        outputs = super().expire(id_, state, horizon)
        if image and not state.image:
            state.tombstone = image._replace(since=horizon.images, origin="")
        if state.tombstone and state.tombstone.since < horizon.tombstones:
            state.tombstone = None
        return outputs

    def _expired_label(self, rejection: Rejection, key: LabelKey) -> Rejection:
        """The label goes with its rejection, because the learner may still have the image."""
        assert rejection.id is not None
        label = Label(rejection.id, *key, origin=rejection.origin)
        return rejection._replace(detail=_LATE_LABEL, late_label=label)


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
