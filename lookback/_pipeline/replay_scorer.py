"""Writes the `truth` and `holdout` tables. It knows the plan; the model and the strategy never do."""

import logging
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lookback.core.accuracy import is_correct
from lookback.core.errors import BadRecordError
from lookback.core.events import digest
from lookback.core.formats.tables import HoldoutRow, RejectedRow, TruthRow
from lookback.core.settings.schema import Settings
from lookback.learner.model.model import Model
from lookback.learner.prediction.decision import decide
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.storage.rows import Rows
from lookback.producers.replay.plan import Plan

logger = logging.getLogger(__name__)

_CHUNK = 512
_MOST_BYTES_HELD = 256 << 20


class Scorer:
    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan, self._decision, evaluations = plan, settings.decision, settings.tasks.evaluations
        self._evaluated_in_task: dict[int, int] = {}
        for task, (start, end) in enumerate(zip([0, *plan.task_ends], plan.task_ends, strict=False)):
            busy = list(dict.fromkeys(plan.tick_of_row[plan.first_row(start) : plan.first_row(end)]))
            for step in range(1, evaluations + 1):
                self._evaluated_in_task[busy[math.ceil(len(busy) * step / evaluations) - 1]] = task
        self._held: list[tuple[list[bytes], list[int]]] = []
        self._held_bytes = 0
        self._unusable: dict[str, RejectedRow] = {}

    def __call__(self, tick: int, made: Predictions | None, model: Model, rows: Rows) -> None:
        if tick < self._plan.tick_count:
            answers = dict(zip([image.id for image in made.images], made.answers, strict=True)) if made else {}
            rows.of(TruthRow).extend(
                TruthRow(id_, label, task, time, is_correct(answers[id_], label) if id_ in answers else None)
                for id_, time, label, task, _ in self._plan.truth(tick)
            )
        # A holdout image must never be the one that gives the encoder its shape.
        if self._plan.holdout and tick in self._evaluated_in_task and model.encoder.is_built:
            rows.of(HoldoutRow).extend(self._evaluate(tick, model))
            if tick + 1 == self._plan.tick_count:  # Only at the end, so that a resumed run does not list them twice.
                rows.of(RejectedRow).extend(self._unusable.values())

    def _evaluate(self, tick: int, model: Model) -> list[HoldoutRow]:
        plan, current_task = self._plan, self._evaluated_in_task[tick]
        assert plan.holdout
        parts = [(model.log_probabilities(inputs), rows) for inputs, rows in self._chunks(model) if rows]
        if not parts:
            return []
        scores = np.concatenate([part for part, _ in parts])
        labels = plan.holdout.labels[np.concatenate([rows for _, rows in parts])]
        # A trained model may know other classes too.
        indices: dict[str | None, int] = {name: index for index, name in enumerate(plan.classes)}
        class_of_output = np.array([indices.get(name, -1) for name in model.classes.answers], np.int64)
        task_of_output = np.array([plan.task_of_class.get(label, -1) for label in class_of_output.tolist()], np.int64)

        def correct(label: int, outputs: NDArray[np.intp]) -> int:
            if not len(outputs):
                return 0
            names = [model.classes.answers[output] for output in outputs.tolist()]
            best = outputs[decide(scores[labels == label][:, outputs], names, self._decision)]
            return int((class_of_output[best] == label).sum())

        return [
            HoldoutRow(
                tick,
                task := plan.task_of_class[label],
                plan.classes[label],
                correct(label, np.arange(len(class_of_output))),
                int((labels == label).sum()),
                correct(label, np.flatnonzero(task_of_output == task)),
                current_task,
                tick + 1 == plan.task_ends[current_task],
            )
            for label in np.unique(labels).tolist()
        ]

    def _chunks(self, model: Model) -> Iterator[tuple[list[bytes], list[int]]]:
        """The holdout's inputs with their rows. As many are kept for the next evaluation as fit."""
        assert self._plan.holdout
        yield from self._held
        total, step = len(self._plan.holdout), min(_CHUNK, model.encoder.images_at_once)
        for start in range(len(self._held) * step, total, step):
            chunk = self._prepare(model, range(start, min(start + step, total)))
            self._held_bytes += sum(map(len, chunk[0]))
            if self._held_bytes <= _MOST_BYTES_HELD:
                self._held.append(chunk)
            yield chunk

    def _prepare(self, model: Model, rows: range) -> tuple[list[bytes], list[int]]:
        holdout = self._plan.holdout
        assert holdout
        decoded, usable = [], []
        for row in rows:
            try:
                data = holdout.images[row]
                decoded.append(model.encoder.decode(data, digest(data)))
                usable.append(row)
            except BadRecordError as error:
                if (id_ := holdout.ids[row]) not in self._unusable:
                    logger.warning("The holdout image %s is left out of the scores. %s", id_, error)
                    self._unusable[id_] = RejectedRow(id_, "holdout", error.reason, "image", str(error), None)
        return model.encoder.encode(decoded), usable
