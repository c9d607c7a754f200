"""Each kind of chart, as a function that draws plain values on the axes it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from lookback.analysis.report import chart_style
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.text import duration, printable, told_apart
from lookback.core.spans import time_unit

Values = NDArray[np.float64]

LONGEST_TICK = 36

_MOST_ANNOTATED_CELLS = 14
_NARROWEST_STRETCH = 1 / 500
_MOST_TICKS = 60
_MOST_NAMED_VALUES = 8
_WIDE_RANGE = 10
_ROUND_SECONDS = (0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 21_600, 86_400, 604_800, 2_592_000, 31_536_000)


@dataclass(frozen=True)
class Line:
    """One series of a chart. NaN in `y` leaves a gap."""

    name: str
    x: Values
    y: Values
    pen: Pen
    band: tuple[Values, Values] | None = None
    dots: bool = False


@dataclass(frozen=True)
class Tasks:
    """Where each task starts and the last one ends, in the units of a chart's x axis."""

    starts: Sequence[float] = field(default_factory=list)
    end: float = 0


def shares(
    axes: Axes,
    lines: Sequence[Line],
    x_title: str,
    y_title: str,
    tasks: Tasks | None = None,
    title: str = "",
    legend_title: str | None = None,
    mark_ends: bool = False,
) -> None:
    _plot(axes, lines)
    for line in lines if mark_ends else ():
        last = np.flatnonzero(~np.isnan(line.y))[-1:]
        axes.plot(line.x[last], line.y[last], "o", color=line.pen.color, markeredgecolor="white", zorder=4)
    chart_style.share_axis(axes, y_title)
    chart_style.count_axis(axes, x_title)
    if tasks:
        chart_style.mark_tasks(axes, tasks.starts, tasks.end)
    if title:
        chart_style.title(axes, title)
    chart_style.legend(axes, legend_title)


def estimate(axes: Axes, lines: Sequence[Line], untrusted: Sequence[tuple[int, int]]) -> None:
    """Lines over images seen, with the `untrusted` stretches hatched. Stretches too close to tell apart become one."""
    merged: list[list[float]] = []
    least = _NARROWEST_STRETCH * _largest(lines[0].x)
    for start, stop in untrusted:
        if not merged or start - merged[-1][1] > least:
            merged.append([start, stop])
        merged[-1][1] = max(stop, start + least)
    for number, (left, right) in enumerate(merged):
        name = None if number else "Not trusted"
        axes.axvspan(left, right, gid=name, facecolor="#fdf0d5", edgecolor=chart_style.ORANGE, hatch="//", linewidth=0)
    shares(axes, lines, "Images seen", "Right answers")


def trend(axes: Axes, lines: Sequence[Line], x_title: str, title: str, legend_title: str | None) -> None:
    """Online accuracy at a few values of a setting. A line's band is drawn as bars."""
    for line in lines:
        color, marker = line.pen.color, "o" if line.band else "none"
        axes.plot(line.x, line.y, gid=line.name, color=color, linestyle=line.pen.dashes, marker=marker, markersize=4)
        if line.band:
            axes.vlines(line.x, *np.clip(line.band, 0, 1), color=color, linewidth=1)
    values = np.unique(np.concatenate([line.x for line in lines]))
    logarithmic = values[0] > 0 and values[-1] >= _WIDE_RANGE * values[0]
    if logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
    if len(values) <= _MOST_NAMED_VALUES:
        axes.set_xticks(values, [f"{value:,.10g}" for value in values])
    axes.set_xlabel(printable(x_title, 60) + (" (log scale)" if logarithmic else ""))
    chart_style.title(axes, title)
    chart_style.share_axis(axes, "Online accuracy")
    chart_style.legend(axes, legend_title)


