"""The page of one run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lookback.analysis.report import accuracy_sections, class_sections, flow_sections, source_sections
from lookback.analysis.report.page import MEASURES, Column, Page, Section, Table
from lookback.analysis.runs import alerts
from lookback.analysis.runs.actions import commands, described
from lookback.analysis.runs.assessment import model_answer
from lookback.analysis.runs.audits import audit_answer, scores_are_biased
from lookback.analysis.runs.curves import Curve, read_curve
from lookback.analysis.runs.database import Database, open_database
from lookback.analysis.runs.estimate import last_estimate
from lookback.analysis.runs.findings import findings
from lookback.analysis.runs.holdout import read_evaluations
from lookback.analysis.runs.run import Run
from lookback.analysis.runs.shared_images import Answers, read_answers
from lookback.analysis.runs.summary import summarize
from lookback.analysis.runs.wording import why_unanswered
from lookback.analysis.text import counted, duration, percent, too_late
from lookback.core.asking.bias import BIASED_ESTIMATE
from lookback.core.events import TOO_LATE
from lookback.core.formats.parts import rereading
from lookback.core.settings.loading import flatten
from lookback.core.times import SECOND, parse_duration

IRRELEVANT = ("out", "log_level")
MAIN_SETTINGS = ("data", "order", "delay", "ask.share", "strategy", "budget", "seed")

_LIVE_SETTINGS = ("strategy", "budget", "tick", "wait")
_SPAN = "SELECT max(tick) AS last_image, (SELECT min(tick) FROM labels) AS first_label FROM predictions"
_MOST_ALERTS = 5
_SCORED_SECTIONS = ("Accuracy over time", "Estimated accuracy", "Sources", "Classes")
_BIAS_NOTE = "The queue chose hard images to label, so the figures here are biased, and most likely too low."


class RunReport(NamedTuple):
    page: Page
    summary: dict[str, Any]
    curve: Curve
    run_file: dict[str, Any]
    answers: Answers | None
    """Read only for a comparison."""


@rereading
def report_run(run: Run, title: str, with_answers: bool = False) -> RunReport:
    finished, settings = run.finished, flat_settings(run.settings)
    tick = parse_duration(settings.get("tick", "100ms"), 0)
    window = max(1, round(parse_duration(settings.get("output.window", "10"), tick) / tick))
    with open_database(run.path, finished) as database:
        summary, curve, evaluations = summarize(database, finished), read_curve(database), read_evaluations(database)
        parts = {
            "Accuracy over time": accuracy_sections.accuracy(database, curve, evaluations),
            "Estimated accuracy": accuracy_sections.estimate(database, summary, curve),
            "Alerts": source_sections.alerts(database, summary),
            "Sources": source_sections.sources(database, summary, curve),
            "Novelty": source_sections.novelty(database, summary, curve),
            "Holdout": accuracy_sections.holdout(database, summary, evaluations),
            "Classes": class_sections.classes(database, summary),
            "Label delays": flow_sections.delays(database),
            "The pool": flow_sections.pool(database, tick / SECOND, window),
            "Updates spent on past tasks": flow_sections.past_tasks(curve),
            "Where every input ended": flow_sections.inputs(database, summary, window),
            "Commands": _commands(database),
            "Settings": _settings_section(summary, settings),
        }
        notes = dict.fromkeys(_SCORED_SECTIONS, (_BIAS_NOTE,)) if scores_are_biased(summary) else {}
        if summary["labels_biased"] and not notes:
            notes = {"Sources": ("The queue chose hard images to label, so observed accuracy is biased.",)}
            notes["Estimated accuracy"] = (f"This estimate cannot be trusted. {BIASED_ESTIMATE}",)
        sections = [
            Section(name, [*notes.get(name, ()), *items]) for name, found in parts.items() if (items := list(found))
        ]
        warnings = [*_never_learned(database, summary, tick / SECOND), *_warnings(summary, settings)]
        warnings += [*findings(database, summary), *_open_alerts(summary), *_commands_note(database)]
        answer = [
            *model_answer(database.assessment),
            *_answer(summary),
            *last_estimate(database, summary["labels_biased"]),
        ]
        answers = read_answers(database) if with_answers else None
    page = Page(title, answer, sections, warnings, _headlines(summary))
    return RunReport(page, summary, curve, database.run_file, answers)


def flat_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each setting that has a value, by its dotted name, as text."""
    given = ((name, value) for name, value in flatten(settings).items() if value is not None)
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given}


def _stream_accuracy(summary: dict[str, Any]) -> float | None:
    """Online accuracy, or in a live run the observed accuracy."""
    share: float | None = summary["observed_accuracy" if summary["online_accuracy"] is None else "online_accuracy"]
    return share


