"""Writes the `truth` and `holdout` tables. It knows the plan; the model and the strategy never do."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError
from lookback.core.events import digest
from lookback.learner.model import Model
from lookback.learner.rows import Row, Rows
from lookback.producers.plan import Plan

logger = logging.getLogger(__name__)

_CHUNK = 512


class Scorer:
    def __init__(self, plan: Plan, evaluations: int) -> None:
        self._plan = plan
        self._evaluated_in_task = {
            start + math.ceil((end - start) * step / evaluations) - 1: task
            for task, (start, end) in enumerate(zip([0, *plan.task_ends], plan.task_ends, strict=False))
            for step in range(1, evaluations + 1)
        }
        self._holdout: tuple[list[bytes], NDArray[np.int64]] | None = None

    def __call__(self, tick: int, model: Model, rows: Rows) -> None:
        if tick < self._plan.tick_count:
            rows["truth"] += [(truth.id, truth.label, truth.task) for truth in self._plan.truth(tick)]
        # Until an image has given the model its shape, a holdout image must not.
        if self._plan.holdout and tick in self._evaluated_in_task and len(model.network):
            rows["holdout"] += self._evaluate(tick, model)

    def _evaluate(self, tick: int, model: Model) -> list[Row]:
        plan, current_task = self._plan, self._evaluated_in_task[tick]
        inputs, labels = self._holdout = self._holdout or self._prepare(model)
        if not inputs:
            return []
        scores = np.concatenate(
            [model.log_probabilities(inputs[start : start + _CHUNK]) for start in range(0, len(inputs), _CHUNK)]
        )
        class_of_output = np.array([plan.classes.index(name) for name in model.classes], np.int64)
        task_of_output = np.array([plan.task_of_class[label] for label in class_of_output.tolist()], np.int64)

        def correct(label: int, outputs: NDArray[np.intp]) -> int:
            if not len(outputs):
                return 0
            best = outputs[scores[labels == label][:, outputs].argmax(axis=1)]
            return int((class_of_output[best] == label).sum())

        return [
            (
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

    def _prepare(self, model: Model) -> tuple[list[bytes], NDArray[np.int64]]:
        holdout = self._plan.holdout
        assert holdout
        inputs, usable = [], []
        for row, data in enumerate(holdout.images):
            try:
                inputs.append(model.prepare(data, digest(data)))
                usable.append(row)
            except BadRecordError as error:
                logger.warning("The holdout image %s is left out of the scores. %s", holdout.ids[row], error)
        return inputs, holdout.labels[usable]