def over_time(axes: Axes, lines: Sequence[Line], y_title: str, y_in_seconds: bool = False) -> None:
    """Plot lines whose `x` is in seconds since the run's start."""
    x_unit, x_span = time_unit(max(_largest(line.x) for line in lines) / 3)
    y_unit, y_span = time_unit(max(_largest(line.y) for line in lines) / 3) if y_in_seconds else ("", 1)
    _plot(axes, [Line(line.name, line.x / x_span, line.y / y_span, line.pen) for line in lines])
    axes.set(xlabel=f"Event time since the start ({x_unit})", ylabel=f"{y_title} ({y_unit})" if y_unit else y_title)
    axes.margins(x=0.01)
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.08 * max(_largest(line.y) for line in lines) / y_span or 1)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.grid(axis="y")
    chart_style.legend(axes)


def _largest(values: Values) -> float:
    return float(np.nanmax(values, initial=0))


def _plot(axes: Axes, lines: Sequence[Line]) -> None:
    for order, line in enumerate(lines):
        known = np.pad(~np.isnan(line.y), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]  # A point between two gaps has no line, so it gets a dot.
        axes.plot(
            line.x,
            line.y,
            gid=line.name,
            color=line.pen.color,
            linestyle="none" if line.dots else line.pen.dashes,
            marker="o" if line.dots or alone.any() else "none",
            markevery=None if line.dots else alone.tolist(),
            markersize=3.5,
            zorder=3 - order / (len(lines) + 1),
        )
        if line.band:
            axes.fill_between(line.x, *line.band, color=line.pen.color, alpha=0.18, linewidth=0)


def matrix(axes: Axes, cells: Values, rows: Sequence[str], columns: Sequence[str], y_title: str, x_title: str) -> None:
    """Draw a heat map of shares. If the cells are large enough, each shows its share in percent."""
    image = axes.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.figure.colorbar(image, ax=axes, format=PercentFormatter(1), fraction=0.05, pad=0.02)
    annotated = max(cells.shape) <= _MOST_ANNOTATED_CELLS
    for axis, names in ((axes.yaxis, rows), (axes.xaxis, columns)):
        indices = range(0, len(names), -(-len(names) // _MOST_TICKS))
        axis.set_ticks(indices, told_apart([names[at] for at in indices], LONGEST_TICK), fontsize=9 if annotated else 8)
    if sum(len(name) + 1 for name in columns) > 45:
        for label in axes.get_xticklabels():
            label.set(rotation=50, horizontalalignment="right", rotation_mode="anchor")
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), share in np.ndenumerate(cells) if annotated else ():
        if share >= 0.005:
            color = "white" if share > 0.6 else chart_style.INK
            axes.text(column, row, f"{share * 100:.0f}", ha="center", va="center", color=color, fontsize=9)


def delay_histogram(axes: Axes, edges_s: Values, shares: Values, logarithmic: bool) -> None:
    unit, span = ("", 1) if logarithmic else time_unit(float(edges_s[-1]) / 3)
    edges = edges_s / span
    axes.bar(edges[:-1], shares, np.diff(edges), align="edge", color=chart_style.BLUE, edgecolor="white", linewidth=0.5)
    if logarithmic:
        axes.set_xscale("log")
        if len(ticks := [seconds for seconds in _ROUND_SECONDS if edges[0] <= seconds <= edges[-1]]) > 1:
            axes.set_xticks(ticks)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(which="minor", length=0)
    axes.set(xlabel=f"Delay ({unit or 'log scale'})", ylabel="Share of labels")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")


def bars(axes: Axes, names: Sequence[str], counts: Sequence[int], groups: Sequence[str]) -> None:
    colors = chart_style.pens(list(dict.fromkeys(groups)))
    drawn = axes.barh(range(len(names)), counts, color=[colors[group].color for group in groups], height=0.7)
    axes.bar_label(drawn, [f"{count:,}" for count in counts], padding=4, fontsize=9)
    axes.set_yticks(range(len(names)), [printable(name, 60) for name in names])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.tick_params(length=0)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
