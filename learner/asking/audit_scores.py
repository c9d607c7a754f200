"""Keeps a live run's audited accuracy current, for `status` and the dashboard. The summary takes it from the tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from lookback.core.accuracy import is_correct
from lookback.core.asking.audit_estimate import Audit, AuditEstimate, estimate_from_audits
from lookback.core.asking.desk import Handout
from lookback.learner.labels import LabelChange
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.storage.ledger import Ledger
from lookback.learner.stream.ticks import Tick


class AuditScores:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._audits: dict[str, list[Any]] = {}
        """For each id: its stretch's start and size, the model's answer and estimate, and the standing label."""
        self._images, self._answered, self._estimates = 0, 0, 0.0
        self.chosen = 0
        """How many images have been handed out by choice."""
        self._cached: tuple[int, AuditEstimate] | None = None

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        estimates = [estimate for estimate in made.estimates if estimate is not None]
        self._images += len(made.images)
        self._answered, self._estimates = self._answered + len(estimates), self._estimates + sum(estimates)

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        for change in changes if self._audits else ():
            if audit := self._audits.get(change.pair.id):
                audit[4], self._cached = change.pair.label, None

    def note(self, handouts: Sequence[Handout]) -> None:
        drawn = [one for one in handouts if one.chance]
        entries = self._ledger.find(one.id for one in drawn)
        for one in drawn:
            entry = entries.get(one.id)
            facts = (entry.answer, entry.guess and entry.guess.estimate, entry.label) if entry else (None, None, None)
            self._audits[one.id], self._cached = [one.stretch, one.stretch_images, *facts], None
        self.chosen += sum(one.reason in ("unsure", "unfamiliar") for one in handouts)

    def rename(self, old: str, new: str) -> None:
        for audit in self._audits.values():
            audit[2::2], self._cached = [new if name == old else name for name in audit[2::2]], None

    def current(self) -> AuditEstimate:
        if not self._cached or self._images - self._cached[0] > len(self._audits):
            mean = self._estimates / self._answered if self._answered else None
            self._cached = self._images, estimate_from_audits(list(_audits(self._audits.values())), self._images, mean)
        return self._cached[1]

    def state_dict(self) -> dict[str, Any]:
        sums = self._images, self._answered, self._estimates, self.chosen
        return {"audits": list(self._audits.items()), "sums": sums}

    def load_state_dict(self, state: dict[str, Any] | None, images: int) -> None:
        self._images = images
        if state:
            self._audits, (_, self._answered, self._estimates, self.chosen) = dict(state["audits"]), state["sums"]


def _audits(rows: Iterable[list[Any]]) -> Iterable[Audit]:
    for start, size, answer, estimate, label in rows:
        is_right = None if answer is None or label is None else is_correct(answer, label)
        yield Audit(start, size, label is not None, is_right, estimate)
