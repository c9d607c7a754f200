"""The style that all charts share, and their rendering to SVG, PNG and PDF."""

import io
import warnings
from collections.abc import Iterable, Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from lookback.analysis.report.page import Chart
from lookback.analysis.text import printable

# Okabe and Ito's palette and Tol's indigo, which readers with any common colour blindness can tell apart.
BLUE, RED, _GREEN, _PINK, ORANGE, _INDIGO, _SKY = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288", "#56B4E9",
)  # fmt: skip
GREY, INK = "#999999", "#222222"

_PALETTE = (BLUE, RED, _GREEN, _PINK, ORANGE, _INDIGO, _SKY, INK)
_STRATEGY_COLORS = {"edr-top": BLUE, "er": RED, "rer": _GREEN, "er-2b": _PINK, "freshest": ORANGE, "edr": _INDIGO}
_MOST_NAMED_TASKS = 12
_MOST_BOUNDARIES = 50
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


def render(chart: Chart, kinds: Iterable[str]) -> dict[str, bytes]:
    """The chart as any of `svg`, `png` and `pdf`, whatever the user's own matplotlib settings are."""
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=chart.inches, layout="constrained")
        chart.draw(figure.add_subplot())
        for kind in kinds:
            figure.savefig(file := io.BytesIO(), format=kind, metadata=_UNDATED.get(kind))
            files[kind] = file.getvalue()
    return files


def share_axis(axes: Axes, title: str) -> None:
    axes.set_ylim(-0.02, 1.02)
    axes.set_ylabel(title)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def count_axis(axes: Axes, title: str) -> None:
    axes.margins(x=0.01)
    axes.set_xlim(0, max(axes.get_xlim()[1], 1))
    axes.set_xlabel(title)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def legend(axes: Axes, title: str | None = None) -> None:
    """Put the legend beside the plot, where it hides nothing.

    Lines carry their names as `gid`, because matplotlib drops a label that starts with an underscore.
    """
    lines = [line for line in axes.get_lines() if line.get_gid()]
    names = [printable(str(line.get_gid()), 32) for line in lines]
    for line in lines:
        line.set_gid("")
    title = title and printable(title, 32)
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
        top.set_xticks(middles, [f"Task {task}" for task in range(len(starts))], color="#555555", fontsize=9)
        top.tick_params(length=0)
        top.spines["top"].set_visible(False)
