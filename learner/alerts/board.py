"""The open alerts. Each beginning and each end becomes a row, a line of the log, and a message for the webhook."""

import logging
from collections import deque
from typing import Any, NamedTuple

from lookback.core.formats.tables import AlertEndRow, AlertRow
from lookback.core.settings.alerts import AlertKind, AlertSettings
from lookback.core.times import format_time
from lookback.learner.storage.rows import Rows

logger = logging.getLogger(__name__)

_MOST_UNSENT = 1000


class Occasion(NamedTuple):
    """When an alert begins or ends, and at which image."""

    tick: int
    time: int
    id: str | None = None


class Board:
    def __init__(self, settings: AlertSettings, rows: Rows) -> None:
        self._settings, self._rows = settings, rows
        self.open: dict[tuple[str | None, str], AlertRow] = {}
        """By source and kind, the oldest first."""
        self.unsent: deque[dict[str, Any]] = deque(maxlen=_MOST_UNSENT)
        """Messages for the webhook. Another thread takes each from the left, once it is delivered."""
        self._count = 0

    def begin(self, source: str | None, kind: AlertKind, detail: str, at: Occasion) -> None:
        if kind not in self._settings.kinds or (source, kind) in self.open:
            return
        self._count += 1
        row = self.open[source, kind] = AlertRow(at.time, source, kind, detail, self._count, at.tick, at.id)
        self._rows.of(AlertRow).append(row)
        self._announce("began", row, logging.WARNING)

    def end(self, source: str | None, kind: str, detail: str, at: Occasion) -> None:
        if began := self.open.pop((source, kind), None):
            row = AlertEndRow(at.time, source, kind, detail, began.number, at.tick)
            self._rows.of(AlertEndRow).append(row)
            self._announce("ended", row, logging.INFO)

    def end_all(self, source: str | None, detail: str, at: Occasion) -> None:
        """End one source's alerts. That of the whole run is not among them."""
        for name, kind in [key for key in self.open if key[0] == source and key != (None, "unfamiliar")]:
            self.end(name, kind, detail, at)

    def _announce(self, event: str, row: AlertRow | AlertEndRow, level: int) -> None:
        where = "" if row.source is None else f", source {row.source!r}"
        text = f"Alert {row.number} {event} ({row.kind}{where}): {row.detail}"
        logger.log(level, "%s", text)
        if self._settings.webhook:
            facts = {name: getattr(row, name) for name in ("number", "source", "kind", "detail")}
            self.unsent.append({"event": event, "time": format_time(row.time), **facts, "text": text})

    def state_dict(self) -> dict[str, Any]:
        return {"open": list(self.open.values()), "unsent": list(self.unsent.copy()), "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.open = {(row.source, row.kind): row for row in map(AlertRow._make, state["open"])}
        self.unsent.extend(state["unsent"])  # Even with no webhook: a command on a stopped run lacks that secret.
        self._count = state["count"]
