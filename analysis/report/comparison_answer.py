"""The sentences that rank several runs, and those that say why a ranking may mislead."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lookback.analysis.report.run_page import RunReport, flat_settings
from lookback.analysis.runs.audits import scores_are_biased
from lookback.analysis.runs.replays import replays_history
from lookback.analysis.runs.shared_images import SharedImages
from lookback.analysis.text import counted, listed, percent

_MOST_NAMED = 4
_STREAM_SETTINGS = (
    "data", "labels", "order", "limit", "live", "seed", "holdout", "tasks.size", "tasks.classes", "recurring", "delay",
    "delay_options", "wrong_labels", "batch", "tick", "ask.share",
)  # fmt: skip

Reports = Mapping[str, RunReport]


def state(report: RunReport) -> str:
    is_live = report.run_file.get("settings", {}).get("live")
    return "live" if is_live else "finished" if report.summary["finished"] else "not finished"


def ranked(shared: SharedImages) -> list[str]:
    return sorted(shared.answers, key=lambda name: -shared.accuracy(name)) if shared.can_rank else []


def answer(reports: Reports, shared: SharedImages) -> Iterator[str]:
    if not shared.answers:
        yield "None of these runs has a scored answer yet."
    elif len(shared.answers) == 1:
        yield f"Only {listed(shared.answers)} has a scored answer, so there is nothing to compare yet."
    elif not shared.can_rank:
        cause = "Most of the ids that these runs share have different classes in them"
        yield f"{cause if shared.disputed else 'No image with a class was answered by every run'}, so none is ranked."
    else:
        yield from _ranking(reports, shared)
        yield from _left_out(reports, shared)
        yield from () if _choosers(reports) else _against_blind(shared)
    yield from _holdout(reports)
    if shared.can_rank:
        yield "These are single runs, and an interval covers only the choice of images. A sweep covers the seed too."


def _ranking(reports: Reports, shared: SharedImages) -> Iterator[str]:
    names = ranked(shared)
    who = "both runs" if len(names) == 2 else f"all {len(names)} runs"
    who = who if len(names) == len(reports) else listed(shared.answers)
    scores = listed(f"{percent(shared.accuracy(name))} for {name}" for name in names[:_MOST_NAMED])
    yield f"On the {counted(shared.count, 'scored image')} that {who} answered, accuracy on arrival is {scores}."
    gap, low, high = shared.gap(*names[:2])
    size = f"{100 * gap:.1f} points (95% interval {100 * low:.1f} to {100 * high:.1f})"
    size += "" if low > 0 else ", which may be chance"
    if unfinished := [name for name in names if state(reports[name]) == "not finished"]:
        verb = "is" if len(unfinished) == 1 else "are"
        so_far = f"So far, the first two differ by {size}."
        yield f"{listed(unfinished)} {verb} not finished, so no run is named the best. {so_far}"
    elif choosers := _choosers(reports):
        yield (
            f"The first two differ by {size}. But the queue of {listed(choosers)} chose the images that were hardest "
            "for its own model, so no run is named the best. Compare their audited accuracy."
        )
    elif gap:
        yield f"{names[0]} is ahead of {names[1]} by {size}."
    else:
        yield f"{listed(name for name in names if shared.accuracy(name) == shared.accuracy(names[0]))} tie."


def _choosers(reports: Reports) -> list[str]:
    """The runs that have no truth, and whose queues decided which images can be compared."""
    return [name for name, report in reports.items() if scores_are_biased(report.summary)]


def _left_out(reports: Reports, shared: SharedImages) -> Iterator[str]:
    parts = []
    for name in shared.answers:
        summary = reports[name].summary
        if others := summary["scored"] - shared.count:
            unanswered = summary["scored"] - summary["scored_answers"]
            parts.append(f"{others:,} of {name}" + f" ({unanswered:,} unanswered)" * bool(unanswered))
    if parts:
        yield f"Scored images that this leaves out: {listed(parts) if len(parts) <= _MOST_NAMED else 'see the table'}."


def _against_blind(shared: SharedImages) -> Iterator[str]:
    if behind := [name for name, found in shared.answers.items() if found.correct.sum() <= found.blind_correct.sum()]:
        who = "None of them beats" if len(behind) == len(shared.answers) else f"{listed(behind)} did not beat"
        yield f"{who} the blind baseline, which never looks at an image."


def _holdout(reports: Reports) -> Iterator[str]:
    scores = {name: share for name, one in reports.items() if (share := one.summary["final_accuracy"]) is not None}
    if len(scores) < 2:
        return
    if len({_holdout_set(reports[name].run_file) for name in scores}) > 1:
        yield "Their holdout sets may differ, so those scores are not ranked."
        return
    leaders = [name for name, share in scores.items() if share == max(scores.values())]
    scope = "" if len(scores) == len(reports) else f", among the {len(scores)} runs that have a final score"
    verb = "ends" if len(leaders) == 1 else "tie for"
    yield f"On the holdout set {listed(leaders)} {verb} highest, at {percent(scores[leaders[0]])}{scope}."


def _fingerprint(run_file: Mapping[str, Any]) -> str | None:
    """The hash of a replay's images and labels."""
    found: str | None = run_file.get("identity", {}).get("data")
    return found


def _holdout_set(run_file: Mapping[str, Any]) -> tuple[object, ...]:
    """What decides the holdout images. The seed draws them, unless the data has a test split."""
    settings, size = run_file["settings"], (run_file.get("data") or {}).get("holdout_images")
    return _fingerprint(run_file), size, settings["holdout"] and (settings["holdout"], settings["seed"])


def warnings(reports: Reports, shared: SharedImages, differing: Sequence[str]) -> Iterator[str]:
    """`differing` are the settings in which the runs differ."""
    for name, report in reports.items():
        if state(report) == "not finished":
            yield f"{name} is not finished, so its own figures cover only part of its stream."
    if biased := [name for name, report in reports.items() if report.summary["labels_biased"]]:
        yield f"In {listed(biased)} the queue chose hard images to label, so accuracy against the labels is biased."
    yield from _changed_files(reports)
    if shared.disputed and shared.can_rank:
        images = counted(shared.disputed, "image")
        yield f"The runs disagree on the class of {images}, as when a label has changed. Those are not compared."
    unlike = [key for key in differing if key in _STREAM_SETTINGS or key.partition(".")[0] in _STREAM_SETTINGS]
    fingerprints = {_fingerprint(report.run_file) for report in reports.values()}
    if len(fingerprints) == 1 and None not in fingerprints:  # The same files, in another place.
        unlike = [key for key in unlike if key not in ("data", "labels")]
    if unlike:
        yield f"These runs differ in {listed(unlike)}, so they did not face the same stream."


def _changed_files(reports: Reports) -> Iterator[str]:
    """Replays that read files of the same names in the same way must have the same fingerprint."""
    groups: dict[object, dict[str, str]] = defaultdict(dict)
    for name, report in reports.items():
        if fingerprint := _fingerprint(report.run_file):
            settings = flat_settings(report.run_file["settings"])
            reading = [item for item in settings.items() if item[0].startswith(("data", "labels", "columns", "files"))]
            times = settings["order"] == "recorded", replays_history(report.run_file)
            groups[frozenset(reading), times][name] = fingerprint
    for group in groups.values():
        if len(set(group.values())) > 1:
            yield f"The labels or images changed between {listed(group)}, though the files have the same names."
