"""The sections of a run's page that set its sources side by side, and list its alerts."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import Chart, Column, Item, Table, known_measures
from lookback.analysis.runs import measures
from lookback.analysis.runs.curves import Curve, column
from lookback.analysis.runs.database import Database
from lookback.analysis.runs.replays import has_real_times
from lookback.analysis.runs.wording import USUAL_UNFAMILIAR
from lookback.analysis.text import counted, percent, source_name
from lookback.core.events import UNFAMILIAR

_MOST_LINES = 6


def alerts(database: Database, summary: dict[str, Any]) -> Iterator[Item]:
    if not summary["alerts"]:
        return
    rows = [
        alert
        | {"source": alert["source"] or "(whole run, or no source)", "state": "ended" if alert["ended"] else "open"}
        for alert in reversed(summary["alerts"])
    ]
    columns = [Column(key, key.capitalize()) for key in ("source", "kind", "state")]
    columns.append(Column("detail", "What was seen"))
    columns += [Column("images_at_start", "From image", "count"), Column("images_at_end", "To image", "count")]
    if has_real_times(database.run_file):
        columns += [Column("began", "Began (UTC)", "time"), Column("ended", "Ended (UTC)", "time")]
    columns.append(Column("end_detail", "Why it ended"))
    columns = [one._replace(may_be_blank=True) for one in columns]
    yield Table("alerts", "Alerts, the newest first. Images are counted over the whole stream.", columns, rows)


def sources(database: Database, summary: dict[str, Any], curve: Curve) -> Iterator[Item]:
    if not summary["by_source"]:
        return
    measure = "online_accuracy" if database.has_truth else "observed_accuracy"
    rows = [{"source": source_name(name)} | row for name, row in summary["by_source"].items()]
    rows.sort(key=lambda row: (row[measure] is None, row[measure], -row["images"]))
    keys = "images scored labeled online_accuracy observed_accuracy blind_accuracy balanced_accuracy mean_delay_s"
    columns = [Column("source", "Source"), *known_measures(rows, keys)]
    yield Table("sources", "Sources, the least accurate first.", columns, rows)
    if len(rows) > 1 and summary[measure] is not None:
        lines, scope = _lines(database, summary, curve, "accuracy", "scored")
        draw = partial(charts.shares, lines=lines, x_title="Images seen", y_title="Accuracy", tasks=curve.tasks)
        yield Chart("accuracy-by-source", f"Accuracy {scope}.", draw)


def novelty(database: Database, summary: dict[str, Any], curve: Curve) -> Iterator[Item]:
    if summary["unfamiliar_share"] is None:
        return
    yield (
        f"Unfamiliar, with a novelty above {UNFAMILIAR}: {counted(summary['unfamiliar'], 'image')}. "
        f"That is {percent(summary['unfamiliar_share'])} of those that have a novelty; {USUAL_UNFAMILIAR}."
    )
    if rows := [{"source": source_name(name)} | row for name, row in summary["by_source"].items()]:
        rows.sort(key=lambda row: -(row["unfamiliar_share"] or 0))
        keys = "images mean_novelty unfamiliar unfamiliar_share unknown"
        columns = [Column("source", "Source"), *known_measures(rows, keys)]
        yield Table("novelty", "Novelty by source, the most unfamiliar first.", columns, rows)
    lines, scope = _lines(database, summary, curve, "unfamiliar_share", "images")
    draw = partial(charts.shares, lines=lines, x_title="Images seen", y_title="Unfamiliar", tasks=curve.tasks)
    yield Chart("novelty-over-time", f"The share of unfamiliar images {scope}.", draw)


def _lines(
    database: Database, summary: dict[str, Any], curve: Curve, measure: str, weight: str
) -> tuple[list[Line], str]:
    """A line of `measure` for each of the sources with the most of `weight`, and a phrase that says what is drawn."""
    found = summary["by_source"] or {"": summary}
    busiest = sorted((name for name in found if found[name][weight]), key=lambda name: -found[name][weight])
    busiest = busiest[:_MOST_LINES]
    # Widen the windows until the quietest of these sources has about `measures.WINDOW` images in each.
    wanted = measures.WINDOW * summary["images"] / found[busiest[-1]]["images"]
    size = curve.window * max(1, round(wanted / curve.window))
    windows = database.rows(
        f"FROM ({measures.windows(size, True)}) WHERE list_contains($1::source_name[], source) ORDER BY start", busiest
    )
    # A source has the same colour in each chart.
    pens = chart_style.pens(list(found) if len(found) <= _MOST_LINES else sorted(busiest))
    lines = []
    for name in sorted(busiest):
        own = [row for row in windows if row["source"] == name]
        starts = column(own, "start")
        middles = (starts + np.minimum(starts + size, summary["images"])) / 2
        lines.append(Line(source_name(name) if len(found) > 1 else "All", middles, column(own, measure), pens[name]))
    which = "each source" if len(found) <= _MOST_LINES else f"the {len(lines)} busiest sources"
    scope = f"in windows of {size:,} images"
    return lines, f"of {which}, {scope} of the whole stream" if len(found) > 1 else scope
