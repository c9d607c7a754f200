"""The holdout measures. A[i][j] is the accuracy on task j's holdout images at the end of task i."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from lookback.analysis.runs.database import Database

_QUERY = """
SELECT tick, current_task, task_end, task,
    sum(correct) / sum(total) AS accuracy, sum(task_aware_correct) / sum(total) AS task_aware
FROM holdout WHERE total > 0 GROUP BY ALL ORDER BY tick, task
"""


@dataclass(frozen=True)
class Evaluation:
    """One scoring of the holdout set. Both kinds of accuracy are keyed by task."""

    tick: int
    current_task: int
    task_end: bool
    accuracy: dict[int, float] = field(default_factory=dict)
    task_aware: dict[int, float] = field(default_factory=dict)


def read_evaluations(database: Database) -> list[Evaluation]:
    found: dict[int, Evaluation] = {}
    for row in database.rows(_QUERY):
        evaluation = found.setdefault(row["tick"], Evaluation(row["tick"], row["current_task"], row["task_end"]))
        evaluation.accuracy[row["task"]] = row["accuracy"]
        evaluation.task_aware[row["task"]] = row["task_aware"]
    return list(found.values())


def holdout_measures(evaluations: list[Evaluation], finished: bool) -> dict[str, float | None]:
    """Every measure but the latest accuracy is defined over the whole stream, so it is None until the run ends."""
    final = evaluations if finished else []
    ends = [evaluation for evaluation in final if evaluation.task_end]
    return {
        "final_accuracy": _mean(ends[-1].accuracy.values()) if ends else None,
        "seen_average": _mean(_mean(a for task, a in e.accuracy.items() if task <= e.current_task) for e in ends),
        "all_average": _mean(_mean(e.accuracy.values()) for e in ends),
        "anytime_average": _mean(_mean(e.accuracy.values()) for e in final),
        "forgetting": _forgetting(ends) if ends else None,
        "task_aware_accuracy": _mean(ends[-1].task_aware.values()) if ends else None,
        "latest_holdout_accuracy": _mean(evaluations[-1].accuracy.values()) if evaluations else None,
    }


def _forgetting(ends: list[Evaluation]) -> float | None:
    last = ends[-1]
    return _mean(
        max(evaluation.accuracy.get(task, 0) for evaluation in ends) - accuracy
        for task, accuracy in last.accuracy.items()
        if task < last.current_task
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
