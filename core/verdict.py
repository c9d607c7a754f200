"""Says when a run does no better than a rule that never looks at an image, and names what to try."""

from collections.abc import Iterator

from lookback.core.settings.model import RANDOM

LABELED = "images that got an answer and a label"
_LEAST_SCORED, _LEAST_MISTAKES = 200, 100
"""With fewer images or mistakes than these, a good model can look bad by chance."""
_LEAST_GAIN = 0.05
"""A model is better than a baseline once it avoids this share of the baseline's mistakes."""
_MANY_UNLEARNED = 0.1
_LOPSIDED = 0.8
"""When one class has this share of the labels, a model that finds the rare ones may well lose on plain accuracy."""


def weak_run(
    scored: int,
    right: int,
    blind_right: int,
    commonest: int,
    *,
    classifier: str,
    backbone: str | None,
    unlearned_share: float = 0,
    has_archive: bool = True,
    among: str = LABELED,
) -> str | None:
    """The warning for a weak run, or None if the run is not weak or it is too early to tell.

    `scored` counts the images that got both an answer and a label. Of those, the model got `right` and the blind
    baseline `blind_right`, and `commonest` have the commonest label. `classifier` and `backbone` are the model's
    settings. `unlearned_share` is the share of the standing labels that no update has used. `among` names the
    scored images.

    >>> weak_run(1000, 900, 100, 120, classifier="mlp", backbone=None)
    >>> weak_run(1000, 110, 100, 120, classifier="mlp", backbone=None)[:77]
    'The model does no better than always answering with the commonest class: 11.0'
    """
    baseline, mistakes = max(blind_right, commonest), scored - right
    if scored < _LEAST_SCORED or mistakes < _LEAST_MISTAKES or commonest == scored:
        return None
    if mistakes < (1 - _LEAST_GAIN) * (scored - baseline):
        return None
    rule = (
        "the blind baseline, which answers with the newest label"
        if blind_right > commonest
        else "always answering with the commonest class"
    )
    finding = (
        f"The model does {'hardly' if right > baseline else 'no'} better than {rule}: {right / scored:.1%} against "
        f"{baseline / scored:.1%}, on the {scored:,} {among}."
    )
    if commonest >= _LOPSIDED * scored:
        finding += " One class has most of the labels, so also read the recall of the others."
    return " ".join([finding, *_advice(classifier, backbone, unlearned_share, has_archive)])


def _advice(classifier: str, backbone: str | None, unlearned_share: float, has_archive: bool) -> Iterator[str]:
    if unlearned_share >= _MANY_UNLEARNED:
        yield f"No update has used {unlearned_share:.0%} of the labels, so raise --budget."
    presets = []
    if backbone in (None, RANDOM):
        presets.append("--preset photos for photos")
    if (backbone, classifier) != (RANDOM, "kernel"):
        presets.append("--preset pixels for small images such as digits")
    yield f"Try {', or '.join(presets)}."
    if has_archive:
        yield "`lookback rebuild` tries another model on the same labels."
    yield "Check that the labels are right, and that each belongs to its image."
