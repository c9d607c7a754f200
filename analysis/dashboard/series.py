"""The dashboard's figures and series, from a run's overview. Times are in seconds. An unknown value is NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.analysis.dashboard import overview as at
from lookback.analysis.dashboard.buckets import CLOCK_SKEW_S, MOST_COLUMNS, SHOWN, WIDTHS_S, Buckets
from lookback.analysis.dashboard.overview import DELAY_EDGES_S, Overview
from lookback.analysis.dashboard.unused_inputs import NO_REASON
from lookback.analysis.runs import advice
from lookback.analysis.runs.actions import described
from lookback.core.accuracy import accuracies, accuracy
from lookback.core.events import EXPIRY_REASONS
from lookback.core.times import SECOND

_COVERED = 0.99
"""The default time span is the shortest that holds this share of the images. The rest may have wrong dates."""
_LEAST_LABELS = 10
"""A bucket shows its measured accuracy once it has this many labels, or labels for a quarter of its images."""

Level = dict[int, NDArray[np.float64]]


def figures(overview: Overview, window_s: float, width_s: int | None, now_s: float | None) -> dict[str, Any]:
    """Everything that the page draws.

    `window_s` is the length of a `metrics` window. `width_s` is the bucket width, or None to choose one.
    `now_s` is the current time in a live run, and None in a replay.
    """
    whole = _widened(overview.by_image.whole, len(overview.classes))
    totals, counts = whole.sum(axis=1), overview.counts
    starts = {width: _starts(level, width, now_s) for width, level in overview.by_image.levels.items()}
    if width_s not in WIDTHS_S:
        shown = {
            width: sum(level[start][at.IMAGES].sum() for start in starts[width] if start in level)
            for width, level in overview.by_image.levels.items()
        }
        width_s = next(width for width in WIDTHS_S if shown[width] >= _COVERED * max(shown.values()))
    assert width_s
    return {
        "totals": {
            "images": counts["predictions"],
            "labeled": int(totals[at.LABELED]),
            "waiting": max(counts["predictions"] - int(totals[at.LABELED]) - overview.reasons["image", "expired"], 0),
            **{name: counts[name] for name in ("updates", "expired", "rejected", "repeated", "evicted", "let_go")},
            **overview.latest,
            "observed_accuracy": accuracies(totals[at.CORRECT], totals[at.LABELED]).item(),
            "online_accuracy": accuracies(totals[at.TRUE], totals[at.TRUTHS]).item(),
        },
        "answers": _answers(overview, whole),
        "spans": [(width, width * SHOWN) for width in WIDTHS_S],
        "width_s": width_s,
        **_by_image(overview, whole, width_s, starts[width_s]),
        "learner": _by_learner(overview, width_s, window_s, now_s),
        "delays": _delays(overview.delays),
        "reasons": [(*key, count) for key, count in overview.reasons.most_common() if count > 0],
        "rejected": overview.rejected[::-1],
        "expired": [
            row | {"detail": EXPIRY_REASONS.get(row.get("reason", ""), NO_REASON)} for row in overview.expired[::-1]
        ],
        "actions": [
            action | {"time": action["time"] / SECOND, "text": described(action)} for action in overview.actions[::-1]
        ],
    }


def _answers(overview: Overview, whole: NDArray[np.float64]) -> dict[str, Any]:
    """What became of the images that got no class, which the accuracies count as wrong."""
    scored, novelty = int(overview.answered.sum()), overview.by_novelty.whole[:, 0]
    return {
        "unanswered": int(whole[at.IMAGES, 0]),
        "unknown": int(novelty[at.UNKNOWN]),
        "unanswered_labeled": int(whole[at.LABELED].sum()) - scored,
        "answered_accuracy": accuracy(whole[at.CORRECT].sum().item(), scored),
        "unfamiliar": _ratio(novelty[at.NOVEL], novelty[at.WITH_NOVELTY]).item(),
    }


def findings(overview: Overview, run: dict[str, Any], labels_biased: bool) -> list[str]:
    """The warnings that the figures call for. `run` is the content of `run.json`."""
    labeled, right = (int(overview.by_image.whole[row].sum()) for row in (at.LABELED, at.CORRECT))
    scored, commonest = int(overview.answered.sum()), int(overview.answered.max())
    tally = advice.Tally(scored, right, round(scored * (overview.blind.accuracy() or 0)), commonest)
    counts = {"labeled": labeled, "evicted": overview.counts["evicted"], **overview.latest}
    weak = None if labels_biased else advice.verdict(tally, counts, run["settings"], run.get("assessment"))
    scope = "These figures" if overview.counts["left_out"] else "The lists"
    dropped = advice.dropped_note(overview.counts["left_out"] or overview.counts["dropped"], scope)
    return [*dropped, *advice.let_go_remedy(overview.counts["let_go"]), *filter(None, [weak])]


def _starts(level: Level, width: int, now_s: float | None) -> range:
    """The start times of the buckets to show. The last is the newest bucket that is not in the future."""
    held = [start for start in level if now_s is None or start <= now_s + CLOCK_SKEW_S]
    if not held:
        return range(0)
    newest = max(held)
    return range(min(start for start in held if start > newest - SHOWN * width), newest + 1, width)


def _by_image(overview: Overview, whole: NDArray[np.float64], width: int, starts: range) -> dict[str, Any]:
    level, columns = overview.by_image.levels[width], min(len(overview.classes), MOST_COLUMNS)
    cells = np.zeros((len(whole), columns, len(starts)))
    for index, start in enumerate(starts):
        if start in level:
            cells[:, :, index] = _widened(level[start], columns)
    sums = cells.sum(axis=1)
    has_enough_labels = sums[at.LABELED] >= np.minimum(_LEAST_LABELS, sums[at.IMAGES] / 4)
    novelty, learner = _series(overview.by_novelty, width, starts), _series(overview.by_learner, width, starts)
    classes, mistakes = [], overview.mistakes()
    for column in sorted(range(1, len(overview.classes)), key=lambda column: -whole[at.LABELED, column]):
        own = whole[:, column]
        if own[at.LABELED] or own[at.IMAGES]:
            found = {"name": overview.classes[column], "column": column, "labeled": own[at.LABELED].item()}
            found["recall"] = accuracies(own[at.CORRECT], own[at.LABELED]).item()
            found["mistakes"] = mistakes.get(overview.classes[column] or "", 0)
            if column < MOST_COLUMNS - 1:
                found["recalls"] = accuracies(cells[at.CORRECT, column], cells[at.LABELED, column]).tolist()
                found["shares"] = _ratio(cells[at.IMAGES, column], sums[at.IMAGES]).tolist()
            classes.append(found)
    return {
        "stream": {
            "times": list(starts),
            "images": sums[at.IMAGES].tolist(),
            "out": (1 - _ratio(sums[at.LABELED], sums[at.IMAGES])).tolist(),
            "measured": accuracies(sums[at.CORRECT], sums[at.LABELED] * has_enough_labels).tolist(),
            "estimated": _ratio(sums[at.ESTIMATES], sums[at.ESTIMATED]).tolist(),
            "true": accuracies(sums[at.TRUE], sums[at.TRUTHS]).tolist(),
            "doubted": (learner[at.DOUBTED] > 0).tolist(),
            "unfamiliar": _ratio(novelty[at.NOVEL], novelty[at.WITH_NOVELTY]).tolist(),
            "unknown": _ratio(novelty[at.UNKNOWN], sums[at.IMAGES]).tolist(),
        },
        "classes": classes,
    }


def _by_learner(overview: Overview, width: int, window_s: float, now_s: float | None) -> dict[str, Any]:
    # In buckets shorter than a window, a steady run would seem to work in spikes.
    width = next((one for one in WIDTHS_S if one >= max(width, window_s)), WIDTHS_S[-1])
    shown = _starts(overview.by_learner.levels[width], width, now_s)
    starts, sums = np.array(shown, float), _series(overview.by_learner, width, shown)
    first_s, last_s = (moment / SECOND for moment in overview.span or (0, 0))
    # A window in which nothing happened has no row, and used none of its budget.
    windows = np.floor(((starts + width).clip(max=last_s + window_s) - starts.clip(min=first_s)) / window_s + 1e-3)
    return {
        "times": starts.tolist(),
        "pool": _ratio(sums[at.POOL], sums[at.WINDOWS]).tolist(),
        "budget": _ratio(sums[at.BUDGET], np.maximum(windows, sums[at.WINDOWS])).tolist(),
    }


def _series(buckets: Buckets, width: int, starts: range) -> NDArray[np.float64]:
    """A row for each quantity and a column for each start, from buckets that have no classes."""
    level, sums = buckets.levels[width], np.zeros((len(buckets.whole), len(starts)))
    for index, start in enumerate(starts):
        if start in level:
            sums[:, index] = level[start][:, 0]
    return sums


def _delays(counts: NDArray[np.int64]) -> dict[str, Any]:
    """The share of first labels that had come by each delay. A quantile is rounded up to a bin's edge."""
    if not counts.any():
        return {"seconds": [], "shares": [], "median_s": None, "p90_s": None}
    edges_s, shares = np.append(DELAY_EDGES_S, 2 * DELAY_EDGES_S[-1]), counts.cumsum() / counts.sum()
    first, last = np.flatnonzero(counts)[[0, -1]]
    shown = slice(max(first - 4, 0), last + 5)
    median_s, p90_s = edges_s[shares.searchsorted([0.5, 0.9])].tolist()
    return {"seconds": edges_s[shown].tolist(), "shares": shares[shown].tolist(), "median_s": median_s, "p90_s": p90_s}


def _ratio(part: Any, whole: Any) -> NDArray[np.float64]:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def _widened(sums: NDArray[np.float64], columns: int) -> NDArray[np.float64]:
    return np.pad(sums, ((0, 0), (0, columns - sums.shape[1])))
