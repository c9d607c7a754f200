"""The sections of a run's page that say how well the model predicted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import Chart, Column, Item, Table, known_measures
from lookback.analysis.runs import measures
from lookback.analysis.runs.curves import Curve, column
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.holdout import Evaluation
from lookback.analysis.text import printable

_MOST_CLASSES = 24
_MOST_SOURCE_LINES = 6
_NO_SOURCE = "(no source)"
_NOTHING_SCORED = "No image has a known class yet, so there is nothing to score."
_TASK_CLASSES = "SELECT task, list(DISTINCT label ORDER BY label) AS classes FROM holdout GROUP BY task ORDER BY task"
_PAIRS = "SELECT actual, predicted, count(*) AS images FROM scored WHERE actual IS NOT NULL GROUP BY ALL"


def accuracy(database: Database, curve: Curve, evaluations: list[Evaluation]) -> Iterator[Item]:
    if np.isnan(curve.accuracy).all():
        yield _NOTHING_SCORED
        return
    model = Line("Model", curve.middles, curve.accuracy, Pen(chart_style.BLUE))
    lines = [model, Line("Blind baseline", curve.middles, curve.blind, Pen("#bbbbbb"))]
    if evaluations:
        lines.insert(0, _holdout_line(database, evaluations))
    against = "the truth" if database.has_truth else "the labels that came"
    yield Chart(
        "accuracy-over-time",
        f"Accuracy on arrival in windows of {curve.window:,} images, against {against}. "
        "The blind baseline ignores the image and answers with the newest label.",
        partial(charts.shares, lines=lines, x_title="Images seen", y_title="Accuracy", tasks=curve.tasks),
    )
    spent = [Line("Model", curve.updates, curve.cumulative, model.pen)]
    yield Chart(
        "accuracy-against-updates",
        "Accuracy on all images so far, against the updates made by then.",
        partial(charts.shares, lines=spent, x_title="Updates spent", y_title="Cumulative accuracy", mark_ends=True),
    )
    columns = [Column(key, key.capitalize(), "count") for key in ("start", "images", "labeled", "tick", "updates")]
    columns += [Column("accuracy", "Accuracy", "share"), Column("blind_accuracy", "Blind", "share")]
    yield Table("windows", "Windowed accuracy.", columns, database.rows(measures.windows(curve.window)), shown=0)


def _holdout_line(database: Database, evaluations: list[Evaluation]) -> Line:
    ticks = database.rows(
        """
        SELECT evaluated.tick, coalesce(images, 0) AS images FROM (SELECT DISTINCT tick FROM holdout) evaluated
        ASOF LEFT JOIN (SELECT tick, max(position) + 1 AS images FROM scored GROUP BY tick) seen USING (tick)
        """
    )
    images = {row["tick"]: row["images"] for row in ticks}
    x = np.array([images[evaluation.tick] for evaluation in evaluations], np.float64)
    y = np.array([np.mean(list(evaluation.accuracy.values())) for evaluation in evaluations])
    return Line("Holdout, all tasks", x, y, Pen(chart_style.RED), dots=True)


def holdout(database: Database, summary: dict[str, Any], evaluations: list[Evaluation]) -> Iterator[Item]:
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
        after = [f"{end.current_task} ({printable(held.get(end.current_task, 'no holdout'), 28)})" for end in ends]
        on = [str(task) for task in tasks]
        caption = "The task matrix: holdout accuracy on each task at the end of each task, in percent. Blank is 0."
        draw = partial(
            charts.matrix, cells=cells, rows=after, columns=on, y_title="After task", x_title="On task", longest=36
        )
        yield Chart("task-matrix", caption, draw, (7.5, 3.8))
        named = [{"task": task, "classes": classes} for task, classes in held.items()]
        yield Table("tasks", "The classes of each task.", [Column("task", "Task"), Column("classes", "Classes")], named)
        columns = [Column("after_task", "After task"), *(Column(f"task_{t}", f"Task {t}", "share") for t in tasks)]
        rows = [{"after_task": e.current_task} | {f"task_{t}": a for t, a in e.accuracy.items()} for e in ends]
        yield Table("task-matrix", caption, columns, rows, shown=0)


def classes(database: Database, summary: dict[str, Any]) -> Iterator[Item]:
    rows = [{"class": name} | row for name, row in summary["per_class"].items()]
    if not rows:
        yield _NOTHING_SCORED
        return
    many = len(rows) > _MOST_CLASSES
    if many:
        rows.sort(key=lambda row: row["correct"] - row["images"])
    names = [row["class"] for row in rows[:_MOST_CLASSES]]
    yield _confusion(database, names, many)
    columns = [
        Column("class", "Class"),
        *(Column(key, key.capitalize(), "count") for key in ("images", "predicted", "correct")),
        *(Column(key, key.capitalize(), "share") for key in ("precision", "recall")),
    ]
    yield Table("classes", f"Precision and recall{', most mistakes first' if many else ''}.", columns, rows)
    mistakes = f"FROM ({_PAIRS}) WHERE actual <> predicted ORDER BY images DESC, actual, predicted LIMIT 10"
    if found := database.rows(mistakes):
        columns = [Column("actual", "Class"), Column("predicted", "Taken for"), Column("images", "Images", "count")]
        yield Table("mistakes", "The commonest mistakes.", columns, found)


def _confusion(database: Database, names: list[str], many: bool) -> Chart:
    other, unanswered = len(names), len(names) + 1
    indices: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    counts = np.zeros((len(names), len(names) + 2))
    for pair in database.rows(f"FROM ({_PAIRS}) WHERE list_contains($1::class_name[], actual)", names):
        answer = unanswered if pair["predicted"] is None else indices.get(pair["predicted"], other)
        counts[indices[pair["actual"]], answer] += pair["images"]
    kept = [index for index in range(len(names) + 2) if index < other or counts[:, index].any()]
    titles = [*names, "(other)", "(none)"]
    draw = partial(
        charts.matrix,
        cells=counts[:, kept] / np.maximum(counts.sum(axis=1, keepdims=True), 1),
        rows=names,
        columns=[titles[index] for index in kept],
        y_title="Class",
        x_title="Predicted",
    )
    scope = f"the {len(names)} classes with the most mistakes" if many else "each class"
    side = min(3.2 + 0.25 * len(names), 7.5)
    caption = f"The confusion matrix: the answers given for {scope}, in percent of its images."
    return Chart("confusion-matrix", caption, draw, (side + 1.5, side))


def sources(database: Database, summary: dict[str, Any], curve: Curve) -> Iterator[Item]:
    found = summary["by_source"]
    if not found:
        return
    measure = "online_accuracy" if database.has_truth else "observed_accuracy"
    rows = [{"source": name or _NO_SOURCE} | row for name, row in found.items()]
    rows.sort(key=lambda row: (row[measure] is None, row[measure], -row["images"]))
    keys = "images labeled online_accuracy observed_accuracy blind_accuracy balanced_accuracy mean_delay_s"
    yield Table(
        "sources", "Sources, the least accurate first.", [Column("source", "Source"), *known_measures(rows, keys)], rows
    )

    busiest = sorted(found, key=lambda name: -found[name]["images"])[:_MOST_SOURCE_LINES]
    if len(busiest) > 1 and summary[measure] is not None:
        # Widen the windows until the quietest of these sources has about `measures.WINDOW` images in each.
        size = curve.window * max(
            1, round(measures.WINDOW * summary["images"] / found[busiest[-1]]["images"] / curve.window)
        )
        windows = database.rows(
            f"FROM ({measures.windows(size, True)}) WHERE list_contains($1::source_name[], source) ORDER BY start",
            busiest,
        )
        lines = []
        for name, pen in chart_style.pens(busiest).items():
            own = [row for row in windows if row["source"] == name]
            starts = column(own, "start")
            middles = (starts + np.minimum(starts + size, summary["images"])) / 2
            lines.append(Line(name or _NO_SOURCE, middles, column(own, "accuracy"), pen))
        yield Chart(
            "accuracy-by-source",
            f"Accuracy of the {len(lines)} busiest sources, in windows of {size:,} images of the whole stream.",
            partial(charts.shares, lines=lines, x_title="Images seen", y_title="Accuracy", tasks=curve.tasks),
        )
