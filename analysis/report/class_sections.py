"""The section of a run's page that says how well each class was predicted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import charts
from lookback.analysis.report.accuracy_sections import NOTHING_SCORED
from lookback.analysis.report.page import SHOWN, Chart, Column, HeatMap, Item, Table
from lookback.analysis.runs.database import Database

_PAIRS = "SELECT actual, predicted, unknown, count(*) AS images FROM scored WHERE actual IS NOT NULL GROUP BY ALL"
_MISTAKES = f"FROM ({_PAIRS}) WHERE actual <> predicted ORDER BY images DESC, actual, predicted LIMIT $1"
_MOST_MISTAKES = 2500
"""Enough for every pair of the classes that the confusion matrix can show."""


def classes(database: Database, summary: dict[str, Any]) -> Iterator[Item]:
    rows = [{"class": name} | row for name, row in summary["per_class"].items()]
    if not rows:
        yield NOTHING_SCORED
        return
    many = len(rows) > SHOWN
    if many:
        rows.sort(key=lambda row: row["correct"] - row["images"])
    columns = [
        Column("class", "Class"),
        *(Column(key, key.capitalize(), "count") for key in ("images", "predicted", "correct")),
        *(Column(key, key.capitalize(), "share") for key in ("precision", "recall")),
    ]
    caption = f"Precision and recall among the scored images{', most mistakes first' if many else ''}."
    yield Table("classes", caption, columns, rows)
    if found := database.rows(_MISTAKES, _MOST_MISTAKES):
        columns = [Column("actual", "Class"), Column("predicted", "Taken for"), Column("images", "Images", "count")]
        caption = "Mistakes, the commonest first." + " Rarer ones are left out." * (len(found) == _MOST_MISTAKES)
        yield Table("mistakes", caption, columns, found, shown=10)
    yield from _confusion(database, [row["class"] for row in rows[:SHOWN]], many)


def _confusion(database: Database, names: list[str], many: bool) -> Iterator[Item]:
    titles = [*names, "(another class)", "(unknown)", "(no answer)"]
    other, unknown, unanswered = range(len(names), len(titles))
    indices = {name: index for index, name in enumerate(names)}
    counts = np.zeros((len(names), len(titles)))
    for pair in database.rows(f"FROM ({_PAIRS}) WHERE list_contains($1::class_name[], actual)", names):
        no_class = unknown if pair["unknown"] else unanswered
        answer = no_class if pair["predicted"] is None else indices.get(pair["predicted"], other)
        counts[indices[pair["actual"]], answer] += pair["images"]
    kept = [index for index in range(len(titles)) if index < other or counts[:, index].any()]
    columns, counts = [titles[index] for index in kept], counts[:, kept]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    scope = f"the {len(names)} classes with the most mistakes" if many else "each class"
    caption = f"The confusion matrix: the answers given for {scope}"
    legend = "Each cell counts images, and is shaded by their share of its row."
    yield HeatMap("confusion-matrix", f"{caption}. {legend}", "Class \\ answer", names, columns, counts, shares)
    draw = partial(charts.matrix, cells=shares, rows=names, columns=columns, y_title="Class", x_title="Predicted")
    side = min(3.2 + 0.25 * len(names), 10.5) + 0.04 * min(max(map(len, names)), charts.LONGEST_TICK)
    yield Chart("confusion-matrix", f"{caption}, in percent of its images.", draw, (side + 1.5, side), on_page=False)
