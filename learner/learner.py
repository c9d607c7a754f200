"""The order of one tick: predict the new images, take in the labels, spend the budget."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from lookback.core.asking.bias import is_biased
from lookback.core.asking.desk import Handout
from lookback.core.events import Image, Labeled, Rejection
from lookback.core.settings.schema import Settings
from lookback.core.times import Ticks
from lookback.learner.alerts.alerts import Alerts
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.keeper import Keeper
from lookback.learner.asking.audit_scores import AuditScores
from lookback.learner.asking.queue import Queue
from lookback.learner.asking.replay_asker import ReplayAsker
from lookback.learner.control.snapshots import Snapshot
from lookback.learner.intake import Intake
from lookback.learner.labels import Effect, LabelChange
from lookback.learner.model.model import Model
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.prediction.predictor import Predictor
from lookback.learner.reporting.gallery import Gallery
from lookback.learner.reporting.label_gaps import LabelGaps
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.reporting.rejections import Rejections
from lookback.learner.reporting.tables import Tables
from lookback.learner.reporting.watchdog import Watchdog
from lookback.learner.storage.ledger import Ledger
from lookback.learner.storage.rows import Rows
from lookback.learner.storage.waiting import Waiting
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.trainer import Trainer


class Outcome(NamedTuple):
    """What half of a tick has to tell the outside."""

    predictions: Predictions | None
    rejections: list[Rejection]
    asks: Sequence[str] = ()
    """Under `--ask`, the images whose labels are wanted."""


class Listener(Protocol):
    """Reports on the learner's work. Nothing flows from a listener back to the model."""

    def on_predictions(self, tick: Tick, made: Predictions) -> None: ...

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None: ...


