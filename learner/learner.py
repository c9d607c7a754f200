"""The order of one tick: predict the new images, take in the labels, spend the budget."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from lookback.core.errors import BadRecordError
from lookback.core.events import Image, Labeled, Rejection
from lookback.core.image_bytes import ABSENT, ImageBytes
from lookback.core.settings.schema import Settings
from lookback.core.times import Ticks
from lookback.learner.labels import Effect, LabelChange, Rejected, effect_of
from lookback.learner.model.model import Model
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.prediction.predictor import Predictor
from lookback.learner.reporting.gallery import Gallery
from lookback.learner.reporting.label_gaps import LabelGaps
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.reporting.rejections import Rejections
from lookback.learner.reporting.tables import Tables
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.label_loss import score_label
from lookback.learner.training.trainer import Trainer


class Outcome(NamedTuple):
    """What half of a tick has to tell the outside."""

    predictions: Predictions | None
    rejections: list[Rejection]


class Listener(Protocol):
    """Reports on the learner's work. Nothing flows from a listener back to the model."""

    def on_predictions(self, tick: Tick, made: Predictions) -> None: ...

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None: ...


class Learner:
    def __init__(
        self, settings: Settings, ticks: Ticks, ledger: Ledger, model: Model, time_of: Callable[[Image, Tick], int]
    ) -> None:
        """`time_of` gives an image's time on the scale of the ticks."""
        self.model, self._ledger = model, ledger
        self.rows, self.estimator, self.label_gaps, self.gallery = Rows(), Estimator(), LabelGaps([]), Gallery()
        self.metrics = Metrics(self.rows, ticks, settings.duration(settings.output.window), self.estimator.error)
        self.rejections, self._tables = Rejections(self.rows, self.metrics, ledger), Tables(self.rows)
        self._listeners: tuple[Listener, ...] = self._tables, self.metrics, self.gallery
        self._predictor = Predictor(model, settings.decision, ledger, self.rejections, self.estimator, time_of)
        self._trainer = Trainer(settings, model, self.rows, self.metrics)
        self.paused = False
        """During a pause, labels are scored and recorded but never learned. Corrections still reach held examples."""

    def predict(self, tick: Tick) -> Outcome:
        """The first half of a tick. It is a step of its own so that predictions leave before any update is made."""
        self.metrics.begin(tick)
        if made := self._predictor.predict(tick):
            self._trainer.see(made.features)
            for listener in self._listeners:
                listener.on_predictions(tick, made)
        return Outcome(made, self.rejections.to_announce())

    def learn(self, tick: Tick) -> Outcome:
        """The second half of a tick."""
        files = {pair.id: pair.data for pair in tick.labeled if pair.data}  # A correction may be sorted first.
        pairs, step = sorted(tick.labeled, key=_oldest_image_first), self.model.encoder.images_at_once
        for start in range(0, len(pairs), step):  # A burst is taken in chunks, so that it is never all in memory.
            self._tell(tick, self._take_labels(tick, pairs[start : start + step], files))
        self.rejections.take(tick.rejections, tick.time)
        if tick.learn and not self.paused:
            self._trainer.train(tick)
        self.metrics.end(self._trainer.pool, tick.time, float(self._trainer.budget.per_tick))
        return Outcome(None, self.rejections.to_announce())

    def wake_tick(self) -> int | None:
        """The next tick that has work even if no event comes."""
        return self._trainer.budget.next_tick() if self._trainer.has_work() and not self.paused else None

    @property
    def pool_size(self) -> int:
        return len(self._trainer.pool)

    def _take_labels(self, tick: Tick, pairs: list[Labeled], files: dict[str, ImageBytes]) -> list[LabelChange]:
        """Apply the rule to the ledger and the classes, and return the labels that came to stand."""
        entries, changes = self._ledger.find([pair.id for pair in pairs]), []
        for pair in pairs:
            entry = entries.get(pair.id)
            effect = effect_of(entry, pair.label_time, pair.label)
            try:
                if isinstance(effect, Rejected):
                    raise effect.error()
                assert entry
                if effect is Effect.REPEATED:
                    entry.set_label(pair.label_time, pair.label)
                    self.metrics.counts["repeated"] += 1
                elif effect is not Effect.REDELIVERED:
                    changes.append(self._let_stand(tick, effect, pair, entry, files.get(pair.id, ABSENT)))
            except BadRecordError as error:
                if entry:
                    entry.remember(pair.label_time, pair.label)
                    entry.settled = tick.time
                self.rejections.reject(pair, error)
        self._ledger.put(entries)
        return changes

    def _let_stand(self, tick: Tick, effect: Effect, pair: Labeled, entry: Entry, file: ImageBytes) -> LabelChange:
        """Raises `BadRecordError` if the label's class is one too many."""
        classes, index, loss, margin = self.model.classes, None, math.nan, math.nan
        if pair.label is not None:
            assert entry.scores
            index = classes.index(pair.label) if self.paused else classes.add(pair.label)
            loss, margin = score_label(entry.scores, index)
            file, entry.file = entry.file or file, None
        predicted = None if entry.predicted is None else classes.names[entry.predicted]
        image_time = pair.image_time if entry.time is None else entry.time  # Format 1 kept no time.
        change = LabelChange(
            effect, pair, entry.revisions, entry.label, predicted, entry.guess, index, loss, margin,
            file, entry.digest, image_time,
        )  # fmt: skip
        if tick.learn:
            self.model.relabel(entry.label, pair.label)
        entry.set_label(pair.label_time, pair.label)
        entry.revisions, entry.settled = entry.revisions + 1, tick.time
        return change

    def _tell(self, tick: Tick, changes: list[LabelChange]) -> None:
        for listener in self._listeners:
            listener.on_labels(tick, changes)
        self.estimator.observe(changes)
        self.label_gaps.note(tick.time)
        if self.paused:
            self.metrics.counts["evicted"] += sum(change.effect is Effect.FIRST for change in changes)
            self._trainer.correct_held(changes)
        elif tick.learn:
            self._predictor.class_prior.observe(changes)
            self._trainer.take(changes, tick)

    def snapshot(self) -> dict[str, Any]:
        """All the state that labels have shaped."""
        return {
            "model": self.model.state_dict(),
            "reservoir": self._trainer.reservoir.state_dict(),
            "held": sorted(self._trainer.held_ids()),
            "tracker": self._predictor.class_prior.state_dict(),
            "calibration": self.estimator.calibration,
        }

    def roll_back(self, snapshot: dict[str, Any], taken: int) -> None:
        """Bring a snapshot back, and drop each example whose label has come or changed since it was taken."""
        self.model.roll_back(snapshot["model"])
        self._predictor.class_prior.load_state_dict(snapshot["tracker"])
        self.estimator.calibration = snapshot["calibration"]
        self._trainer.reservoir.load_state_dict(snapshot["reservoir"])
        held = self._trainer.held_ids()
        changed = {id_ for id_, entry in self._ledger.find(held).items() if (entry.settled or 0) > taken}
        self._trainer.drop(changed | held.difference(snapshot["held"]))  # The ledger forgets old ids.

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "trainer": self._trainer.state_dict(),
            "tracker": self._predictor.class_prior.state_dict(),
            "metrics": self.metrics.state_dict(),
            "newest_label": self._tables.newest_label,
            "standing": list(self.model.classes.standing.items()),
            "estimator": self.estimator.state_dict(),
            "label_gaps": list(self.label_gaps.seconds),
            "paused": self.paused,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._trainer.load_state_dict(state["trainer"])
        self._predictor.class_prior.load_state_dict(state["tracker"])
        self.metrics.load_state_dict(state["metrics"])
        self._tables.newest_label = state["newest_label"]
        self.model.classes.standing = Counter(dict(state["standing"]))
        self.estimator.load_state_dict(state["estimator"])
        self.label_gaps, self.paused = LabelGaps(state["label_gaps"]), state["paused"]


def _oldest_image_first(pair: Labeled) -> tuple[int, str, int, str]:
    return pair.image_time, pair.id, pair.label_time, pair.label or ""
