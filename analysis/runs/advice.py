"""What a run's figures call for. The terminal summary, the report and the dashboard share these words."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lookback.analysis.runs.assessment import Assessment, model_measures
from lookback.analysis.text import counted
from lookback.core.verdict import LABELED, weak_run

_NOTABLE_UNLEARNED = 0.01
"""A busy run always has a few labels on their way to an update. From this share on, they get a remedy."""

RunSettings = Mapping[str, Any]
"""A run's settings, nested by section, as `run.json` holds them."""


class Tally(NamedTuple):
    """The counts that `weak_run` takes."""

    scored: int
    right: int
    blind_right: int
    commonest: int


def has_archive(settings: RunSettings) -> bool:
    return bool(settings.get("archive", {}).get("size"))


def learns_from_archive(settings: RunSettings) -> bool:
    return has_archive(settings) and bool(settings.get("live") or settings["archive"]["learn_in_replay"])


def verdict(
    tally: Tally, counts: Mapping[str, Any], settings: RunSettings, assessment: Assessment, among: str = LABELED
) -> str | None:
    """The warning for a weak run, if it is one. `counts` has the summary's `labeled`, `unlearned` and `evicted`."""
    unused = counts["unlearned"]
    if unused is None:
        unused = 0 if learns_from_archive(settings) else counts["evicted"]
    model = settings.get("model", {})

    def judged(right: int) -> str | None:
        return weak_run(
            *tally._replace(right=right),
            classifier=model.get("classifier", ""),
            backbone=model.get("backbone"),
            unlearned_share=min(unused / max(counts["labeled"], 1), 1),
            has_archive=has_archive(settings),
            among=among,
        )

    # A short replay makes most of its answers before it has learned. A model that ended well needs no other preset.
    final = model_measures(assessment)["model_accuracy_low"]
    return None if final and not judged(round(final * tally.scored)) else judged(tally.right)


def unlearned_remedy(
    summary: Mapping[str, Any], settings: RunSettings, actions: list[str], after_the_end: int
) -> Iterator[str]:
    """`actions` are the run's, oldest first. `after_the_end` labels came after a replay's last image."""
    unlearned = summary["unlearned"]
    last = {action: place for place, action in enumerate(actions)}
    is_undone = has_archive(settings) and last.get("rollback", -1) > last.get("confirm", -1)
    if not unlearned or (unlearned < _NOTABLE_UNLEARNED * summary["labeled"] and not is_undone):
        return
    remedies = []
    if last.get("pause", -1) > last.get("resume", -1):
        remedies.append("Learning is paused, until `lookback resume`.")
    elif unlearned <= 2 * after_the_end:
        remedies.append("A replay stops learning at its last image, and most of them came after that.")
    else:
        remedies.append("A higher --budget learns more of them.")
    if is_undone:
        remedies.append("Those that a rollback undid stay out until they are corrected, or until `lookback confirm`.")
    elif has_archive(settings):
        remedies.append("`lookback rebuild` trains a model on the whole archive.")
    yield f"No update has used {counted(unlearned, 'label')}. {' '.join(remedies)}"


def dropped_note(dropped: int, figures: str = "These figures") -> Iterator[str]:
    if dropped:
        yield f"{figures} leave out the run's first {counted(dropped, 'image')}, which output.keep has dropped."


def let_go_remedy(let_go: int) -> Iterator[str]:
    if let_go:
        images = counted(let_go, "labeled image")
        yield f"The archive is full, and has let go of {images}. To keep more, raise archive.size."
