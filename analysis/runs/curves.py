"""A run's accuracy curve over the stream, and the mean curve of several runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line, Tasks, Values
from lookback.analysis.runs import measures
from lookback.analysis.runs.database import Database
from lookback.analysis.sweeps.intervals import margin_95
from lookback.core.accuracy import accuracies

_TASKS = "SELECT min(position) AS start FROM scored WHERE task IS NOT NULL GROUP BY task ORDER BY task"


@dataclass(frozen=True)
class Curve:
    """A run's accuracy in consecutive windows of images. Each array has one value per window."""

    window: int
    middles: Values
    """Images seen by the window's middle."""
    updates: Values
    """Updates made by the window's end."""
    accuracy: Values
    cumulative: Values
    """The accuracy on all scored images up to the window's end."""
    blind: Values
    tasks: Tasks
    past_tasks: list[dict[str, Any]]
    """The rows of `measures.PAST_TASKS`. Empty unless the run has several tasks and recorded its selections."""
    estimate: Values = field(default_factory=lambda: np.empty(0))
    answered: Values = field(default_factory=lambda: np.empty(0))
    """The accuracy of the images that got an answer, which is what `estimate` estimates."""

    @property
    def past_task_share(self) -> float | None:
        chosen = sum(row["chosen"] for row in self.past_tasks)
        return sum(row["past"] for row in self.past_tasks) / chosen if chosen else None


def column(rows: Sequence[dict[str, Any]], key: str) -> Values:
    """One column of a query's rows as an array, with NaN for null."""
    return np.array([row[key] for row in rows], np.float64)


def read_curve(database: Database) -> Curve:
    size = measures.window_size(database.counts["predictions"])
    windows = database.rows(measures.windows(size))
    starts = [row["start"] for row in database.rows(_TASKS)]
    accuracy, scored = column(windows, "accuracy"), column(windows, "scored")
    return Curve(
        window=size,
        middles=column(windows, "start") + column(windows, "images") / 2,
        updates=column(windows, "updates"),
        accuracy=accuracy,
        cumulative=accuracies(np.nancumsum(accuracy * scored), np.cumsum(scored)),
        blind=column(windows, "blind_accuracy"),
        tasks=Tasks(starts, database.counts["predictions"]),
        past_tasks=database.rows(measures.PAST_TASKS) if len(starts) > 1 and database.counts["selections"] else [],
        estimate=column(windows, "estimated_accuracy"),
        answered=column(windows, "answered_accuracy"),
    )


def mean_lines(name: str, curves: Sequence[Curve], pen: Pen) -> tuple[Line, Line]:
    """Two lines of means over `curves`: windowed accuracy by images seen, and cumulative accuracy by updates made."""
    middles = np.unique(np.concatenate([curve.middles for curve in curves]))
    accuracy, cumulative, updates = np.full((3, len(curves), len(middles)), np.nan)
    for row, curve in enumerate(curves):
        indices = np.searchsorted(middles, curve.middles)
        accuracy[row, indices], cumulative[row, indices] = curve.accuracy, curve.cumulative
        updates[row, indices] = curve.updates
    return _mean_line(name, middles, accuracy, pen), _mean_line(name, np.nanmean(updates, axis=0), cumulative, pen)


def _mean_line(name: str, x: Values, shares: Values, pen: Pen) -> Line:
    """`shares` has a row for each run. With several runs, the line's band is the mean's 95% interval."""
    known = np.ma.masked_invalid(shares)
    mean = known.mean(axis=0).filled(np.nan)
    if len(shares) == 1:
        return Line(name, x, mean, pen)
    margin = margin_95(known.std(axis=0, ddof=1).filled(np.nan), known.count(axis=0))
    return Line(name, x, mean, pen, (np.clip(mean - margin, 0, 1), np.clip(mean + margin, 0, 1)))


def shared_tasks(curves: Sequence[Curve]) -> Tasks | None:
    """The mean task boundaries, or None if the curves differ on them by more than a fiftieth of the stream."""
    starts = defaultdict(list)
    for curve in curves:
        for task, start in enumerate(curve.tasks.starts):
            starts[task].append(start)
    end = max(curve.tasks.end for curve in curves)
    if any(len(found) < len(curves) or np.std(found) > end / 50 for found in starts.values()):
        return None
    return Tasks([float(np.mean(found)) for found in starts.values()], end)