class Learner:
    def __init__(
        self,
        settings: Settings,
        ticks: Ticks,
        ledger: Ledger,
        archive: Archive,
        waiting: Waiting,
        model: Model,
        time_of: Callable[[Image, Tick], int],
    ) -> None:
        """`time_of` gives an image's time on the scale of the ticks."""
        self.model, self.ledger, self.archive, self.keeper = model, ledger, archive, Keeper(settings, archive, ledger)
        self.rows, self.estimator, self.label_gaps = Rows(), Estimator(), LabelGaps([])
        self.gallery = Gallery(settings.output.thumbnails, self.keeper.is_on)
        self.metrics = Metrics(self.rows, ticks, settings.duration(settings.output.window), self.estimator.error)
        self.rejections, self.tables = Rejections(self.rows, self.metrics, ledger), Tables(self.rows)
        self.novelty = Novelty(model)
        self.alerts = Alerts(settings, self.rows, model, self.novelty)
        self.predictor = Predictor(
            model, settings.decision, ledger, self.rejections, self.estimator, self.novelty, self.alerts, time_of
        )
        self.trainer = Trainer(settings, model, archive, self.rows, self.metrics)
        retracts = settings.learns_from_archive
        self._intake = Intake(model, ledger, archive, self.keeper, self.rejections, self.metrics, retracts)
        watchdog = Watchdog(
            model, settings.live, lambda: self.keeper.unlearned if self.keeper.is_on else None, self.labels_biased
        )
        self.waiting, self.queue = waiting, Queue(settings, model, self.novelty, waiting, archive, ledger)
        waiting.ranges = lambda: model.encoder.ranges
        self.audit_scores = AuditScores(ledger)
        self._asker = (
            ReplayAsker(settings, self.queue, waiting, model, self.note_handouts) if settings.ask.share else None
        )
        self._listeners: list[Listener] = [self.tables, self.metrics, self.gallery, watchdog, self.queue]
        self._listeners += [self.audit_scores] if settings.live or settings.ask.share else []
        self.trainer.on_update = watchdog.on_update
        self._is_live, self.paused = settings.live, False
        """During a pause, labels are scored and archived, but no update is made."""

    def predict(self, tick: Tick) -> Outcome:
        """The first half of a tick. It is a step of its own so that predictions leave before any update is made."""
        self.metrics.begin(tick)
        self.alerts.begin(tick)
        if made := self.predictor.predict(tick):
            self.trainer.see(made.features)
            for listener in self._listeners:
                listener.on_predictions(tick, made)
        return Outcome(made, self.rejections.to_announce())

    def learn(self, tick: Tick) -> Outcome:
        """The second half of a tick."""
        tick.lap("images", len(tick.images))
        late, rejections = self._intake.rescue(tick.rejections) if tick.rejections else ([], [])
        files = {pair.id: pair.data for pair in tick.labeled if pair.data}  # A correction may be sorted first.
        pairs, step = sorted(tick.labeled + late, key=_oldest_image_first), self.model.encoder.images_at_once
        for start in range(0, len(pairs), step):  # A burst is taken in chunks, so that it is never all in memory.
            self._tell(tick, self._intake.take(tick, pairs[start : start + step], files, self.paused))
        self.rejections.take(rejections, tick.time)
        self.queue.on_rejections(rejections)
        tick.lap("labels", len(tick.labeled))
        if tick.learn and not self.paused:
            self.trainer.train(tick)
        if let_go := self.keeper.make_room(tick.time):
            self.metrics.counts["let_go"] += len(let_go)
            self.trainer.let_go(let_go)
        self.metrics.end(self.trainer.pool, tick.time, float(self.trainer.budget.per_tick))
        self.note_archive()
        return Outcome(None, self.rejections.to_announce(), self._asker.ask(tick) if self._asker else ())

    def note_handouts(self, handouts: Sequence[Handout], tick: int) -> None:
        self.queue.note(handouts, tick, self.rows)
        self.audit_scores.note(handouts)

    def labels_biased(self) -> bool:
        total = self.metrics.so_far()
        return is_biased(self.audit_scores.chosen, total["labeled"], total["images"])

    def note_archive(self) -> None:
        self.metrics.note_archive(self.unlearned(), len(self.archive))

    def unlearned(self) -> int | None:
        """How many standing labels no update has used. Without an archive, that is unknown once any has changed."""
        if self.keeper.is_on:
            return self.keeper.unlearned
        totals = self.metrics.totals
        unused = totals["evicted"] + self.metrics.counts["evicted"] + totals["after_the_end"]
        return None if totals["revised"] else unused + self.trainer.count_unused()

    def wake_tick(self) -> int | None:
        """The next tick that has work even if no event comes."""
        return self.trainer.budget.next_tick() if self.trainer.has_work() and not self.paused else None

    @property
    def pool_size(self) -> int:
        return len(self.trainer.pool)

    def _tell(self, tick: Tick, changes: list[LabelChange]) -> None:
        for listener in self._listeners:
            listener.on_labels(tick, changes)
        self.estimator.observe(changes)
        if self._is_live and any(change.replaces for change in changes):  # No new image may come to show the effect.
            self.estimator.reconsider()
        self.label_gaps.note(tick.time)
        if self.paused:
            self.metrics.counts["evicted"] += sum(change.effect is Effect.FIRST for change in changes)
            self.trainer.correct_held(changes)
        elif tick.learn:
            self.predictor.class_prior.observe(changes)
            self.trainer.take(changes, tick)
        if tick.learn:  # After the trainer, which has then put the inputs in the encoder's cache.
            self.novelty.take(changes, self.archive)

    def snapshot(self) -> dict[str, Any]:
        """All the state that labels have shaped."""
        return {
            "model": self.model.state_dict(),
            "reservoir": self.trainer.reservoir.state_dict(),
            "held": [] if self.trainer.curriculum else sorted(self.trainer.held_ids()),
            "tracker": self.predictor.class_prior.state_dict(),
            "calibration": self.estimator.calibration,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "trainer": self.trainer.state_dict(),
            "tracker": self.predictor.class_prior.state_dict(),
            "metrics": self.metrics.state_dict(),
            "newest_label": self.tables.newest_label,
            "keeper": self.keeper.state_dict(),
            "estimator": self.estimator.state_dict(),
            "label_gaps": list(self.label_gaps.seconds),
            "paused": self.paused,
            "novelty": self.novelty.state_dict(),
            "alerts": self.alerts.state_dict(),
            "asking": {
                "queue": self.queue.state_dict(),
                "scores": self.audit_scores.state_dict(),
                "asker": self._asker and self._asker.state_dict(),
            },
        }

    def load_state_dict(self, state: dict[str, Any], now: int, snapshots: Sequence[Snapshot] = ()) -> None:
        self.model.load_state_dict(state["model"])
        self.trainer.load_state_dict(state["trainer"])
        self.predictor.class_prior.load_state_dict(state["tracker"])
        self.metrics.load_state_dict(state["metrics"])
        self.tables.newest_label = state["newest_label"]
        self.estimator.load_state_dict(state["estimator"])
        self.label_gaps, self.paused = LabelGaps(state["label_gaps"]), state["paused"]
        if state["keeper"]:
            self.keeper.load_state_dict(state["keeper"])
        elif self.keeper.is_on:
            self._start_archive(now, snapshots)
        if state["novelty"]:
            self.novelty.load_state_dict(state["novelty"])
            self.alerts.load_state_dict(state["alerts"])
        else:
            self.novelty.follow(self.archive)
        asking, images = state["asking"], self.metrics.so_far()["images"]
        self.queue.load_state_dict(asking["queue"], images)
        self.audit_scores.load_state_dict(asking["scores"], images)
        if self._asker:
            self._asker.load_state_dict(asking["asker"])

    def follow_swap(self) -> None:
        """Call this once another model has taken the running one's place, and the archive says what it has learned."""
        self.novelty.follow(self.archive)
        self.alerts.forget_images()
        self.queue.forget()

    def _start_archive(self, now: int, snapshots: Sequence[Snapshot]) -> None:
        """Give a run that had no archive one, from the examples that it holds."""
        slots = self.keeper.seed(*self.trainer.held(), self.model, now, snapshots)
        self.trainer.change_held(lambda example: example._replace(slot=slots[example.id]))
        if self.trainer.curriculum:
            self.trainer.reservoir.examples = []


def _oldest_image_first(pair: Labeled) -> tuple[int, str, int, str]:
    return pair.image_time, pair.id, pair.label_time, pair.label or ""
