"""What `lookback snapshots` and `lookback rollback` print."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import pyarrow.compute as pc

from lookback.analysis.dashboard.health import labels_biased
from lookback.analysis.runs.advice import has_archive
from lookback.analysis.runs.run import Run
from lookback.analysis.text import duration, percent, printable
from lookback.core import times
from lookback.core.errors import LookbackError

_ROW = "{:>10}  {:<22}{:>10}{:>14}{:>20}"


class Snapshot(Protocol):
    """What is shown of the learner's `Snapshot`, which analysis may not import."""

    @property
    def version(self) -> int: ...

    @property
    def time(self) -> int: ...

    def about(self) -> dict[str, Any]: ...


def describe_snapshots(run: Path, snapshots: Sequence[Snapshot]) -> str:
    lines = [_ROW.format("Snapshot", "Taken", "Age", "Labels", "Last measured")]
    restored = {row["model_version"]: row["snapshot"] for row in _actions(run, "rollback")}
    promotions = _actions(run, "promote")
    for snapshot in snapshots:
        try:
            about = snapshot.about()
            labels, accuracy = f"{about['labels']:,}", percent(about["measured_accuracy"])
        except LookbackError:
            labels, accuracy = "", "unreadable"
        age = duration(max(times.now() - snapshot.time, 0) // times.SECOND)
        note = next(
            (f"undone by the rollback to {to}" for by, to in restored.items() if to < snapshot.version < by), ""
        )
        if not note and (later := [row for row in promotions if snapshot.version < row["model_version"]]):
            note = f"before the promotion of {printable(later[0]['subject'] or 'a rebuilt model', 40)}"
        if snapshot.version in restored:  # Its stored accuracy is that of the model that the rollback replaced.
            accuracy, note = "", f"the same as {restored[snapshot.version]}"
        lines.append(f"{_ROW.format(snapshot.version, _time(snapshot), age, labels, accuracy)}   {note}".rstrip())
    if labels_biased(run):
        lines.append("\nThe queue chose the labeled images, so a fall in measured accuracy may only mean harder ones.")
    return "\n".join(lines)


def describe_rollback(run: Path, snapshot: Snapshot, keep_labels: bool = False) -> str:
    """Describe the run's latest rollback, which went back to `snapshot`. `keep_labels` says that it undid no label."""
    replaced = _actions(run, "rollback")[-1]["model_version"] - 1
    is_paused = [row["action"] for row in _actions(run, "pause", "resume")][-1:] == ["pause"]
    lines = [
        f"The model is back at snapshot {snapshot.version}, of {_time(snapshot)}.",
        _fate_of_labels(run, keep_labels),
        f"To undo that: lookback rollback {shlex.quote(str(run))} --to {replaced}",
        "Learning is paused." if is_paused else "If wrong labels still come, `lookback pause` keeps them out.",
    ]
    return "\n".join(lines)


def _fate_of_labels(run: Path, keep_labels: bool) -> str:
    if not has_archive(Run(run).settings):
        return "Labels from after the snapshot are not learned again, because the run has no archive."
    if keep_labels:
        return "Labels from after the snapshot are kept, and will be learned again."
    return (
        "Labels from after the snapshot stay out of training until they are corrected, sent again, or confirmed "
        f"with `lookback confirm {shlex.quote(str(run))}`."
    )


def _actions(run: Path, *kinds: str) -> list[dict[str, Any]]:
    return list(Run(run).table("actions").filter(pc.field("action").isin(kinds)).to_pylist())


def _time(snapshot: Snapshot) -> str:
    return times.format_time(snapshot.time).replace(".000000", "")
