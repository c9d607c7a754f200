"""Which of an image's labels stands: the latest, and of two at one time the smaller text.

A withdrawal is a label whose text is None. It counts as the smallest text.
"""

from collections.abc import Iterable

LabelKey = tuple[int, str | None]
"""A label's time and text. Two labels that share both are one label."""


def is_superseded(label: LabelKey, standing: LabelKey) -> bool:
    """Whether `standing` stays when `label` comes.

    >>> is_superseded((1, "a"), (2, "b")), is_superseded((2, "a"), (2, "b")), is_superseded((2, "c"), (2, "b"))
    (True, False, True)
    """
    return _rank(label) > _rank(standing)


def standing_label(labels: Iterable[LabelKey]) -> LabelKey | None:
    """
    >>> standing_label([(1, "a"), (2, "c"), (2, "b")]), standing_label([])
    ((2, 'b'), None)
    """
    return min(labels, key=_rank, default=None)


def _rank(label: LabelKey) -> tuple[int, str]:
    return -label[0], label[1] or ""
