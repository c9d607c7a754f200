"""The answer of a recording's sweep: what each change would have done, beside the run as it was."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from lookback.analysis.sweeps.doubling import Doubling, doublings
from lookback.analysis.sweeps.sweep import Sweep
from lookback.analysis.text import duration, percent
from lookback.core.formats.recording import RECORDING_FILE
from lookback.core.formats.run_file import read_run_file


def read_about(recording: Path) -> dict[str, Any]:
    return dict(json.loads((recording / RECORDING_FILE).read_bytes()))


def answer(sweep: Sweep, recording: Path) -> str:
    """The table of changes. Empty if the grid has other axes, or the cell with the run's own settings has no result."""
    about = read_about(recording)
    if not set(sweep.axes) <= {"delay_options.scale", "budget"}:
        return ""
    found: dict[tuple[float, float], dict[int, float]] = {}
    for cell in sweep.cells:
        if (accuracy := cell.summary.get("online_accuracy")) is not None:
            run = read_run_file(cell.path)
            if run["settings"]["delay"] != "recorded":
                return ""
            scale = float(run["settings"]["delay_options"].get("scale", 1))
            found.setdefault((scale, float(run["identity"]["budget"])), {})[cell.seed] = accuracy
    if (now := found.get(own := (1, float(f"{about['budget']:.15g}")))) is None:
        return ""
    scales, budgets = (sorted(set(values)) for values in zip(*found, strict=True))

    def change(cell: tuple[float, float]) -> str:
        """Only runs with one seed are set against each other, so a partly run sweep shows no change that is not one."""
        gains = [accuracy - now[seed] for seed, accuracy in found.get(cell, {}).items() if seed in now]
        return "as it ran" if cell == own else f"{100 * fmean(gains):+.1f}" if gains else ""

    lines = [
        f"As it ran, accuracy is {percent(fmean(now.values()))}. The change in points, by median delay and by budget:",
        " " * 18 + "".join(f"{budget:>11g}" for budget in budgets),
    ]
    for scale in scales:
        delay = f"{duration(scale * about['median_delay_s'])} (x {scale:g})"
        lines.append(f"{delay:<18}" + "".join(f"{change((scale, budget)):>11}" for budget in budgets))
    return "\n".join(lines)


def labels_answer(sweep: Sweep, recording: Path) -> str:
    """What twice the labels would buy, from replays with fewer. Empty unless both doublings have a result."""
    if len(doubled := doublings(sweep)) != 2:
        return ""
    about, (earlier, later) = read_about(recording), doubled
    images, labeled = about["images"], about["labeled"]
    lines = [
        f"Twice the labels cannot be replayed, as the recording has only {labeled:,}. With fewer, on the same images:",
        f"  From a quarter of them to half: {earlier.points()}",
        f"  From half of them to all:       {later.points()}",
        _outlook(earlier, later),
    ]
    if 2 * labeled > images:
        lines.append(f"{labeled / images:.0%} of the images have a label already, so twice as many needs more images.")
    else:
        lines.append("Only labeled images are scored. If they were chosen for being hard, others may gain differently.")
    return "\n".join(lines)


def _outlook(earlier: Doubling, later: Doubling) -> str:
    if later.low is None or later.high is None:
        return "One seed shows no trend. Add --seeds 3."
    if later.low <= 0:
        return "The last gain may be chance, so this does not show that more labels help. More --seeds would tell more."
    if later.gain >= earlier.gain:
        return "The gains are not shrinking yet, so twice the labels will probably help. This cannot say by how much."
    return (
        f"The gains shrink. If that goes on, twice the labels buy less than {100 * later.gain:.1f} points. "
        "That is a trend, not a measurement."
    )
