"""Keeps the tables `rejected` and `expired`: what the learner or another stage has set aside."""

import logging
from typing import Literal

from lookback.core.errors import BadRecordError
from lookback.core.events import EXPIRED, REPEATED, Image, Labeled, SetAside
from lookback.learner.ledger import Ledger
from lookback.learner.metrics import Metrics
from lookback.learner.rows import Rows

logger = logging.getLogger(__name__)

STAGE = "learner"


class Notices:
    def __init__(self, rows: Rows, metrics: Metrics, ledger: Ledger) -> None:
        self._rows, self._metrics, self._ledger = rows, metrics, ledger
        self._reasons_logged: set[str] = set()

    def take(self, notices: list[SetAside], now: int) -> None:
        """Record, once each, what other stages set aside."""
        entries = self._ledger.find(n.id for n in notices if n.id and n.reason == EXPIRED)
        for notice in notices:
            if not self._ledger.is_new(notice, now):
                continue
            entry = entries.get(notice.id or "")
            if notice.reason == REPEATED:
                self._metrics.counts["repeated"] += 1
            elif notice.reason != EXPIRED:
                self._record_rejection(notice)
            elif notice.kind == "label":
                if not (entry and entry.has_label_at(notice.time)):  # Else it was joined, and a copy has expired.
                    self._rows["expired"].append((notice.id, notice.kind, notice.time))
            elif entry and entry.scores and entry.label is None:
                entry.settled = now
                self._metrics.totals["expired"] += 1
                self._rows["expired"].append((notice.id, notice.kind, notice.time))
        self._ledger.put(entries)

    def reject(self, event: Image | Labeled, error: BadRecordError) -> SetAside:
        kind: Literal["image", "label"] = "image" if isinstance(event, Image) else "label"
        origin = event.origin if isinstance(event, Image) else ""
        notice = SetAside(event.id, kind, STAGE, error.reason, str(error), event.time, origin)
        self._record_rejection(notice)
        return notice

    def _record_rejection(self, notice: SetAside) -> None:
        self._metrics.totals["rejected"] += 1
        if notice.stage != "producer" and notice.reason not in self._reasons_logged:  # A source logs its own.
            self._reasons_logged.add(notice.reason)
            text = "Rejected the %s %r as %s (%r). More of this kind are listed only in the table `rejected`."
            logger.warning(text, notice.kind, notice.id, notice.reason, notice.detail)
        self._rows["rejected"].append(
            (notice.id, notice.stage, notice.reason, notice.kind, notice.detail, notice.origin or None)
        )
