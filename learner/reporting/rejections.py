"""Keeps the tables `rejected` and `expired`: what the learner or another stage has set aside."""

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
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.rows import Rows

logger = logging.getLogger(__name__)

STAGE = "learner"


class Rejections:
    def __init__(self, rows: Rows, metrics: Metrics, ledger: Ledger) -> None:
        self._rows, self._metrics, self._ledger = rows, metrics, ledger
        self._reasons_logged: set[str] = set()

    def take(self, rejections: list[Rejection], now: int) -> None:
        """Record, once each, what other stages set aside."""
        entries = self._ledger.find(n.id for n in rejections if n.id and n.reason in (EXPIRED, TOO_LATE))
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

    def reject(self, event: Image | Labeled, error: BadRecordError) -> Rejection:
        kind: Literal["image", "label"] = "image" if isinstance(event, Image) else "label"
        origin = event.origin if isinstance(event, Image) else ""
        rejection = Rejection(event.id, kind, STAGE, error.reason, str(error), event.time, origin)
        self._record_rejection(rejection)
        return rejection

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
        self._rows["expired"].append((rejection.id, rejection.kind, rejection.time, reason))

    def _is_first(self, reason: str) -> bool:
        is_first = reason not in self._reasons_logged
        self._reasons_logged.add(reason)
        return is_first

    def _record_rejection(self, rejection: Rejection) -> None:
        self._metrics.totals["rejected"] += 1
        if rejection.stage != "producer" and self._is_first(rejection.reason):  # A source logs its own.
            text = "Rejected the %s %r as %s (%r). More of this kind are listed only in the table `rejected`."
            logger.warning(text, rejection.kind, rejection.id, rejection.reason, rejection.detail)
        self._rows["rejected"].append(
            (
                rejection.id,
                rejection.stage,
                rejection.reason,
                rejection.kind,
                rejection.detail,
                rejection.origin or None,
            )
        )
