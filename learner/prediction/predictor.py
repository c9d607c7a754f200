"""The first half of a tick: admits each new image, and answers it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError
from lookback.core.events import Image
from lookback.core.image_bytes import ImageBytes
from lookback.core.settings.model import DecisionSettings
from lookback.learner.model.encoders.encoder import MOST_BYTES_AT_ONCE
from lookback.learner.model.encoders.inputs import Decoded
from lookback.learner.model.model import Model
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.prediction.class_prior import ClassPrior
from lookback.learner.prediction.decision import decide
from lookback.learner.prediction.input_fit import InputFit
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.reporting.rejections import Rejections
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.stream.spill import Spill
from lookback.learner.stream.ticks import Tick


class Predictor:
    def __init__(
        self,
        model: Model,
        decision: DecisionSettings,
        ledger: Ledger,
        rejections: Rejections,
        estimator: Estimator,
        time_of: Callable[[Image, Tick], int],
    ) -> None:
        """`time_of` gives an image's time on the scale of the ticks."""
        self._model, self._decision, self._ledger, self._rejections = model, decision, ledger, rejections
        self._estimator, self._time_of = estimator, time_of
        self._fit = InputFit(model)
        self.class_prior = ClassPrior()

    def predict(self, tick: Tick) -> Predictions | None:
        """None if the tick has no new image that can be decoded."""
        encoder, spill = self._model.encoder, Spill(MOST_BYTES_AT_ONCE)
        entries: dict[str, Entry] = {}
        images: list[Image] = []
        features: list[ImageBytes] = []
        scores, admitted = [], self._admit(tick, entries, images)
        for first in admitted:  # A crowded tick is taken in chunks, so that its inputs are never all in memory.
            inputs = encoder.encode([first, *itertools.islice(admitted, encoder.images_at_once - 1)])
            scores.append(self._model.log_probabilities(inputs))
            features += spill.hold_all(inputs)
        predictions = self._answer(images, features, np.concatenate(scores), entries) if images else None
        self._ledger.put(entries)
        self._fit.check(images, tick.index)
        return predictions

    def _admit(self, tick: Tick, entries: dict[str, Entry], images: list[Image]) -> Iterator[Decoded]:
        """Yield each new image that can be decoded, and add it to `images`. `entries` gets every changed entry."""
        known = self._ledger.find([image.id for image in tick.images])
        files = self._model.encoder.decode_each(bytes(image.data) for image in tick.images)
        for image, (digest, decode) in zip(tick.images, files, strict=True):
            if first := known.get(image.id):
                entries[image.id] = first
                self._take_again(tick, image, first, digest)
                continue
            entry = known[image.id] = entries[image.id] = Entry(
                digest, time=self._time_of(image, tick), source=image.source
            )
            try:
                decoded = decode()
            except BadRecordError as error:
                entry.settled = tick.time
                self._rejections.reject(image, error)
            else:
                images.append(image)
                yield decoded

    def _take_again(self, tick: Tick, image: Image, first: Entry, digest: int) -> None:
        """An id means its first image. Other bytes under it make labels ambiguous until that image comes again."""
        if first.digest in (digest, None):
            first.digest = digest
            first.end_reuse(image, tick.wall)
            self._rejections.repeat(image, first, tick.time)
        else:
            first.begin_reuse(image, tick.wall)
            error = BadRecordError("conflict", "This id came before, with other bytes. Use a new id.")
            self._rejections.reject(image, error)

    def _answer(
        self, images: list[Image], features: list[ImageBytes], scores: NDArray[np.float32], entries: dict[str, Entry]
    ) -> Predictions:
        """Decide each answer, and keep it in the image's entry until its label comes."""
        classes, version = self._model.classes.answers, self._model.version
        decision = self._model.classes.under_new_names(self._decision)
        known = scores[:, : len(classes)]
        if self._decision.track and version:  # Leave a pretrained model's predictions unchanged until its first update.
            known[:] = self.class_prior.adjust(known, images)
        own, packed, width = [entries[image.id] for image in images], scores.tobytes(), scores[0].nbytes
        for entry, start in zip(own, range(0, len(packed), width), strict=True):
            entry.scores = packed[start : start + width]
        answers: list[Any] = [None] * len(images)
        confidences = estimates = answers
        if any(classes):
            best = decide(known, classes, decision)
            indices, guesses = best.tolist(), self._estimator.guess(scores, best)
            for entry, index, guess in zip(own, indices, guesses, strict=True):
                entry.answer, entry.guess = classes[index], guess
            answers, estimates = [classes[index] for index in indices], [guess.estimate for guess in guesses]
            confidences = np.exp(known[np.arange(len(best)), best]).tolist()
        return Predictions(
            images,
            features,
            known,
            answers,
            confidences,
            estimates,
            classes,
            version,
            decision,
            [None] * len(images),
            [False] * len(images),
            lambda at: [],
        )
