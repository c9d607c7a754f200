"""A run's summary as a few lines of plain text."""

from collections.abc import Iterator
from typing import Any

from lookback.analysis.runs.advice import learns_from_archive
from lookback.analysis.runs.alerts import described
from lookback.analysis.runs.assessment import model_answer
from lookback.analysis.runs.audits import scores_are_biased
from lookback.analysis.runs.database import open_database
from lookback.analysis.runs.findings import findings
from lookback.analysis.runs.run import Run
from lookback.analysis.runs.summary import summarize
from lookback.analysis.runs.wording import USUAL_UNFAMILIAR, why_unanswered
from lookback.analysis.text import counted, duration, percent, printable, source_name, too_late
from lookback.core.events import NO_IMAGE, NO_LABEL, TOO_LATE
from lookback.core.formats.parts import rereading

_MOST_NAMES = 3
_MOST_ALERTS = 10
_WIDTH = 120
_NOTHING_TO_SCORE = (
    "Most of the labeled images got no answer when they came, so accuracy on arrival is left out. "
    "The learning curve in `lookback review` shows how good the model is now."
)
_BIASED = "; biased by the queue"


@rereading
def describe(run: Run) -> str:
    finished = run.finished
    with open_database(run.path, finished, for_summary=True) as database:
        summary = summarize(database, finished)
        answer, found = model_answer(database.assessment), list(findings(database, summary))
    counts = _counts(summary, learns_from_archive(run.settings))
    blocks = [
        [_NOTHING_TO_SCORE] if _has_nothing_to_score(summary) else answer,
        [f"{name:<20}{percent(share):>10}   {note}" for name, share, note in _shares(summary) if share is not None],
        [f"{name:<20}{count:>10,}   {note}".rstrip() for name, count, note in counts],
        [] if _has_nothing_to_score(summary) else list(_weakest(summary)),
        list(_alerts(summary["alerts"])),
        list(_closing(run, summary, found)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _has_nothing_to_score(summary: dict[str, Any]) -> bool:
    """As when a folder is labeled after it was predicted. Accuracy on arrival then says nothing of the model."""
    answered, scored = summary["scored_answers"], summary["scored"]
    return bool(not summary["finished"] and 2 * answered < scored and (summary["labels_biased"] or not answered))


def _shares(summary: dict[str, Any]) -> Iterator[tuple[str, float | None, str]]:
    if _has_nothing_to_score(summary):
        return
    early = "" if summary["model_accuracy"] is None else ", including the time before it had learned"
    scored = "scored " if summary["scored"] < summary["images"] else ""
    bias = _BIASED * scores_are_biased(summary)
    interval = f"95% interval {percent(summary['audit_low'])} to {percent(summary['audit_high'])}"
    yield "Audited accuracy", summary["audit_accuracy"], f"all answers, estimated from random audits; {interval}"
    yield "Online accuracy", summary["online_accuracy"], f"each {scored}image on arrival, against the truth{early}"
    if summary["unanswered"]:
        against = "the labels" if summary["online_accuracy"] is None else "the truth"
        yield (
            "Answered accuracy",
            summary["answered_accuracy"],
            f"only the images that got an answer, against {against}{bias}",
        )
    observed = "each image on arrival, against the labels that came" + _BIASED * summary["labels_biased"]
    yield "Observed accuracy", summary["observed_accuracy"], observed
    yield "Blind baseline", summary["blind_accuracy"], f"always answering with the newest label{bias}"
    yield "Balanced accuracy", summary["balanced_accuracy"], f"the mean recall of the classes{bias}"
    if summary["finished"]:
        yield "Holdout accuracy", summary["final_accuracy"], "the final model, on images set aside"
    else:
        yield "Holdout so far", summary["latest_holdout_accuracy"], "the latest evaluation, not the final one"
    yield "Forgetting", summary["forgetting"], "best minus last holdout accuracy of earlier tasks"


def _counts(summary: dict[str, Any], keeps_evicted: bool) -> Iterator[tuple[str, int, str]]:
    delay = summary["mean_delay_s"]
    yield "Images", summary["images"], ""
    if summary["online_accuracy"] is not None and summary["scored"] < summary["images"]:
        yield "Scored", summary["scored"], "have a true class; the others count in no accuracy"
    yield "Labeled", summary["labeled"], "" if delay is None else f"after {duration(delay)} on average"
    if summary["audits"]:
        yield "Audits", summary["audits"], f"images drawn at random, {summary['audits_unanswered']:,} with no label"
    if summary["unanswered"]:
        yield "Unanswered", summary["unanswered"], why_unanswered(summary)
    if summary["unfamiliar_share"] is not None:
        share = percent(summary["unfamiliar_share"])
        yield "Unfamiliar", summary["unfamiliar"], f"{share} of the images with a novelty; {USUAL_UNFAMILIAR}"
    yield "Updates", summary["updates"], ""
    reasons = ", ".join(
        f"{printable(str(reason))} {count:,}" for reason, count in summary["rejected_by_reason"].items()
    )
    expired = {
        NO_LABEL: "images that got no label within the wait",
        NO_IMAGE: "labels that met no image within the wait",
        TOO_LATE: "labels that came after the wait",
    }
    when = "" if summary["finished"] else ", when last counted"
    notes = {
        "waiting": "images with no label when the replay ended" if summary["finished"] else "images with no label yet",
        "expired": ", ".join(f"{expired[reason]}: {count:,}" for reason, count in summary["expired_by_reason"].items()),
        "repeated": "inputs seen before, and counted once",
        "evicted": "examples that went from the pool to the archive, to be learned later"
        if keeps_evicted
        else "examples that left the pool unused",
        "unlearned": f"labels that no update has used{when}",
        "archived": f"images that have had a label, and that the run folder keeps{when}",
        "skipped": "images passed over to catch up; one that got a label was predicted then",
        "let_go": "labeled images that the full archive dropped",
        "refused_updates": "undone, as the loss or weights were not finite",
        "untrusted_estimates": "images for which the estimate of accuracy could not be trusted",
        "rejected": reasons,
    }
    for key, note in notes.items():
        if summary[key]:
            yield key.replace("_", " ").capitalize(), summary[key], note


def _weakest(summary: dict[str, Any]) -> Iterator[str]:
    accuracy = "observed_accuracy" if summary["online_accuracy"] is None else "online_accuracy"
    bias = ", biased by the queue" * scores_are_biased(summary)
    yield from _ranking(f"Lowest recall{bias}", summary["per_class"], "recall", "images")
    yield from _ranking(f"Weakest sources{bias}", summary["by_source"], accuracy, "scored")
    yield from _ranking("Most unfamiliar", summary["by_source"], "unfamiliar_share", None, sign=-1)


def _ranking(
    title: str, rows: dict[str, dict[str, Any]], measure: str, total: str | None, sign: int = 1
) -> Iterator[str]:
    """The names with the lowest `measure` times `sign`. Names are never cut, so long ones get a line each."""
    ranked = sorted((sign * row[measure], name) for name, row in rows.items() if row[measure] is not None)
    if len(ranked) < 2:
        return
    named = [
        f'"{printable(source_name(name))}" {percent(rows[name][measure])}'
        + (f" of {rows[name][total]:,}" if total else "")
        for _, name in ranked[:_MOST_NAMES]
    ]
    line = f"{title}: {', '.join(named)}"
    yield line if len(line) <= _WIDTH else "\n  ".join([f"{title}:", *named])


def _alerts(alerts: list[dict[str, Any]]) -> Iterator[str]:
    if not alerts:
        return
    still_open = [alert for alert in alerts if not alert["ended"]]
    chosen = [*(alert for alert in alerts if alert["ended"]), *still_open][-_MOST_ALERTS:]
    more = f" Here are {len(chosen)}; `lookback report` lists them all." if len(chosen) < len(alerts) else ""
    yield f"{counted(len(alerts), 'alert')}, {len(still_open):,} still open.{more}"
    yield from (f"  {printable(described(alert))}" for alert in reversed(chosen))


def _closing(run: Run, summary: dict[str, Any], found: list[str]) -> Iterator[str]:
    if late := summary["expired_by_reason"].get(TOO_LATE):
        yield too_late(late)
    is_scored = summary["final_accuracy"] is not None or summary["model_accuracy"] is not None
    if summary["finished"] and not is_scored and not run.settings.get("holdout"):
        yield "No image was set aside. To score the final model too, make a run with --holdout 0.2."
    yield from found
    yield f"Results are in {printable(str(run.path))}"
    if not summary["finished"]:
        state = "This is a live run" if run.settings.get("live") else "The run is not finished"
        yield f"{state}. If it has stopped, running the same command again resumes it."
