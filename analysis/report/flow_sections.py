"""The sections of a run's page that say how its inputs flowed: delays, the pool, and where each one ended."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import Chart, Column, Item, Table
from lookback.analysis.runs.curves import Curve, column
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.inputs import counts_every_label, input_ends
from lookback.analysis.runs.replays import replays_history
from lookback.analysis.text import counted, percent

_BINS = 40
_POINTS = 500
_LONG_TAIL = 30
_DELAYS = """
SELECT count(*) AS labels, avg((delay_s = 0)::INT) AS at_once, avg(delay_s) AS mean_s, max(delay_s) AS longest_s,
    quantile_disc(delay_s, [0.5, 0.9, 0.99]) AS quantiles, min(delay_s) FILTER (delay_s > 0) AS shortest_s
FROM scored WHERE label IS NOT NULL
"""
_REJECTIONS = """
SELECT stage, kind, reason, count(*) AS inputs, min(detail) AS example
FROM rejected GROUP BY ALL ORDER BY inputs DESC, stage, kind, reason
"""


def delays(database: Database) -> Iterator[Item]:
    found = database.row(_DELAYS)
    if not found["labels"]:
        yield "No label has come."
        return
    found |= dict(zip(("median_s", "p90_s", "p99_s"), found["quantiles"], strict=True))
    spans = {
        "median_s": "Median",
        "mean_s": "Mean",
        "p90_s": "90% within",
        "p99_s": "99% within",
        "longest_s": "Longest",
    }
    columns = [Column("labels", "Labels", "count"), Column("at_once", "At once", "share")]
    columns += [Column(key, title, "seconds") for key, title in spans.items()]
    yield Table("delays", "The time from an image to the label that stands for it.", columns, [found])
    if found["longest_s"]:
        yield _delay_chart(database, found)


def _delay_chart(database: Database, found: dict[str, Any]) -> Chart:
    shortest, longest = found["shortest_s"], found["longest_s"]
    logarithmic = longest > _LONG_TAIL * max(found["median_s"], shortest)
    edges = np.geomspace(shortest, longest, _BINS + 1) if logarithmic else np.linspace(0, longest, _BINS + 1)
    fraction = (
        f"ln(delay_s / {shortest:.17e}) / ln({longest / shortest:.17e})" if logarithmic else f"delay_s / {longest:.17e}"
    )
    shares = np.zeros(_BINS)
    for row in database.rows(
        f"""
        SELECT least(floor({fraction} * {_BINS}), {_BINS - 1})::INT AS bin, count(*) AS labels
        FROM scored WHERE label IS NOT NULL AND delay_s {">" if logarithmic else ">="} 0 GROUP BY bin
        """
    ):
        shares[row["bin"]] = row["labels"] / found["labels"]
    left_out = ", without the labels that came at once" if logarithmic and found["at_once"] else ""
    draw = partial(charts.delay_histogram, edges_s=edges, shares=shares, logarithmic=logarithmic)
    return Chart("delay-distribution", f"The distribution of delays{left_out}.", draw, (9, 2.8))


def pool(database: Database, tick_s: float, window: int) -> Iterator[Item]:
    """Charts of the pool's size and age. `window` is the number of ticks that one row of `metrics` covers."""
    # End a replay's chart at its last image, where learning stops. Much later labels would squeeze the chart.
    learning = "tick <= (SELECT max(tick) FROM predictions)" if database.has_truth else "true"
    span = database.row(f"SELECT min(tick) AS first, max(tick) AS last FROM metrics WHERE {learning}")
    if span["first"] is None:
        yield "The pool has not been measured yet."
        return
    width = (span["last"] - span["first"]) // _POINTS + 1

    # A row of `metrics` carries its window's first tick, but measures the pool after the window's last tick.
    measured = f"tick - tick % {window} + {window - 1}"
    if database.has_truth:
        measured = f"least({measured}, (SELECT max(tick) FROM predictions))"

    def line(name: str, table: str, value: str, color: str) -> Line:
        # A rehearsal or a retraction takes nothing from the pool, so it says nothing about it.
        x, kept = (measured, learning) if table == "metrics" else ("tick", f"{learning} AND chosen > 0")
        rows = database.rows(
            f"SELECT avg({x}) AS x, avg({value}) AS y FROM {table} WHERE {kept} GROUP BY tick // {width} ORDER BY x"
        )
        return Line(name, (column(rows, "x") - span["first"]) * tick_s, column(rows, "y"), Pen(color))

    sizes = [line("Left waiting", "metrics", "pool_size", chart_style.BLUE)]
    ages = [line("Left waiting", "metrics", "pool_age_s", chart_style.BLUE)]
    if database.rows(f"FROM updates WHERE {learning} AND chosen > 0 LIMIT 1"):
        sizes.append(line("Before an update", "updates", "pool_size", chart_style.RED))
        ages.append(line("Chosen examples", "updates", "mean_age_s", chart_style.RED))
    draw = partial(charts.over_time, lines=sizes, y_title="Examples")
    yield Chart("pool-size", "The pool's size: labeled examples that wait for an update.", draw, (9, 2.6))
    draw = partial(charts.over_time, lines=ages, y_title="Mean age", y_in_seconds=True)
    yield Chart("pool-age", "The age of their images, and of those that updates chose.", draw, (9, 2.6))


