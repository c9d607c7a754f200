"""The page of several runs, and the charts that set curves side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from lookback.analysis.report import chart_style, charts, comparison_answer
from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Line
from lookback.analysis.report.page import Chart, Column, Item, Page, Section, Table, known_measures
from lookback.analysis.report.run_page import IRRELEVANT, flat_settings, report_run
from lookback.analysis.runs.curves import Curve, mean_lines, shared_tasks
from lookback.analysis.runs.measures import window_size
from lookback.analysis.runs.run import Run
from lookback.analysis.runs.shared_images import SharedImages, shared_images
from lookback.analysis.text import counted, slugs

COMPARED = (
    "blind_accuracy final_accuracy model_accuracy seen_average all_average anytime_average forgetting updates "
    "past_task_share unlearned"
)

_MOST_NESTED_PAGES = 12
_AVERAGES_NOTE = (
    " Seen and All are mean holdout accuracies at the tasks' ends, on the tasks so far and on all of them."
    " Anytime is All at every evaluation."
)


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
        f"Accuracy on arrival in windows of {_span([curve.window for curve in every])} images{averaged}. "
        "An image with no answer counts as wrong here.",
        partial(draw, lines=over_time, x_title="Images seen", y_title="Windowed accuracy", tasks=shared_tasks(every)),
        inches,
    )
    yield Chart(
        f"accuracy-against-updates{suffix}",
        "Accuracy on all scored images so far, against the updates made by then. "
        "Each dot is where a line ends: higher is more accurate, and further left is cheaper.",
        partial(draw, lines=over_updates, x_title="Updates spent", y_title="Cumulative accuracy", mark_ends=True),
        inches,
    )


def _span(numbers: Sequence[int]) -> str:
    return " to ".join(f"{number:,}" for number in sorted({min(numbers), max(numbers)}))


def compare_runs(runs: Sequence[Run]) -> Page:
    names = _names(runs)
    reports = {name: report_run(run, name, with_answers=True) for name, run in zip(names, runs, strict=True)}
    shared = shared_images({name: report.answers for name, report in reports.items() if report.answers})
    settings = [flat_settings(run.settings) for run in runs]
    keys = dict.fromkeys(key for found in settings for key in found if key not in IRRELEVANT)
    differing = [key for key in keys if len({found.get(key) for found in settings}) > 1]
    rows = [
        report.summary
        | {"run": name, "state": comparison_answer.state(report), "past_task_share": report.curve.past_task_share}
        for name, report in reports.items()
    ]
    own = f"images scored unanswered online_accuracy answered_accuracy audit_accuracy observed_accuracy {COMPARED}"
    columns = [Column("run", "Run"), Column("state", "State"), *known_measures(rows, own)]
    averages = _AVERAGES_NOTE * any(row["seen_average"] is not None for row in rows)
    tables: list[Item] = [Table("runs", f"Each run on its own images.{averages}", columns, rows, shown=len(rows))]
    if differing:
        columns = [Column(key, key) for key in ("run", *differing)]
        values = [found | {"run": name} for name, found in zip(names, settings, strict=True)]
        tables.append(Table("settings", "The settings in which they differ.", columns, values, shown=len(rows)))

    strategies = [found.get("strategy", "") for found in settings]
    drawn_as = strategies if len(set(strategies)) == len(runs) else names
    pens = dict(zip(names, chart_style.pens(drawn_as).values(), strict=True))
    curves = compare_curves({name: [report.curve] for name, report in reports.items()}, pens)
    warnings = list(comparison_answer.warnings(reports, shared, differing))
    folded = dict(zip(slugs(names), (report.page for report in reports.values()), strict=True))
    if len(runs) > _MOST_NESTED_PAGES:
        folded = {}
        warnings.append(
            f"Each run's own charts are shown only for up to {_MOST_NESTED_PAGES} runs. Name fewer to see them."
        )
    sections = [Section("Measures", tables), Section("Accuracy over time", list(curves))]
    if shared.can_rank:
        sections.insert(0, Section("On the same images", list(_on_shared_images(shared, pens))))
    answer = list(comparison_answer.answer(reports, shared))
    return Page(counted(len(runs), "run"), answer, sections, warnings, folded=folded)


def _on_shared_images(shared: SharedImages, pens: Mapping[str, Pen]) -> Iterator[Item]:
    names = comparison_answer.ranked(shared)
    rows = [
        {"run": name, "images": shared.count, "accuracy": shared.accuracy(name)}
        | (shared.gap(name, names[0])._asdict() if name != names[0] else {})
        for name in names
    ]
    columns = [Column("run", "Run"), Column("images", "Images", "count"), Column("accuracy", "Accuracy", "share")]
    columns += [
        Column("gap", "Points", "difference", may_be_blank=True),
        Column("low", "95% interval", "difference", until="high", may_be_blank=True),
    ]
    caption = "Accuracy on the scored images that every run answered, and each run's gap to the first row."
    yield Table("shared-images", caption, columns, rows, shown=len(rows))
    starts = np.arange(0, shared.count, window := window_size(shared.count))
    sizes = np.diff(starts, append=shared.count)
    lines = [
        Line(name, starts + sizes / 2, np.add.reduceat(found.correct, starts, dtype=np.float64) / sizes, pens[name])
        for name, found in shared.answers.items()
    ]
    yield Chart(
        "accuracy-on-shared-images",
        f"Accuracy in windows of {window:,} of those images, in the order in which {lines[0].name} saw them.",
        partial(charts.shares, lines=lines, x_title="Shared images", y_title="Windowed accuracy"),
        (9, max(3.6, 0.8 + 0.22 * len(lines))),
    )


def _names(runs: Sequence[Run]) -> list[str]:
    """Each folder's name, with as many parents as it takes to tell them apart."""
    paths = [run.path.resolve().parts for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if max(Counter(names).values()) == 1:
            break
    return names
