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
    SetAside,
)
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.rows import Rows

logger = logging.getLogger(__name__)

STAGE = "learner"


class Notices:
    def __init__(self, rows: Rows, metrics: Metrics, ledger: Ledger) -> None:
        self._rows, self._metrics, self._ledger = rows, metrics, ledger
        self._reasons_logged: set[str] = set()

    def take(self, notices: list[SetAside], now: int) -> None:
        """Record, once each, what other stages set aside."""
        entries = self._ledger.find(n.id for n in notices if n.id and n.reason in (EXPIRED, TOO_LATE))
        for notice in notices:
            if not self._ledger.is_new(notice, now):
                continue
            if notice.reason == REPEATED:
                self._metrics.counts["repeated"] += 1
            elif notice.reason in (EXPIRED, TOO_LATE):
                self._take_expiry(notice, entries.get(notice.id or ""), now)
            else:
                self._record_rejection(notice)
        self._ledger.put(entries)

    def reject(self, event: Image | Labeled, error: BadRecordError) -> SetAside:
        kind: Literal["image", "label"] = "image" if isinstance(event, Image) else "label"
        origin = event.origin if isinstance(event, Image) else ""
        notice = SetAside(event.id, kind, STAGE, error.reason, str(error), event.time, origin)
        self._record_rejection(notice)
        return notice

    def _take_expiry(self, notice: SetAside, entry: Entry | None, now: int) -> None:
        if notice.kind == "image":
            if not (entry and entry.scores and entry.label is None):
                return  # It was rejected, or this was a copy of a labeled image.
            entry.settled, reason = now, NO_LABEL
            self._metrics.totals["expired"] += 1
        elif entry and entry.has_label_at(notice.time):
            return  # The label was joined, and a copy of it has expired.
        else:  # The join may have forgotten an image that the ledger still knows.
            reason = TOO_LATE if entry or notice.reason == TOO_LATE else NO_IMAGE
        if self._is_first(reason):
            text = "The %s %r expired as %s. %s More of this kind are listed only in the table `expired`."
            logger.warning(text, notice.kind, notice.id, reason, EXPIRY_REASONS[reason])
        self._rows["expired"].append((notice.id, notice.kind, notice.time, reason))

    def _is_first(self, reason: str) -> bool:
        is_first = reason not in self._reasons_logged
        self._reasons_logged.add(reason)
        return is_first

    def _record_rejection(self, notice: SetAside) -> None:
        self._metrics.totals["rejected"] += 1
        if notice.stage != "producer" and self._is_first(notice.reason):  # A source logs its own.
            text = "Rejected the %s %r as %s (%r). More of this kind are listed only in the table `rejected`."
            logger.warning(text, notice.kind, notice.id, notice.reason, notice.detail)
        self._rows["rejected"].append(
            (notice.id, notice.stage, notice.reason, notice.kind, notice.detail, notice.origin or None)
        )
