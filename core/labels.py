"""Which of an image's labels stands: the latest, and of two at one time the smaller text.

A withdrawal is a label whose text is None. It counts as the smallest text.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

LabelKey = tuple[int, str | None]
"""A label's time and text. Two labels that share both are one label."""


def is_superseded(label: LabelKey, standing: LabelKey) -> bool:
    """Whether `standing` stays when `label` comes.

    >>> is_superseded((1, "a"), (2, "b")), is_superseded((2, "a"), (2, "b")), is_superseded((2, "c"), (2, "b"))
    (True, False, True)
    """
    return _rank(label) > _rank(standing)


def standing_label(labels: Iterable[LabelKey]) -> LabelKey | None:
    """The label that stands once all of these have come, in any order.

    >>> standing_label([(1, "a"), (2, "c"), (2, "b")]), standing_label([])
    ((2, 'b'), None)
    """
    return min(labels, key=_rank, default=None)


def class_changes(arrivals: Iterable[tuple[LabelKey, T]]) -> Iterator[T]:
    """Of one image's labels, in the order in which they come, yield the item of each that changes the image's class.

    >>> list(class_changes([((2, "a"), "first"), ((1, "b"), "older"), ((3, "a"), "same"), ((4, None), "withdrawn")]))
    ['first', 'withdrawn']
    """
    standing: LabelKey | None = None
    for label, item in arrivals:
        if standing is None or not is_superseded(label, standing):
            if label[1] != (standing[1] if standing else None):
                yield item
            standing = label


def _rank(label: LabelKey) -> tuple[int, str]:
    return -label[0], label[1] or ""
