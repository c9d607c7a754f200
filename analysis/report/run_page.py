"""The page of one run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lookback.analysis.report import accuracy_sections, flow_sections
from lookback.analysis.report.page import MEASURES, Column, Page, Section, Table
from lookback.analysis.runs.actions import commands, described
from lookback.analysis.runs.assessment import model_answer
from lookback.analysis.runs.curves import Curve, read_curve
from lookback.analysis.runs.database import Database, open_database
from lookback.analysis.runs.findings import findings
from lookback.analysis.runs.holdout import read_evaluations
from lookback.analysis.runs.run import Run
from lookback.analysis.runs.summary import summarize
from lookback.analysis.text import counted, duration, percent, too_late
from lookback.core.events import TOO_LATE
from lookback.core.settings.loading import flatten
from lookback.core.times import SECOND, parse_duration

IRRELEVANT = ("out", "log_level")
MAIN_SETTINGS = ("data", "order", "delay", "strategy", "budget", "seed")

_LIVE_SETTINGS = ("strategy", "budget", "tick", "wait")
_SPAN = "SELECT max(tick) AS last_image, (SELECT min(tick) FROM labels) AS first_label FROM predictions"
_LAST_ESTIMATE = """
SELECT sum(images * estimated_accuracy) / sum(images) AS estimated_accuracy,
    arg_max(estimate_error, tick) AS estimate_error
FROM (
    SELECT *, sum(images) OVER (ORDER BY tick DESC) - images AS later FROM metrics WHERE estimated_accuracy IS NOT NULL
) WHERE later < 256 HAVING count(estimate_error) > 0
"""
_MOST_ACTIONS = 10


class RunReport(NamedTuple):
    page: Page
    summary: dict[str, Any]
    curve: Curve


def report_run(run: Run, title: str) -> RunReport:
    finished, settings = run.finished, flat_settings(run.settings)
    tick = parse_duration(settings.get("tick", "100ms"), 0)
    window = max(1, round(parse_duration(settings.get("output.window", "10"), tick) / tick))
    with open_database(run.path, finished) as database:
        summary, curve, evaluations = summarize(database, finished), read_curve(database), read_evaluations(database)
        parts = {
            "Accuracy over time": accuracy_sections.accuracy(database, curve, evaluations),
            "Holdout": accuracy_sections.holdout(database, summary, evaluations),
            "Classes": accuracy_sections.classes(database, summary),
            "Sources": accuracy_sections.sources(database, summary, curve),
            "Label delays": flow_sections.delays(database),
            "The pool": flow_sections.pool(database, tick / SECOND, window),
            "Updates spent on past tasks": flow_sections.past_tasks(curve),
            "Where every input ended": flow_sections.inputs(database, summary),
            "Settings": _settings_section(summary, settings),
        }
        sections = [Section(name, items) for name, found in parts.items() if (items := list(found))]
        warnings = [*_never_learned(database, summary, tick / SECOND), *_warnings(summary, settings)]
        warnings += [*findings(database, summary), *_actions(database)]
        answer = [*model_answer(database.assessment), *_answer(summary), *_estimate(database)]
    page = Page(title, answer, sections, warnings, _headlines(summary))
    return RunReport(page, summary, curve)


def flat_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each setting that has a value, by its dotted name, as text."""
    given = ((name, value) for name, value in flatten(settings).items() if value is not None)
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given}


def stream_accuracy(summary: dict[str, Any]) -> float | None:
    """Online accuracy, or in a live run the observed accuracy."""
    share: float | None = summary["observed_accuracy" if summary["online_accuracy"] is None else "online_accuracy"]
    return share


def _answer(summary: dict[str, Any]) -> Iterator[str]:
    accuracy, images = stream_accuracy(summary), counted(summary["images"], "image")
    if accuracy is None:
        yield (
            f"{images} predicted, and no label to score them by."
            if summary["images"]
            else "No image has been predicted."
        )
        return
    if summary["online_accuracy"] is None:
        images = f"the {counted(summary['labeled'], 'labeled image')}"
    yield (
        f"The model predicted {percent(accuracy)} of {images} correctly on arrival. "
        f"Answering with the newest label would have scored {percent(summary['blind_accuracy'])}."
    )
    if summary["unanswered"] and summary["answered_accuracy"] is not None:
        yield (
            f"{counted(summary['unanswered'], 'image')} came before any class was known, and got no answer. "
            f"Of the answers, {percent(summary['answered_accuracy'])} were right."
        )
    if summary["final_accuracy"] is not None:
        updates = counted(summary["updates"], "update")
        yield f"After {updates} it scores {percent(summary['final_accuracy'])} on the holdout set."
    if summary["labeled"]:
        share = percent(summary["labeled"] / summary["images"])
        yield f"Labels came for {share} of the images, after {duration(summary['mean_delay_s'])} on average."


