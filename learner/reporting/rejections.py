"""Keeps the tables `rejected` and `expired`: the inputs that the learner or another stage could not use."""

import logging
from typing import Literal

from lookback.core.errors import BadRecordError
from lookback.core.events import (
    EXPIRED,
    EXPIRY_REASONS,
    NO_IMAGE,
    NO_LABEL,
    REPEATED,
    TOO_LATE,
    Image,
    Labeled,
    Rejection,
)
from lookback.core.formats.tables import ExpiredRow, RejectedRow
from lookback.core.times import SECOND
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.rows import Rows

logger = logging.getLogger(__name__)

STAGE = "learner"
_RETRY_SPAN = 5 * SECOND


class Rejections:
    def __init__(self, rows: Rows, metrics: Metrics, ledger: Ledger) -> None:
        self._rows, self._metrics, self._ledger = rows, metrics, ledger
        self._own: list[Rejection] = []
        self._reasons_logged: set[str] = set()

    def take(self, rejections: list[Rejection], now: int) -> None:
        """Record the rejections of other stages, each once."""
        if not rejections:
            return
        entries = self._ledger.find(one.id for one in rejections if one.id and one.reason in (EXPIRED, TOO_LATE))
        for rejection in rejections:
            if not self._ledger.is_new(rejection, now):
                continue
            if rejection.reason == REPEATED:
                self._metrics.counts["repeated"] += 1
            elif rejection.reason in (EXPIRED, TOO_LATE):
                self._take_expiry(rejection, entries.get(rejection.id or ""), now)
            else:
                self._record_rejection(rejection)
        self._ledger.put(entries)

    def reject(self, event: Image | Labeled, error: BadRecordError) -> None:
        kind: Literal["image", "label"] = "image" if isinstance(event, Image) else "label"
        origin = event.origin if isinstance(event, Image) else ""
        self._own.append(rejection := Rejection(event.id, kind, STAGE, error.reason, str(error), event.time, origin))
        self._record_rejection(rejection)

    def repeat(self, image: Image, first: Entry, now: int) -> None:
        """Count an image that came again. Unless it is a prompt retry, tell its sender that no prediction follows."""
        self._metrics.counts["repeated"] += 1
        is_retry = first.time is not None and now - first.time <= _RETRY_SPAN
        if not is_retry or first.settled is not None or first.reused is not None:
            detail = "This image came before, and is not predicted again."
            self._own.append(Rejection(image.id, "image", STAGE, REPEATED, detail, image.time, image.origin))

    def to_announce(self) -> list[Rejection]:
        """The learner's own rejections since the last call."""
        own, self._own = self._own, []
        return own

    def _take_expiry(self, rejection: Rejection, entry: Entry | None, now: int) -> None:
        if rejection.kind == "image":
            if not (entry and entry.scores and entry.label is None):
                return  # It was rejected, or this was a copy of a labeled image.
            entry.settled, reason = now, NO_LABEL
            self._metrics.totals["expired"] += 1
        elif entry and entry.has_label_at(rejection.time):
            return  # The label was joined, and a copy of it has expired.
        else:  # The join may have forgotten an image that the ledger still knows.
            reason = TOO_LATE if entry or rejection.reason == TOO_LATE else NO_IMAGE
        if self._is_first(reason):
            text = "The %s %r expired as %s. %s More of this kind are listed only in the table `expired`."
            logger.warning(text, rejection.kind, rejection.id, reason, EXPIRY_REASONS[reason])
        self._rows.of(ExpiredRow).append(ExpiredRow(rejection.id, rejection.kind, rejection.time, reason))

    def _is_first(self, reason: str) -> bool:
        is_first = reason not in self._reasons_logged
        self._reasons_logged.add(reason)
        return is_first

    def _record_rejection(self, rejection: Rejection) -> None:
        self._metrics.totals["rejected"] += 1
        if rejection.stage != "producer" and self._is_first(rejection.reason):  # A source logs its own.
            text = "Rejected the %s %r as %s (%r). More of this kind are listed only in the table `rejected`."
            logger.warning(text, rejection.kind, rejection.id, rejection.reason, rejection.detail)
        id_, kind, stage, reason, detail, _, origin, _ = rejection
        self._rows.of(RejectedRow).append(RejectedRow(id_, stage, reason, kind, detail, origin or None))
