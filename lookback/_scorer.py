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
        self._evaluated_in_task: dict[int, int] = {}
        for task, (start, end) in enumerate(zip([0, *plan.task_ends], plan.task_ends, strict=False)):
            busy = list(dict.fromkeys(plan.tick_of_row[plan.first_row(start) : plan.first_row(end)]))
            for step in range(1, evaluations + 1):
                self._evaluated_in_task[busy[math.ceil(len(busy) * step / evaluations) - 1]] = task
        self._holdout: tuple[list[bytes], NDArray[np.int64]] | None = None
        self._unusable: list[Row] = []

    def __call__(self, tick: int, model: Model, rows: Rows) -> None:
        if tick < self._plan.tick_count:
            rows["truth"] += [(truth.id, truth.label, truth.task) for truth in self._plan.truth(tick)]
        # Until an image has given the model its shape, a holdout image must not.
        if self._plan.holdout and tick in self._evaluated_in_task and len(model.network):
            rows["holdout"] += self._evaluate(tick, model)
            if tick + 1 == self._plan.tick_count:  # Only then, so that a resumed run does not list them twice.
                rows["rejected"] += self._unusable

    def _evaluate(self, tick: int, model: Model) -> list[Row]:
        plan, current_task = self._plan, self._evaluated_in_task[tick]
        inputs, labels = self._holdout = self._holdout or self._prepare(model)
        if not inputs:
            return []
        scores = np.concatenate(
            [model.log_probabilities(inputs[start : start + _CHUNK]) for start in range(0, len(inputs), _CHUNK)]
        )
        class_of_output = np.array([plan.classes.index(name) for name in model.classes], np.int64)
        task_of_output = np.array([plan.task_of_class.get(label, -1) for label in class_of_output.tolist()], np.int64)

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
        for row, id_ in enumerate(holdout.ids):
            try:
                data = holdout.images[row]
                inputs.append(model.prepare(data, digest(data)))
                usable.append(row)
            except BadRecordError as error:
                logger.warning("The holdout image %s is left out of the scores. %s", id_, error)
                self._unusable.append((id_, "holdout", error.reason, "image", str(error), None))
        return inputs, holdout.labels[usable]
