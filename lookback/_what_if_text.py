"""The answer of a recording's sweep: what each change would have done, beside the run as it was."""

import json
from pathlib import Path

from lookback.analysis.sweep import Sweep
from lookback.analysis.text import duration, percent
from lookback.core.recording import RECORDING_FILE

_SCALE = "delay_options.scale"


def answer(sweep: Sweep, recording: Path) -> str:
    """Empty if the grid has been given other axes, or the run's own cell has no result."""
    about = json.loads((recording / RECORDING_FILE).read_bytes())
    if set(sweep.axes) != {_SCALE, "budget"} or not all(
        isinstance(c.values["budget"], int | float) for c in sweep.cells
    ):
        return ""
    rows = [row for row in sweep.means("online_accuracy").to_pylist() if row["mean"] is not None]
    means = {(float(row[_SCALE]), float(row["budget"])): row["mean"] for row in rows}
    if (now := means.get(own := (1, about["budget"]))) is None:
        return ""
    scales, budgets = (sorted(set(values)) for values in zip(*means, strict=True))

    def change(cell: tuple[float, float]) -> str:
        return "as it ran" if cell == own else f"{100 * (means[cell] - now):+.1f}" if cell in means else ""

    lines = [
        f"As it ran, accuracy is {percent(now)}. The change in points, by median delay and by budget:",
        " " * 18 + "".join(f"{budget:>11g}" for budget in budgets),
    ]
    for scale in scales:
        delay = f"{duration(scale * about['median_delay_s'])} (x {scale:g})"
        lines.append(f"{delay:<18}" + "".join(f"{change((scale, budget)):>11}" for budget in budgets))
    return "\n".join(lines)
