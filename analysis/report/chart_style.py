"""The style that all charts share, and their rendering to SVG, PNG and PDF."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from lookback.analysis.report.page import Chart
from lookback.analysis.text import printable, told_apart

# Okabe and Ito's palette and Tol's indigo, which readers with any common colour blindness can tell apart.
BLUE, RED, _GREEN, _PINK, ORANGE, _INDIGO, _SKY = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288", "#56B4E9",
)  # fmt: skip
GREY, INK = "#999999", "#222222"

_PALETTE = (BLUE, RED, _GREEN, _PINK, ORANGE, _INDIGO, _SKY, INK)
_STRATEGY_COLORS = {"edr-top": BLUE, "er": RED, "rer": _GREEN, "er-2b": _PINK, "freshest": ORANGE, "edr": _INDIGO}
_MOST_NAMED_TASKS = 12
_MOST_BOUNDARIES = 50
_LONGEST_NAME = 36
_NARROW_INCHES = (3.7, 2.6)
_LINE_INCHES = 0.21
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A class may be named $a_b$.
    "svg.fonttype": "none",
    "svg.hashsalt": "lookback",  # The same run gives the same bytes.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "savefig.dpi": 200,
}

_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Pen(NamedTuple):
    color: str
    dashes: str = "-"


def pens(names: Sequence[str]) -> dict[str, Pen]:
    """A pen for each line. A strategy has the same colour in every chart."""
    fixed = {name: Pen(_STRATEGY_COLORS[name]) for name in names if name in _STRATEGY_COLORS}
    every = (Pen(color, dashes) for dashes, color in product(("-", "--", ":", "-."), _PALETTE))
    free = cycle(pen for pen in every if pen not in fixed.values())
    return {name: fixed.get(name) or next(free) for name in names}


def render(chart: Chart, kinds: Iterable[str], narrow: bool = False) -> dict[str, bytes]:
    """The chart as any of `svg`, `png` and `pdf`, whatever the user's own matplotlib settings are.

    With `narrow` it is laid out for a phone, where the wide one would shrink until its text cannot be read.
    """
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=_NARROW_INCHES if narrow else chart.inches, layout="constrained")
        chart.draw(axes := figure.add_subplot())
        if narrow:
            _move_legend_below(figure, axes)
        for kind in kinds:
            figure.savefig(file := io.BytesIO(), format=kind, metadata=_UNDATED.get(kind))
            files[kind] = file.getvalue()
    return files


def _move_legend_below(figure: Figure, axes: Axes) -> None:
    rows = axes.get_title("left").count("\n")
    if beside := axes.get_legend():
        names, heading = [text.get_text() for text in beside.get_texts()], beside.get_title().get_text()
        handles = [handle for handle in beside.legend_handles if handle]
        figure.legend(handles, names, title=heading or None, alignment="left", loc="outside lower left")
        beside.remove()
        rows += len(names) + bool(heading)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * rows)


def _inches(axes: Axes) -> float:
    return float(axes.figure.bbox.width / axes.figure.dpi)


def title(axes: Axes, text: str) -> None:
    """A title is wrapped and never cut, since it may be all that tells two charts apart."""
    axes.set_title(textwrap.fill(printable(text), int(9 * _inches(axes))))


def share_axis(axes: Axes, title: str) -> None:
    axes.set_ylim(-0.02, 1.02)
    axes.set_ylabel(title)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def count_axis(axes: Axes, title: str) -> None:
    axes.margins(x=0.01)
    axes.set_xlim(0, max(axes.get_xlim()[1], 1))
    axes.set_xlabel(title)
    axes.xaxis.set_major_locator(MaxNLocator(min(7, int(_inches(axes)) + 1), integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def legend(axes: Axes, title: str | None = None) -> None:
    """Put the legend beside the plot, where it hides nothing.

    Lines carry their names as `gid`, because matplotlib drops a label that starts with an underscore.
    """
    lines = [line for line in (*axes.get_lines(), *axes.patches) if line.get_gid()]
    names = told_apart([str(line.get_gid()) for line in lines], _LONGEST_NAME)
    for line in lines:
        line.set_gid("")
    title = title and printable(title, _LONGEST_NAME)
    axes.legend(lines, names, title=title, alignment="left", loc="upper left", bbox_to_anchor=(1, 1))


def mark_tasks(axes: Axes, starts: Sequence[float], end: float) -> None:
    """Draw the boundaries between tasks, unless there are so many that they would hide the curve."""
    if not 1 < len(starts) <= _MOST_BOUNDARIES:
        return
    for start in starts[1:]:
        axes.axvline(start, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
    if len(starts) <= _MOST_NAMED_TASKS:
        top = axes.secondary_xaxis("top")
        middles = [(start + stop) / 2 for start, stop in zip(starts, [*starts[1:], end], strict=True)]
        names = [f"Task {task}" if len(starts) < 1.4 * _inches(axes) else str(task) for task in range(len(starts))]
        top.set_xticks(middles, names, color="#555555", fontsize=9)
        top.tick_params(length=0)
        top.spines["top"].set_visible(False)
