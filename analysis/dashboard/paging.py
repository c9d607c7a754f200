"""One page of a long list that grows at its newest end."""

from collections.abc import Callable
from typing import Any, NamedTuple

Row = dict[str, Any]


class Page(NamedTuple):
    skip: int
    """How many newer rows come before the page."""
    size: int


def paged(total: int, end: int | None, size: int, read: Callable[[Page], list[Row]]) -> dict[str, Any]:
    """The rows up to the `end`-th oldest, newest first. New rows therefore do not move a page. None is the newest.

    >>> paged(5, 3, 2, lambda page: [{"n": n} for n in range(5, 0, -1)][page.skip :][: page.size])
    {'total': 5, 'end': 3, 'size': 2, 'rows': [{'n': 3}, {'n': 2}]}
    """
    end = total if end is None else min(max(end, 1), total)
    return {"total": total, "end": end, "size": size, "rows": read(Page(total - end, min(size, end))) if end else []}
