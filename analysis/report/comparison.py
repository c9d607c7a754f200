"""The page of several runs, and the charts that set curves side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lookback.analysis.report import chart_style, charts
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.page import Chart, Column, Item, Page, Section, Table, known_measures
from lookback.analysis.report.run_page import IRRELEVANT, flat_settings, report_run, stream_accuracy
from lookback.analysis.runs.curves import Curve, mean_lines, shared_tasks
from lookback.analysis.runs.run import Run
from lookback.analysis.text import counted, listed, percent, slugs

COMPARED = (
    "blind_accuracy final_accuracy model_accuracy seen_average all_average anytime_average forgetting updates "
    "past_task_share unlearned"
)

_MOST_NESTED_PAGES = 12
_AVERAGES_NOTE = (
    " Seen and All are mean holdout accuracies at the tasks' ends, on the tasks so far and on all of them."
    " Anytime is All at every evaluation."
)
_STREAM_SETTINGS = (
    "data", "labels", "order", "limit", "live", "seed", "holdout", "tasks.size", "tasks.classes", "recurring", "delay",
    "delay_options", "wrong_labels", "batch", "tick",
)  # fmt: skip


def compare_curves(
    groups: Mapping[str, Sequence[Curve]],
    pens: Mapping[str, Pen],
    suffix: str = "",
    title: str = "",
    axis: str | None = None,
) -> Iterator[Item]:
    """Two charts with a line for each group's mean. `suffix` ends their file names."""
    groups = {
        name: kept for name, found in groups.items() if (kept := [c for c in found if not np.isnan(c.accuracy).all()])
    }
    if not groups:
        yield "There is nothing to draw yet."
        return
    every = [curve for curves in groups.values() for curve in curves]
    over_time, over_updates = zip(*(mean_lines(name, found, pens[name]) for name, found in groups.items()), strict=True)
    seeds = _span([len(found) for found in groups.values()])
    averaged = "" if seeds == "1" else f": the mean over {seeds} seeds, with its 95% interval shaded"
    draw = partial(charts.shares, title=title, legend_title=axis)
    inches = (9, max(3.6, 0.8 + 0.22 * len(groups)))
    yield Chart(
        f"accuracy-over-time{suffix}",
        f"Accuracy on arrival in windows of {_span([curve.window for curve in every])} images{averaged}.",
        partial(draw, lines=over_time, x_title="Images seen", y_title="Windowed accuracy", tasks=shared_tasks(every)),
        inches,
    )
    yield Chart(
        f"accuracy-against-updates{suffix}",
        "Accuracy on all images so far, against the updates made by then. "
        "Each dot is a whole stream: higher is more accurate, and further left is cheaper.",
        partial(draw, lines=over_updates, x_title="Updates spent", y_title="Cumulative accuracy", mark_ends=True),
        inches,
    )


def _span(numbers: Sequence[int]) -> str:
    return " to ".join(f"{number:,}" for number in sorted({min(numbers), max(numbers)}))


def compare_runs(runs: Sequence[Run]) -> Page:
    names = _names(runs)
    reports = {name: report_run(run, name) for name, run in zip(names, runs, strict=True)}
    settings = [flat_settings(run.settings) for run in runs]
    keys = dict.fromkeys(key for found in settings for key in found if key not in IRRELEVANT)
    differing = [key for key in keys if len({found.get(key) for found in settings}) > 1]
    rows = [
        report.summary | {"run": name, "past_task_share": report.curve.past_task_share}
        for name, report in reports.items()
    ]
    columns = [Column("run", "Run"), *known_measures(rows, f"images online_accuracy observed_accuracy {COMPARED}")]
    averages = _AVERAGES_NOTE * any(row["seen_average"] is not None for row in rows)
    tables: list[Item] = [Table("runs", f"The runs side by side.{averages}", columns, rows, shown=len(rows))]
    if differing:
        columns = [Column(key, key) for key in ("run", *differing)]
        values = [found | {"run": name} for name, found in zip(names, settings, strict=True)]
        tables.append(Table("settings", "The settings in which they differ.", columns, values, shown=len(rows)))

    strategies = [found.get("strategy", "") for found in settings]
    pens = chart_style.pens(strategies if len(set(strategies)) == len(runs) else names).values()
    curves = compare_curves(
        {name: [report.curve] for name, report in reports.items()}, dict(zip(names, pens, strict=True))
    )
    warnings = [
        f"{row['run']} is not finished, so it covers only part of its stream." for row in rows if not row["finished"]
    ]
    if unlike := [key for key in differing if key in _STREAM_SETTINGS or key.partition(".")[0] in _STREAM_SETTINGS]:
        warnings.append(f"These runs differ in {listed(unlike)}, so they did not face the same stream.")
    folded = dict(zip(slugs(names), (report.page for report in reports.values()), strict=True))
    if len(runs) > _MOST_NESTED_PAGES:
        folded = {}
        warnings.append(
            f"Each run's own charts are shown only for up to {_MOST_NESTED_PAGES} runs. Name fewer to see them."
        )
    sections = [Section("Measures", tables), Section("Accuracy over time", list(curves))]
    return Page(counted(len(runs), "run"), list(_answer(rows)), sections, warnings, folded=folded)


def _names(runs: Sequence[Run]) -> list[str]:
    """Each folder's name, with as many parents as it takes to tell them apart."""
    paths = [run.path.resolve().parts for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if max(Counter(names).values()) == 1:
            break
    return names


def _answer(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    scored = [(share, row["run"]) for row in rows if (share := stream_accuracy(row)) is not None]
    if not scored:
        yield "None of these runs has a scored image yet."
        return
    scored.sort(key=lambda pair: -pair[0])
    best = scored[0][0]
    leaders = [name for share, name in scored if share == best]
    others = scored[len(leaders) :]
    rest = ", ".join(f"{name} has {percent(share)}" for share, name in others[:3])
    verb = "is" if len(leaders) == 1 else "tie as"
    yield f"{listed(leaders)} {verb} the most accurate on arrival, at {percent(best)}{'; ' if rest else ''}{rest}."
    blind = {row["run"]: row["blind_accuracy"] for row in rows}
    if behind := [name for share, name in scored if share <= blind[name]]:
        who = "None of them beats" if len(behind) == len(scored) else f"{listed(behind)} did not beat"
        yield f"{who} the blind baseline, which never looks at an image."
    if held := [row for row in rows if row["final_accuracy"] is not None]:
        best = max(row["final_accuracy"] for row in held)
        leaders = [row["run"] for row in held if row["final_accuracy"] == best]
        verb = "ends" if len(leaders) == 1 else "tie for"
        yield f"On the holdout set {listed(leaders)} {verb} highest, at {percent(best)}."
    yield "These are single runs. A sweep over seeds tells a real difference from chance."
