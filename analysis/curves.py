"""A run's course over the stream, and the mean course of several runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookback.analysis import measures
from lookback.analysis.charts import Line, Tasks, Values
from lookback.analysis.database import Database
from lookback.analysis.drawing import Pen
from lookback.analysis.intervals import reach_95

_TASKS = "SELECT min(position) AS start FROM scored WHERE task IS NOT NULL GROUP BY task ORDER BY task"


@dataclass(frozen=True)
class Curve:
    """Each array has one value per window."""

    window: int
    images: Values
    """Images seen by the window's end."""
    updates: Values
    accuracy: Values
    blind: Values
    tasks: Tasks
    past_tasks: list[dict[str, Any]]
    """The rows of `measures.PAST_TASKS`; none unless the run has several tasks and recorded its selections."""

    @property
    def past_task_share(self) -> float | None:
        chosen = sum(row["chosen"] for row in self.past_tasks)
        return sum(row["past"] for row in self.past_tasks) / chosen if chosen else None


def column(rows: Sequence[dict[str, Any]], key: str) -> Values:
    """Null becomes NaN."""
    return np.array([row[key] for row in rows], np.float64)


def read_curve(database: Database) -> Curve:
    size = measures.window_size(database.counts["predictions"])
    windows = database.rows(measures.windows(size))
    starts = [row["start"] for row in database.rows(_TASKS)]
    return Curve(
        window=size,
        images=column(windows, "start") + column(windows, "images"),
        updates=column(windows, "updates"),
        accuracy=column(windows, "accuracy"),
        blind=column(windows, "blind_accuracy"),
        tasks=Tasks(starts, database.counts["predictions"]),
        past_tasks=database.rows(measures.PAST_TASKS) if len(starts) > 1 and database.counts["selections"] else [],
    )


def mean_lines(name: str, curves: Sequence[Curve], pen: Pen) -> tuple[Line, Line]:
    """Mean accuracy against images seen, with its 95% interval, and against the mean of the updates spent."""
    images = np.unique(np.concatenate([curve.images for curve in curves]))
    accuracy, updates = np.full((2, len(curves), len(images)), np.nan)
    for row, curve in enumerate(curves):
        places = np.searchsorted(images, curve.images)
        accuracy[row, places], updates[row, places] = curve.accuracy, curve.updates
    known = np.ma.masked_invalid(accuracy)
    mean, runs = known.mean(axis=0).filled(np.nan), known.count(axis=0)
    band = None
    if len(curves) > 1:
        reach = reach_95(known.std(axis=0, ddof=1).filled(np.nan), runs)
        band = (np.clip(mean - reach, 0, 1), np.clip(mean + reach, 0, 1))
    return Line(name, images, mean, pen, band), Line(name, np.nanmean(updates, axis=0), mean, pen)


def shared_tasks(curves: Sequence[Curve]) -> Tasks | None:
    """The mean boundaries, if the curves agree on them to within a fiftieth of the stream."""
    starts = defaultdict(list)
    for curve in curves:
        for task, start in enumerate(curve.tasks.starts):
            starts[task].append(start)
    end = max(curve.tasks.end for curve in curves)
    if any(len(found) < len(curves) or np.std(found) > end / 50 for found in starts.values()):
        return None
    return Tasks([float(np.mean(found)) for found in starts.values()], end)
