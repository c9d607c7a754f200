"""The sections of a run's page that say how well the model predicted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import MEASURES, Chart, Column, HeatMap, Item, Table, known_measures
from lookback.analysis.runs import measures
from lookback.analysis.runs.curves import Curve
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.estimate import untrusted_stretches
from lookback.analysis.runs.holdout import Evaluation
from lookback.analysis.text import counted

NOTHING_SCORED = "No image has a known class yet, so there is nothing to score."
_TASK_CLASSES = "SELECT task, list(DISTINCT label ORDER BY label) AS classes FROM holdout GROUP BY task ORDER BY task"


def accuracy(database: Database, curve: Curve, evaluations: list[Evaluation]) -> Iterator[Item]:
    if np.isnan(curve.accuracy).all():
        yield NOTHING_SCORED
        return
    model = Line("Model", curve.middles, curve.accuracy, Pen(chart_style.BLUE))
    lines = [model, Line("Blind baseline", curve.middles, curve.blind, Pen(chart_style.GREY))]
    if evaluations:
        lines.insert(0, _holdout_line(database, evaluations))
    against = "the truth" if database.has_truth else "the labels that came"
    yield Chart(
        "accuracy-over-time",
        f"Accuracy on arrival in windows of {curve.window:,} images, against {against}. "
        "An image with no known class is left out, and one with no answer counts as wrong. "
        "The blind baseline ignores the image and answers with the newest label.",
        partial(charts.shares, lines=lines, x_title="Images seen", y_title="Accuracy", tasks=curve.tasks),
    )
    spent = [Line("Model", curve.updates, curve.cumulative, model.pen)]
    yield Chart(
        "accuracy-against-updates",
        "Accuracy on all scored images so far, against the updates made by then.",
        partial(charts.shares, lines=spent, x_title="Updates spent", y_title="Cumulative accuracy", mark_ends=True),
    )
    windows = database.rows(measures.windows(curve.window))
    columns = [Column(key, key.capitalize(), "count") for key in ("start", "images", "labeled", "tick", "updates")]
    columns += [Column("accuracy", "Accuracy", "share"), Column("blind_accuracy", "Blind", "share")]
    columns += [MEASURES["scored"], Column("estimated_accuracy", "Estimated", "share")]
    yield Table("windows", "The numbers of each window.", columns, windows, shown=0)


def estimate(database: Database, summary: dict[str, Any], curve: Curve) -> Iterator[Item]:
    if np.isnan(curve.estimate).all():
        return
    lines = [Line("Estimated", curve.middles, curve.estimate, Pen(chart_style.RED))]
    lines += [Line("Measured", curve.middles, curve.answered, Pen(chart_style.BLUE))] * bool(summary["scored_answers"])
    stretches = untrusted_stretches(database)
    caption = (
        f"The share of answers that were right, in windows of {curve.window:,} images: as estimated on arrival, "
        "without their labels, and as measured on those that were scored."
    )
    caption += " Where it is hatched, the estimate could not be trusted." * bool(stretches)
    yield Chart("estimated-accuracy", caption, partial(charts.estimate, lines=lines, untrusted=stretches))
    if stretches:
        columns = [Column("first", "From image", "count"), Column("last", "To image", "count")]
        rows = [{"first": start + 1, "last": stop} for start, stop in stretches]
        caption = f"The estimate could not be trusted for {counted(summary['untrusted_estimates'], 'image')}."
        yield Table("untrusted", caption, columns, rows, shown=10)


def _holdout_line(database: Database, evaluations: list[Evaluation]) -> Line:
    x = np.array(database.images_before([evaluation.tick + 1 for evaluation in evaluations]), np.float64)
    y = np.array([np.mean(list(evaluation.accuracy.values())) for evaluation in evaluations])
    return Line("Holdout, all tasks", x, y, Pen(chart_style.RED), dots=True)


def holdout(database: Database, summary: dict[str, Any], evaluations: list[Evaluation]) -> Iterator[Item]:
    if not evaluations and (database.run_file.get("data") or {}).get("holdout_images"):
        yield "The holdout set has not been scored yet."
        return
    if not evaluations:
        yield "Nothing has been scored on a holdout set. That takes a replay of data with a test split, or --holdout."
        return
    keys = "final_accuracy seen_average all_average anytime_average forgetting task_aware_accuracy"
    if columns := known_measures([summary], keys):
        yield Table("holdout", "Holdout measures. Task-aware scoring is told each image's task.", columns, [summary])
    else:
        yield "The holdout measures are defined over the whole stream, and so are unknown until it ends."
    ends, tasks = [evaluation for evaluation in evaluations if evaluation.task_end], sorted(evaluations[0].accuracy)
    if len(tasks) == 1:
        yield "The stream is one task, so there is no task matrix and nothing to forget."
    elif ends:
        cells = np.array([[end.accuracy.get(task) for task in tasks] for end in ends], np.float64)
        held = {row["task"]: ", ".join(row["classes"]) for row in database.rows(_TASK_CLASSES)}
        after = [f"{end.current_task} ({held.get(end.current_task, 'no holdout')})" for end in ends]
        on = [str(task) for task in tasks]
        caption = "The task matrix: holdout accuracy on each task at the end of each task, in percent. Blank is 0."
        draw = partial(charts.matrix, cells=cells, rows=after, columns=on, y_title="After task", x_title="On task")
        yield Chart("task-matrix", caption, draw, (7.5, 3.8), on_page=False)
        shares = np.nan_to_num(cells)
        yield HeatMap("task-matrix", caption, "After task \\ on task", after, on, np.round(100 * shares), shares)
        named = [{"task": task, "classes": classes} for task, classes in held.items()]
        yield Table("tasks", "The classes of each task.", [Column("task", "Task"), Column("classes", "Classes")], named)
        columns = [Column("after_task", "After task"), *(Column(f"task_{t}", f"Task {t}", "share") for t in tasks)]
        rows = [{"after_task": e.current_task} | {f"task_{t}": a for t, a in e.accuracy.items()} for e in ends]
        yield Table("task-matrix", caption, columns, rows, shown=None)
