"""The first half of a tick: admits each new image, and answers it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError
from lookback.core.events import Encoded, Image
from lookback.core.image_bytes import ImageBytes
from lookback.core.settings.model import DecisionSettings
from lookback.learner.alerts.alerts import Alerts
from lookback.learner.alerts.looks import Look, looks_of
from lookback.learner.model.encoders.encoder import MOST_BYTES_AT_ONCE
from lookback.learner.model.encoders.inputs import Decoded, Decoding
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import Measured
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.prediction.accuracy_estimate import Estimator
from lookback.learner.prediction.class_prior import ClassPrior
from lookback.learner.prediction.decision import decide, novelties_and_unknown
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
        novelty: Novelty,
        alerts: Alerts,
        time_of: Callable[[Image, Tick], int],
    ) -> None:
        """`time_of` gives an image's time on the scale of the ticks."""
        self._model, self._decision, self._ledger, self._rejections = model, decision, ledger, rejections
        self._estimator, self._novelty, self._alerts, self._time_of = estimator, novelty, alerts, time_of
        self._fit = InputFit(model)
        self.class_prior = ClassPrior()

    def predict(self, tick: Tick) -> Predictions | None:
        """None if the tick has no new image that can be decoded."""
        encoder, spill = self._model.encoder, Spill(MOST_BYTES_AT_ONCE)
        entries: dict[str, Entry] = {}
        images: list[Image] = []
        features: list[ImageBytes] = []
        scores, measures, admitted = [], [], self._admit(tick, entries, images)
        for first in admitted:  # A crowded tick is taken in chunks, so that its inputs are never all in memory.
            decoded = [first, *itertools.islice(admitted, encoder.images_at_once - 1)]
            chunk, inputs = images[len(features) :], encoder.encode(decoded)
            chunk_scores, seen = self._model.perceive(inputs)
            if not features:
                self._novelty.begin(len(tick.images))
            measured = self._novelty.measure(seen)
            self._alerts.see(chunk, self._looks(chunk, decoded), measured)
            encoder.remember({image.encoded.digest: image.encoded.input for image in chunk if image.encoded})
            scores.append(chunk_scores)
            measures += [measured._replace(directions=measured.directions[:, :0].copy())] if measured else []
            features += spill.hold_all(inputs)
        predictions = None
        if images:
            predictions = self._answer(images, features, np.concatenate(scores), Measured.joined(measures), entries)
        self._ledger.put(entries)
        self._fit.check([image for image in images if not image.encoded], tick.index)
        return predictions

    def _looks(self, images: list[Image], decoded: list[Decoded]) -> Sequence[Look | None]:
        if not self._alerts.needs_pictures:
            return [None] * len(images)
        own = {at: image.data for at, image in enumerate(images) if not image.encoded}
        pictures = self._model.encoder.pictures([decoded[at] for at in own], list(own.values()))
        looks = iter(looks_of(pictures) if own else ())
        return [Look(*image.encoded.look) if image.encoded else next(looks) for image in images]

    def _admit(self, tick: Tick, entries: dict[str, Entry], images: list[Image]) -> Iterator[Decoded]:
        """Yield each new image that can be decoded, and add it to `images`. `entries` gets every changed entry."""
        known = self._ledger.find([image.id for image in tick.images])
        files = self._model.encoder.decode_each(bytes(image.data) for image in tick.images if not image.encoded)
        for image in tick.images:
            digest, decode = _as_decoding(image.encoded) if image.encoded else next(files)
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
        self,
        images: list[Image],
        features: list[ImageBytes],
        scores: NDArray[np.float32],
        measured: Measured | None,
        entries: dict[str, Entry],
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
        if measured and not self._model.settings.has_fixed_features:
            for entry, excess in zip(own, measured.excess.tolist(), strict=True):
                entry.excess = excess
        novelties, unknown = novelties_and_unknown(measured, len(images), decision)
        answers: list[Any] = [None] * len(images)
        confidences, estimates, doubt = answers.copy(), answers.copy(), self._alerts.doubt()
        if any(classes) and (rows := [at for at, is_unknown in enumerate(unknown) if not is_unknown]):
            best = decide(known, classes, decision)[rows]
            familiar = self._alerts.familiar_chances(measured.novelty[rows]) if doubt and measured else None
            guesses, chances = self._estimator.guess(scores[rows], best, familiar), np.exp(known[rows, best]).tolist()
            for at, index, guess, chance in zip(rows, best.tolist(), guesses, chances, strict=True):
                own[at].answer = answers[at] = classes[index]
                own[at].guess, confidences[at], estimates[at] = guess, chance, guess.estimate
        similar = self._novelty.similar(measured)
        return Predictions(
            images, features, known, answers, confidences, estimates, classes, version, decision,
            novelties, unknown, similar, None if doubt is None else not doubt,
        )  # fmt: skip


def _as_decoding(encoded: Encoded) -> Decoding:
    return encoded.digest, partial(Decoded, encoded.digest, encoded.input)
