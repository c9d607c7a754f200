"""A run's summary as a few lines of plain text."""

from collections.abc import Iterator
from typing import Any

from lookback.analysis.runs.run import Run
from lookback.analysis.text import duration, percent, printable, too_late
from lookback.core.events import NO_IMAGE, NO_LABEL, TOO_LATE

_MOST_NAMES = 3


def describe(run: Run) -> str:
    summary = run.summary()
    blocks = [
        [f"{name:<20}{percent(share):>10}   {note}" for name, share, note in _shares(summary) if share is not None],
        [f"{name:<20}{count:>10,}   {note}".rstrip() for name, count, note in _counts(summary)],
        list(_weakest(summary)),
        list(_closing(run, summary)),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _shares(summary: dict[str, Any]) -> Iterator[tuple[str, float | None, str]]:
    yield "Online accuracy", summary["online_accuracy"], "each image on arrival, against the truth"
    yield "Observed accuracy", summary["observed_accuracy"], "each image on arrival, against the labels that came"
    yield "Blind baseline", summary["blind_accuracy"], "always answering with the newest label"
    yield "Balanced accuracy", summary["balanced_accuracy"], "the mean recall of the classes"
    if summary["finished"]:
        yield "Holdout accuracy", summary["final_accuracy"], "the final model, on images set aside"
    else:
        yield "Holdout so far", summary["latest_holdout_accuracy"], "the latest evaluation, not the final one"
    yield "Forgetting", summary["forgetting"], "best minus last holdout accuracy of earlier tasks"


def _counts(summary: dict[str, Any]) -> Iterator[tuple[str, int, str]]:
    delay = summary["mean_delay_s"]
    yield "Images", summary["images"], ""
    yield "Labeled", summary["labeled"], "" if delay is None else f"after {duration(delay)} on average"
    if unanswered := sum(row["images"] - row["predicted"] for row in summary["per_class"].values()):
        yield "Unanswered", unanswered, "came before any class was known, and count as wrong"
    yield "Updates", summary["updates"], ""
    reasons = ", ".join(
        f"{printable(str(reason))} {count:,}" for reason, count in summary["rejected_by_reason"].items()
    )
    expired = {
        NO_LABEL: "images that got no label within the wait",
        NO_IMAGE: "labels that met no image within the wait",
        TOO_LATE: "labels that came after the wait",
    }
    notes = {
        "waiting": "images with no label when the replay ended" if summary["finished"] else "images with no label yet",
        "expired": ", ".join(f"{expired[reason]}: {count:,}" for reason, count in summary["expired_by_reason"].items()),
        "repeated": "inputs seen before, and counted once",
        "evicted": "examples that left the pool unused",
        "refused_updates": "undone, as the loss or weights were not finite",
        "rejected": reasons,
    }
    for key, note in notes.items():
        if summary[key]:
            yield key.replace("_", " ").capitalize(), summary[key], note


def _weakest(summary: dict[str, Any]) -> Iterator[str]:
    accuracy = "observed_accuracy" if summary["online_accuracy"] is None else "online_accuracy"
    for title, key, measure in (("Lowest recall", "per_class", "recall"), ("Weakest sources", "by_source", accuracy)):
        ranked = sorted((row[measure], name) for name, row in summary[key].items() if row[measure] is not None)
        scored = "labeled" if measure == "observed_accuracy" else "images"
        if len(ranked) > 1:
            named = (
                f'"{printable(name or "(no source)", 24)}" {percent(share)} of {summary[key][name][scored]:,}'
                for share, name in ranked[:_MOST_NAMES]
            )
            yield f"{title}: {', '.join(named)}"


def _closing(run: Run, summary: dict[str, Any]) -> Iterator[str]:
    if late := summary["expired_by_reason"].get(TOO_LATE):
        yield too_late(late)
    if summary["finished"] and summary["final_accuracy"] is None and not run.settings.get("holdout"):
        yield "No image was set aside. To score the final model too, make a run with --holdout 0.2."
    yield f"Results are in {printable(str(run.path))}"
    if not summary["finished"]:
        state = "This is a live run" if run.settings.get("live") else "The run is not finished"
        yield f"{state}. If it has stopped, running the same command again resumes it."