def past_tasks(curve: Curve) -> Iterator[Item]:
    if curve.past_tasks:
        yield f"{percent(curve.past_task_share)} of the examples that updates took from the pool came from a past task."
        columns = [
            Column("task", "During task"),
            Column("chosen", "Examples chosen", "count"),
            Column("past", "From past tasks", "count"),
            Column("share", "Share", "share"),
        ]
        yield Table("past-tasks", "Replay and rehearsal are not counted.", columns, curve.past_tasks)


def inputs(database: Database, summary: dict[str, Any], window: int) -> Iterator[Item]:
    ends = input_ends(database, summary, window)
    images, labels = (
        counted(sum(ends[kind].values()), noun) for kind, noun in (("Images", "image"), ("Labels", "label"))
    )
    repeats = f", and {counted(summary['repeated'], 'repeat')} of either" * bool(summary["repeated"])
    yield f"This accounts for {images} and {labels}{repeats}. Each is in one row."
    if database.run_file["settings"]["live"] and summary["rejected"]:
        yield "An input that was rejected, and then mended and sent again, counts as two."
    if not counts_every_label(database):
        sent = "each change of an image's label" if replays_history(database.run_file) else "only an image's last label"
        yield (
            f"This replay sends {sent}. Its folder does not count the other rows of a label file, "
            "labels that never came, or images that --limit left out."
        )
    rows: list[dict[str, Any]] = [
        {"input": kind, "end": end, "count": count} for kind, found in ends.items() for end, count in found.items()
    ]
    caption = "Examples are not further inputs: they are the labeled images, on their way to an update."
    if drawn := [row for row in rows if row["count"]]:
        draw = partial(
            charts.bars,
            names=[f"{row['input']}: {row['end']}" for row in drawn],
            counts=[row["count"] for row in drawn],
            groups=[row["input"] for row in drawn],
        )
        yield Chart("inputs", caption, draw, (9, 0.4 + 0.3 * len(drawn)), on_page=False)
    columns = [Column("input", "Input"), Column("end", "End"), Column("count", "Count", "count")]
    yield Table("inputs", caption, columns, rows)
    if rejections := database.rows(_REJECTIONS):
        columns = [Column(key, key.capitalize()) for key in ("stage", "kind", "reason")]
        columns += [Column("inputs", "Inputs", "count"), Column("example", "For example")]
        yield Table("rejected", "Why inputs were rejected.", columns, rejections)