def _estimate(database: Database) -> Iterator[str]:
    for row in database.rows(_LAST_ESTIMATE):
        yield (
            f"For its last images, accuracy is estimated at {percent(row['estimated_accuracy'])}. "
            f"Such estimates had lately been off by {100 * row['estimate_error']:.1f} points on average."
        )


def _actions(database: Database) -> Iterator[str]:
    for command in commands(database.actions)[-_MOST_ACTIONS:]:
        (before,) = database.rows("SELECT count(*) AS images FROM scored WHERE tick < $1", command["tick"])
        yield f"After {counted(before['images'], 'image')}, {described(command)}."


def _never_learned(database: Database, summary: dict[str, Any], tick_s: float) -> Iterator[str]:
    """Explain why a finished replay made no update. An unfinished run may still make one, so it gets no warning."""
    if summary["updates"] or summary["refused_updates"] or not (summary["finished"] and summary["images"]):
        return
    span = database.row(_SPAN)
    stream = duration((span["last_image"] + 1) * tick_s)
    longer = "Set a longer tick, as in --set tick=1h, so that the stream outlasts the delays"
    if not database.counts["labels"] and database.rows("FROM expired WHERE kind = 'label' LIMIT 1"):
        cause = f"every label came after the wait was over, and the stream lasted {stream}. {longer}, and a longer wait"
    elif not database.counts["labels"]:
        cause = "no label came. Lower the delay's never, or choose a delay that is shorter than the wait"
    elif (span["first_label"] or 0) > span["last_image"]:
        cause = f"a replay learns only until its last image, and every label came after those {stream}. {longer}"
    else:
        cause = "labels came, but the budget allowed no update after them. Raise the budget, or replay more images"
    yield f"The model never learned: {cause}."


def _warnings(summary: dict[str, Any], settings: dict[str, str]) -> Iterator[str]:
    if settings.get("live") == "true":
        yield "This is a live run. Its figures cover only the images whose labels have come."
    elif not summary["finished"]:
        yield "This run is not finished, so its figures cover part of the stream. Running it again resumes it."
    if len(summary["per_class"]) == 1:
        yield "Only one class occurs, so accuracy says little."
    if late := summary["expired_by_reason"].get(TOO_LATE):
        yield too_late(late)
    if summary["rejected"]:
        yield f"Rejected: {counted(summary['rejected'], 'input')}. The reasons are under “Where every input ended”."
    if summary["refused_updates"]:
        yield f"Undone: {counted(summary['refused_updates'], 'update')}, as the loss or weights were not finite."


def _headlines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (
            "Observed accuracy" if summary["online_accuracy"] is None else "Online accuracy",
            percent(stream_accuracy(summary)),
        ),
        ("Blind baseline", percent(summary["blind_accuracy"])),
        ("Balanced accuracy", percent(summary["balanced_accuracy"])),
        ("Final holdout", percent(summary["final_accuracy"]))
        if summary["model_accuracy"] is None
        else ("Final model", percent(summary["model_accuracy"])),
        ("Updates", f"{summary['updates']:,}"),
    ]


def settings_table(settings: Mapping[str, str], main: Sequence[str], caption: str) -> Table:
    names = [name for name in main if name in settings]
    names += [name for name in settings if name not in main and not name.startswith("kafka.")]
    rows = [{"setting": name, "value": settings[name]} for name in names]
    return Table("settings", caption, [Column("setting", "Setting"), Column("value", "Value")], rows, shown=len(main))


def _settings_section(summary: dict[str, Any], settings: dict[str, str]) -> Iterator[Table]:
    main = _LIVE_SETTINGS if settings.get("live") == "true" else MAIN_SETTINGS
    yield settings_table(settings, main, "The main settings come first.")
    yield Table("summary", "The summary.", [MEASURES[key] for key in MEASURES if key in summary], [summary], shown=0)
