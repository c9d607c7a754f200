"""Charts of a sweep's mean online accuracy against each axis whose values are numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import Chart
from lookback.analysis.runs.curves import column
from lookback.analysis.sweeps.filter import Selection
from lookback.analysis.sweeps.sweep import as_text, compared_axis
from lookback.analysis.text import slugs

_MOST_CHARTS = 16

Row = dict[str, Any]


def trends(selection: Selection, means: Sequence[Row]) -> list[Chart]:
    """`means` has a row for each combination, with its axes as text."""
    sweep = selection.sweep
    numeric = [axis for axis in sweep.axes if all(type(cell.values[axis]) in (int, float) for cell in sweep.cells)]
    rows = [row for row in means if row["mean"] is not None]
    return list(islice((chart for axis in numeric for chart in _against(axis, selection, rows)), _MOST_CHARTS))


def _against(x_axis: str, selection: Selection, rows: Sequence[Row]) -> Iterator[Chart]:
    others = [axis for axis in selection.sweep.axes if axis != x_axis]
    line_axis = compared_axis(others)
    pens = chart_style.pens(selection.every_value[line_axis] if line_axis else ["Model"])
    panels: dict[tuple[tuple[str, str], ...], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: float(row[x_axis])):
        panel = (*selection.fixed.items(), *((axis, as_text(row[axis])) for axis in others if axis != line_axis))
        panels[panel][row[line_axis] if line_axis else "Model"].append(row)
    drawn = {panel: groups for panel, groups in panels.items() if any(len(found) > 1 for found in groups.values())}
    stems = slugs(["_".join([x_axis, *(f"{axis}-{value}" for axis, value in sorted(panel))]) for panel in drawn])
    for (panel, groups), stem in zip(drawn.items(), stems, strict=True):
        title = ", ".join(f"{axis} = {value}" for axis, value in panel)
        lines = _lines(x_axis, groups, pens)
        yield Chart(
            f"accuracy-against-{stem}",
            f"Mean online accuracy against {x_axis}. With two seeds or more, a bar is its 95% interval.",
            partial(charts.trend, lines=lines, x_title=x_axis, title=title, legend_title=line_axis),
            (7.5, max(3.4, 0.8 + 0.22 * len(lines))),
        )


def _lines(x_axis: str, groups: Mapping[str, Sequence[Row]], pens: Mapping[str, Pen]) -> list[Line]:
    models, blinds = [], []
    for name, rows in groups.items():
        x, band = column(rows, x_axis), (column(rows, "low"), column(rows, "high"))
        models.append(Line(name, x, column(rows, "mean"), pens[name], band))
        blinds.append(Line(f"{name}, blind", x, column(rows, "blind_accuracy"), Pen(pens[name].color, ":")))
    first = blinds[0]
    if all(np.array_equal(line.x, first.x) and np.allclose(line.y, first.y, atol=0.005) for line in blinds):
        blinds = [Line("Blind baseline", first.x, first.y, Pen(chart_style.GREY, ":"))]
    return models + blinds
