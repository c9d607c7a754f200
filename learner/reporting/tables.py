"""Writes the rows of the tables `predictions` and `labels`."""

from collections.abc import Sequence

from lookback.core.formats.tables import LabelRow, PredictionRow
from lookback.core.times import FOREVER, SECOND
from lookback.learner.labels import LabelChange
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick


class Tables:
    def __init__(self, rows: Rows) -> None:
        self._predictions, self._labels = rows.of(PredictionRow), rows.of(LabelRow)
        self.newest_label: tuple[int, str | None] = (-FOREVER, None)
        """The time and label of the newest labeled image. That label is the blind baseline's answer."""

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        version, blind = made.model_version, self.newest_label[1]
        columns = made.images, made.answers, made.confidences, made.estimates, made.novelties, made.unknown
        self._predictions += [
            PredictionRow(
                image.id,
                tick.index,
                image.time,
                image.source,
                answer,
                confidence,
                version,
                blind,
                estimate,
                novelty,
                unknown,
            )
            for image, answer, confidence, estimate, novelty, unknown in zip(*columns, strict=True)
        ]

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        for change in changes:
            pair = change.pair
            self._labels.append(
                LabelRow(
                    pair.id,
                    tick.index,
                    pair.label_time,
                    pair.label,
                    pair.delay / SECOND,
                    None if pair.label is None else change.loss,
                    change.revision,
                    change.replaces,
                    pair.image_time,
                    change.predicted,
                )
            )
            if tick.learn and pair.label is not None and change.image_time >= self.newest_label[0]:
                self.newest_label = (min(change.image_time, tick.time), pair.label)
