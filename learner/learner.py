"""The learner's rule for one tick: predict the new images, take in the labels, spend the budget."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError
from lookback.core.events import REPEATED, Image, Labeled, Prediction, Rejection, digest, is_superseded
from lookback.core.settings.model import DecisionSettings
from lookback.core.settings.schema import Settings
from lookback.core.times import FOREVER, SECOND, Ticks
from lookback.learner.model.encoders.inputs import Decoded
from lookback.learner.model.model import Model
from lookback.learner.prediction.accuracy_estimate import Estimator, Guess
from lookback.learner.prediction.class_prior import ClassPrior
from lookback.learner.prediction.decision import decide, top_classes
from lookback.learner.reporting.gallery import SHOWN, Gallery
from lookback.learner.reporting.label_gaps import LabelGaps
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.reporting.rejections import STAGE, Rejections
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.image_times import ImageTimes
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.label_loss import score_label
from lookback.learner.training.pool import Example
from lookback.learner.training.trainer import Trainer

_AMBIGUOUS = (
    "Two images have had this id, and the label may be meant for the second, which was rejected. Send that image and "
    "its label under a new id. To label the first, send the first image again before its label."
)


@dataclass
class Outcome:
    """What one tick has to say to the outside."""

    images: list[Image] = field(default_factory=list)
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """The log probabilities of the known classes, one row for each image."""
    classes: list[str] = field(default_factory=list)
    model_version: int = 0
    rejected: list[Rejection] = field(default_factory=list)
    decision: DecisionSettings = field(default_factory=DecisionSettings)

    def predictions(self) -> Iterator[Prediction]:
        tops = top_classes(self.scores, self.classes, self.decision) if self.images else []
        for image, top in zip(self.images, tops, strict=True):
            yield Prediction(image.id, image.time, top, self.model_version)


class Learner:
    def __init__(self, settings: Settings, ticks: Ticks, ledger: Ledger, model: Model) -> None:
        self.rows = Rows()
        self.model = model
        self.estimator, self.label_gaps, self.gallery = Estimator(), LabelGaps([]), Gallery()
        self.metrics = Metrics(self.rows, ticks, settings.duration(settings.output.window), self.estimator.error)
        self.paused = False
        """Labels are then scored and recorded, and never learned. Corrections still reach what is held."""
        self._trainer = Trainer(settings, self.model, self.rows, self.metrics)
        self.rejections = Rejections(self.rows, self.metrics, ledger)
        self._ledger = ledger
        self._image_times = ImageTimes(settings.duration(settings.wait)) if settings.live else None
        self._decision, self._class_prior = settings.decision, ClassPrior()
        self._newest_label: tuple[int, str | None] = (-FOREVER, None)
        self._standing = Counter(model.classes)  # A class that came with the model counts one that nobody takes back.
        self._outcome = Outcome()
        self._borne_out: list[tuple[Guess, int, bool]] = []

    def predict(self, tick: Tick) -> Outcome:
        """The first half of a tick. It is apart so that predictions leave before any update is made."""
        self.metrics.begin(tick)
        self._outcome = Outcome(classes=self.model.classes, model_version=self.model.version, decision=self._decision)
        entries: dict[str, Entry] = {}
        scores, admitted = [], self._admit(tick, entries)
        for first in admitted:  # Some at a time, so that a crowded tick's pixels are never all in memory.
            inputs = self.model.encode([first, *itertools.islice(admitted, self.model.examples_at_once - 1)])
            scores.append(self.model.log_probabilities(inputs))
            self._trainer.see(inputs)
        if scores:
            self._record_predictions(tick, np.concatenate(scores), entries)
        self._ledger.put(entries)
        return self._outcome

    def learn(self, tick: Tick) -> Outcome:
        """The second half."""
        self._outcome = Outcome()
        self._take_labels(tick)
        self.rejections.take(tick.rejections, tick.time)
        if tick.learn and not self.paused:
            self._trainer.train(tick)
        self.metrics.end(self._trainer.pool, tick.time, float(self._trainer.budget.per_tick))
        return self._outcome

    def wake_tick(self) -> int | None:
        """The next tick that has work even if no event comes."""
        return self._trainer.budget.next_tick() if self._trainer.has_work() and not self.paused else None

    @property
    def pool_size(self) -> int:
        return len(self._trainer.pool)

    def _admit(self, tick: Tick, entries: dict[str, Entry]) -> Iterator[Decoded]:
        """Give each image whose id is new an entry, and yield those that can be decoded."""
        known = self._ledger.find(image.id for image in tick.images)
        files = self.model.decode_each(tick.fetch(image.data) for image in tick.images)
        for image, (hashed, decode) in zip(tick.images, files, strict=True):
            if (first := known.get(image.id)) is None:
                time = self._image_times.place(image, tick) if self._image_times else image.time
                entry = known[image.id] = entries[image.id] = Entry(hashed, None, None, time=time)
                try:
                    decoded = decode()
                except BadRecordError as error:
                    entry.settled = tick.time
                    self._reject(image, error)
                else:
                    self._outcome.images.append(image)
                    yield decoded
            else:
                entries[image.id] = first
                self._take_again(tick, image, first, is_same=first.digest == hashed)

    def _take_again(self, tick: Tick, image: Image, first: Entry, is_same: bool) -> None:
        """An id means its first image. Other bytes under it make later labels ambiguous, until that image returns."""
        if not is_same:
            first.reused = min(image.time, tick.wall) if first.reused is None else first.reused
            self._reject(image, BadRecordError("conflict", "This id came before, with other bytes. Use a new id."))
            return
        first.reused = None
        self.metrics.counts["repeated"] += 1
        if first.settled is not None:  # Its prediction may be long gone, and the sender must not wait for another.
            detail = "This image came before, and is not predicted again."
            self._outcome.rejected.append(
                Rejection(image.id, "image", STAGE, REPEATED, detail, image.time, image.origin)
            )

    def _record_predictions(self, tick: Tick, scores: NDArray[np.float32], entries: dict[str, Entry]) -> None:
        classes, version, blind = self.model.classes, self.model.version, self._newest_label[1]
        known = self._outcome.scores = scores[:, : len(classes)]
        if self._decision.track and version:  # A model that came trained is itself until its first update.
            known[:] = self._class_prior.adjust(known, self._outcome.images)
        images, counts = self._outcome.images, self.metrics.counts
        answers: list[tuple[str | None, float | None, float | None]] = [(None, None, None)] * len(images)
        if classes:
            best = decide(known, classes, self._decision)
            guesses, confidences = self.estimator.guess(scores, best), np.exp(known[np.arange(len(best)), best])
            for place, (output, confidence) in enumerate(zip(best.tolist(), confidences.tolist(), strict=True)):
                entry = entries[images[place].id]
                entry.predicted, entry.guess = output, guesses[place]
                answers[place] = classes[output], confidence, guesses[place].estimate
            counts["estimated"] += len(guesses)
            counts["estimate"] += round(1e6 * sum(guess.estimate for guess in guesses))
        rows = self.rows["predictions"]
        for image, row, (predicted, confidence, estimate) in zip(images, scores, answers, strict=True):
            entries[image.id].scores = row.tobytes()
            rows.append(
                (image.id, tick.index, image.time, image.source, predicted, confidence, version, blind, estimate)
            )
        for image, (predicted, confidence, _) in zip(images[-SHOWN:], answers[-SHOWN:], strict=True):
            card = {"id": image.id, "time": image.time, "predicted": predicted, "confidence": confidence}
            self.gallery.images.add(card, image.data, tick.fetch)
        counts["images"] += len(images)

    def _take_labels(self, tick: Tick) -> None:
        """Some at a time, so that a burst's predictions and pixels are never all in memory."""
        files = {pair.id: pair.data for pair in tick.labeled if pair.data}
        pairs = sorted(tick.labeled, key=_oldest_image_first)
        for start in range(0, len(pairs), step := self.model.examples_at_once):
            self._take_some(tick, pairs[start : start + step], files)

    def _take_some(self, tick: Tick, pairs: list[Labeled], files: dict[str, bytes]) -> None:
        entries = self._ledger.find(pair.id for pair in pairs)
        fresh: dict[str, Example] = {}
        for pair in pairs:
            try:
                entry = entries.get(pair.id)
                if entry is None:
                    raise BadRecordError("unknown_image", "The learner has no record of this label's image.")
                if not entry.has_seen(pair.label_time, pair.label):
                    self._take_label(tick, pair, entry, files.get(pair.id) or tick.spilled.get(pair.id), fresh)
            except BadRecordError as error:
                if entry:
                    entry.remember(pair.label_time, pair.label)
                    entry.settled = tick.time
                self._reject(pair, error)
        self._ledger.put(entries)
        self.estimator.observe(self._borne_out)
        self._borne_out = []
        self.label_gaps.note(tick.time)
        if tick.learn and not self.paused:
            self._trainer.add(list(fresh.values()), tick)

    def _take_label(self, tick: Tick, pair: Labeled, entry: Entry, file: bytes, fresh: dict[str, Example]) -> None:
        """Let a label stand, unless a later one does. `fresh` gathers the tick's examples for the pool."""
        if entry.scores is None:
            raise BadRecordError("image_rejected", "This label's image was rejected.")
        if entry.reused is not None and pair.label_time >= entry.reused:
            raise BadRecordError("ambiguous", _AMBIGUOUS)
        if entry.label_time is not None:
            if is_superseded(pair.label_time, pair.label, entry.label_time, entry.label):
                tie = "Two labels have the same time, so the smaller text stands. Give a correction a later time."
                later = "A later label for this image stands."
                raise BadRecordError("superseded", tie if pair.label_time == entry.label_time else later)
            if pair.label == entry.label:
                entry.remember(entry.label_time, entry.label)
                entry.label_time = pair.label_time
                self.metrics.counts["repeated"] += 1
                return

        output = None if pair.label is None else self.model.output_for(pair.label, may_add=not self.paused)
        loss, margin = (math.nan, math.nan) if output is None else score_label(entry.scores, output)
        delay = pair.time - pair.image_time
        predicted = None if entry.predicted is None else self.model.classes[entry.predicted]
        self.rows["labels"].append(
            (
                pair.id,
                tick.index,
                pair.label_time,
                pair.label,
                delay / SECOND,
                None if output is None else loss,
                entry.revisions,
                entry.label,
                pair.image_time,
                predicted,
            )
        )
        if entry.label_time is not None:
            entry.remember(entry.label_time, entry.label)
            fresh.pop(pair.id, None)
            self.gallery.mistakes.remove(pair.id)
            if tick.learn:
                # A pause adds no class, so an example that is corrected to a new one cannot stay.
                self._trainer.correct(pair.id, output if pair.label in self.model.classes else None, loss, margin)
        elif output is not None:
            counts = self.metrics.counts
            counts["labels"] += 1
            counts["correct"] += output == entry.predicted
            counts["delay"] += delay
            counts["evicted"] += self.paused
            if entry.guess:
                self._borne_out.append((entry.guess, output, output == entry.predicted))
            if file and predicted not in (None, pair.label):
                card = {"id": pair.id, "time": pair.image_time, "predicted": predicted, "label": pair.label}
                self.gallery.mistakes.add(card, file, tick.fetch)
        if tick.learn:
            self._count_standing(entry.label, pair.label)
        totals = self.metrics.totals
        totals["labeled"] += (pair.label is not None) - (entry.label is not None)
        totals["after_the_end"] += not tick.learn and not entry.revisions
        entry.label, entry.label_time, entry.settled = pair.label, pair.label_time, tick.time
        entry.revisions += 1

        if output is not None and tick.learn:
            image_time = pair.image_time if entry.time is None else entry.time
            if image_time >= self._newest_label[0]:
                self._newest_label = (min(image_time, tick.time), pair.label)
            if self.paused:
                return
            self._class_prior.label(pair.id, output)
            file = file and tick.fetch(file)
            # Other bytes than were predicted come only with a conflict, which is already reported.
            if file and digest(file) == entry.digest and not (entry.revisions > 1 and self._trainer.holds(pair.id)):
                input_ = self.model.prepare(file, entry.digest)
                fresh[pair.id] = Example(pair.id, input_, output, image_time, loss, margin)

    def _count_standing(self, old: str | None, new: str | None) -> None:
        """A class whose every label was taken back, such as a typing mistake, should not be an answer."""
        if new is not None:
            self._standing[new] += 1
        if old is not None:
            self._standing[old] -= 1
            if not self._standing[old] and old in self.model.classes:
                self.model.classifier.forget(self.model.output_for(old))

    def _reject(self, event: Image | Labeled, error: BadRecordError) -> None:
        self._outcome.rejected.append(self.rejections.reject(event, error))

    def snapshot(self) -> dict[str, Any]:
        """All that labels have shaped."""
        return {
            "model": self.model.state_dict(),
            "reservoir": self._trainer.reservoir.state_dict(),
            "held": sorted(self._trainer.held_ids()),
            "tracker": self._class_prior.state_dict(),
            "calibration": self.estimator.calibration,
        }

    def roll_back(self, snapshot: dict[str, Any], taken: int) -> None:
        """Bring a snapshot back, and let go of each example whose label has come or changed since it was taken."""
        self.model.roll_back(snapshot["model"])
        for name in self.model.classes:
            if not self._standing[name]:
                self.model.classifier.forget(self.model.output_for(name))
        self._class_prior.load_state_dict(snapshot["tracker"])
        self.estimator.calibration = snapshot["calibration"]
        self._trainer.reservoir.load_state_dict(snapshot["reservoir"])
        held = self._trainer.held_ids()
        changed = {id_ for id_, entry in self._ledger.find(held).items() if (entry.settled or 0) > taken}
        self._trainer.drop(changed | held.difference(snapshot["held"]))  # The ledger forgets old ids.

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "trainer": self._trainer.state_dict(),
            "tracker": self._class_prior.state_dict(),
            "metrics": self.metrics.state_dict(),
            "newest_label": self._newest_label,
            "standing": list(self._standing.items()),
            "estimator": self.estimator.state_dict(),
            "label_gaps": list(self.label_gaps.seconds),
            "paused": self.paused,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._trainer.load_state_dict(state["trainer"])
        self._class_prior.load_state_dict(state["tracker"])
        self.metrics.load_state_dict(state["metrics"])
        self._newest_label = state["newest_label"]
        self._standing = Counter(dict(state["standing"]))
        self.estimator.load_state_dict(state["estimator"])
        self.label_gaps, self.paused = LabelGaps(state["label_gaps"]), state["paused"]


def _oldest_image_first(pair: Labeled) -> tuple[int, str, int, str]:
    return pair.image_time, pair.id, pair.label_time, pair.label or ""