def _answer(summary: dict[str, Any]) -> Iterator[str]:
    accuracy, images = _stream_accuracy(summary), counted(summary["images"], "image")
    if not summary["images"]:
        yield "No image has been predicted."
    elif accuracy is None:
        yield f"{images} predicted, and no label to score them by."
    elif scores_are_biased(summary):
        yield f"The model predicted {images}."
        yield from audit_answer(summary)
        yield f"On the labeled ones it scored {percent(accuracy)}, which is biased, as the queue chose hard images."
    else:
        unscored = summary["images"] - summary["scored"]
        scored = f"the {counted(summary['scored'], 'image')} with a known class" if unscored else images
        yield (
            f"The model predicted {percent(accuracy)} of {scored} correctly on arrival. "
            f"Answering with the newest label would have scored {percent(summary['blind_accuracy'])}."
        )
        yield from audit_answer(summary)
        if unscored:
            yield f"With no known class, and so not scored: {unscored:,} of {images}."
    if summary["unanswered"]:
        share, answers = percent(summary["answered_accuracy"]), counted(summary["scored_answers"], "scored answer")
        right = f" Of the {answers}, {share} were right." * bool(summary["scored_answers"])
        right *= not scores_are_biased(summary)
        yield f"{counted(summary['unanswered'], 'image')} went unanswered: {why_unanswered(summary)}.{right}"
    if summary["final_accuracy"] is not None:
        updates = counted(summary["updates"], "update")
        yield f"After {updates} it scores {percent(summary['final_accuracy'])} on the holdout set."
    if summary["labeled"]:
        share = percent(summary["labeled"] / summary["images"])
        yield f"Labels came for {share} of the images, after {duration(summary['mean_delay_s'])} on average."


def _open_alerts(summary: dict[str, Any]) -> Iterator[str]:
    still_open = [alert for alert in summary["alerts"] if not alert["ended"]]
    for alert in reversed(still_open[-_MOST_ALERTS:]):
        yield f"Alert: {alerts.described(alert)}"
    if len(summary["alerts"]) > min(len(still_open), _MOST_ALERTS):
        yield f"{counted(len(summary['alerts']), 'alert')} in all, {len(still_open):,} still open. See “Alerts”."


def _commands_note(database: Database) -> Iterator[str]:
    if found := commands(database.actions):
        yield f"{counted(len(found), 'command')} changed this run. By the last, {described(found[-1])}. See “Commands”."


def _commands(database: Database) -> Iterator[Table]:
    if found := commands(database.actions):
        before = database.images_before([command["tick"] for command in found])
        rows = [{"action": described(one), "images": images} for one, images in zip(found, before, strict=True)]
        columns = [Column("action", "What happened"), Column("images", "After images", "count")]
        yield Table("actions", "The commands that changed the run, the newest first.", columns, rows[::-1])


def _never_learned(database: Database, summary: dict[str, Any], tick_s: float) -> Iterator[str]:
    """Explain why a finished replay made no update. An unfinished run may still make one, so it gets no warning."""
    if summary["updates"] or summary["refused_updates"] or not (summary["finished"] and summary["images"]):
        return
    span = database.row(_SPAN)
    stream = duration((span["last_image"] + 1) * tick_s)
    longer = "Set a longer tick, as in --set tick=1h, so that the stream outlasts the delays"
    if not database.counts["labels"] and database.rows("FROM expired WHERE kind = 'label' LIMIT 1"):
        cause = f"every label came after the wait was over, and the stream lasted {stream}. {longer}, and a longer wait"
    elif not database.counts["asks"] and database.run_file["settings"].get("ask", {}).get("share"):
        cause = "no label was asked for. Raise --ask, or replay more images"
    elif not database.counts["labels"]:
        cause = "no label came. Lower the delay's never, or choose a delay that is shorter than the wait"
    elif (span["first_label"] or 0) > span["last_image"]:
        cause = f"a replay learns only until its last image, and every label came after those {stream}. {longer}"
    else:
        cause = "labels came, but the budget allowed no update after them. Raise the budget, or replay more images"
    yield f"The model never learned: {cause}."


def _warnings(summary: dict[str, Any], settings: dict[str, str]) -> Iterator[str]:
    if settings.get("live") == "true":
        yield "This is a live run. Its accuracy covers only the images whose labels have come."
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
    bias = ", biased" * scores_are_biased(summary)
    return [
        *[("Audited accuracy", percent(summary["audit_accuracy"]))] * bool(summary["audits"]),
        (
            f"Observed accuracy{bias}" if summary["online_accuracy"] is None else "Online accuracy",
            percent(_stream_accuracy(summary)),
        ),
        (f"Blind baseline{bias}", percent(summary["blind_accuracy"])),
        (f"Balanced accuracy{bias}", percent(summary["balanced_accuracy"])),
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
    yield Table("summary", "The summary.", [MEASURES[key] for key in MEASURES if key in summary], [summary], shown=None)
