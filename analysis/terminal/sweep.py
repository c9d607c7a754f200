"""What a sweep prints when it ends."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lookback.analysis.sweeps.doubling import described, doublings
from lookback.analysis.sweeps.sweep import (
    UNEVEN_SEEDS,
    Sweep,
    as_assignments,
    as_text,
    asks,
    compared_axis,
    has_uneven_seeds,
    result_file,
)
from lookback.analysis.text import mean_and_sd

_MEASURES = {"online_accuracy": "online", "final_accuracy": "final holdout", "blind_accuracy": "blind"}
_ASKING_MEASURES = {"balanced_accuracy": "balanced", "audit_accuracy": "audited"}
_FAILURES_SHOWN = 5


def describe(sweep: Sweep) -> str:
    counts = Counter(cell.status for cell in sweep.cells)
    lines = [*_means(sweep), *_differences(sweep)] if counts["done"] else []
    if doubled := doublings(sweep):
        lines += [*map(described, doubled), ""]
    failed = [cell for cell in sweep.cells if cell.error]
    for cell in failed[:_FAILURES_SHOWN]:
        values = as_assignments(cell.values | {"seed": cell.seed})
        lines += [f"Failed: {values}: {cell.error}", f"    Details are in {result_file(sweep.path, cell.path.name)}"]
    lines.append(
        f"{counts['done']} done, {counts['failed']} failed, {counts['pending']} pending. Results are in {sweep.path}"
    )
    if counts["done"] < len(sweep.cells):
        lines.append("Run the same command again to go on.")
    return "\n".join(lines)


def _means(sweep: Sweep) -> Iterator[str]:
    measures = _MEASURES | (_ASKING_MEASURES if asks(sweep) else {})
    per_measure = [sweep.means(measure).to_pylist() for measure in measures]
    rows = [
        [
            *(as_text(means[0][axis]) for axis in sweep.axes),
            str(means[0]["runs"]),
            *(mean_and_sd(row["mean"], row["sd"]) or "-" for row in means),
        ]
        for means in zip(*per_measure, strict=True)
    ]
    yield "Accuracy in percent: mean ± standard deviation over seeds"
    yield from _columns([*sweep.axes, "runs", *measures.values()], rows, len(sweep.axes))
    if has_uneven_seeds(sweep):
        yield from (UNEVEN_SEEDS, "")


def _differences(sweep: Sweep) -> Iterator[str]:
    if not (axis := compared_axis(sweep.axes)):
        return
    paired = sweep.paired("online_accuracy", axis).to_pylist()
    baseline = paired[0]["baseline"]
    if not any(cell.status == "done" and as_text(cell.values[axis]) == baseline for cell in sweep.cells):
        yield f"There are no paired differences: no run of the baseline, {axis} = {baseline}, has finished."
        yield "lookback report can take them from another, with --baseline."
        yield ""
        return
    rows = [
        [
            *(as_text(row[name]) for name in sweep.axes),
            str(row["pairs"]),
            _points(row["difference"]),
            "-" if row["low"] is None else f"{_points(row['low'])} to {_points(row['high'])}",
        ]
        for row in paired
    ]
    yield f"Online accuracy less that of {axis} {baseline}, in points, paired by seed"
    yield from _columns([*sweep.axes, "pairs", "difference", "95% interval"], rows, len(sweep.axes))


def _points(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:+.2f}"


def _columns(header: Sequence[str], rows: Sequence[Sequence[str]], left_aligned: int) -> Iterator[str]:
    """The lines of a table. They are never wrapped or cut to the terminal's width, so a log keeps every value whole."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  ".join(f"{text:{'<' if at < left_aligned else '>'}{widths[at]}}" for at, text in enumerate(row))
    yield ""
