"""Works out what a label file says of each image: which rows name it, in which order, and which label stands."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.labels import class_changes
from lookback.producers.datasets.dataset import Change
from lookback.producers.label_formats.matching import folder_above, rival_names
from lookback.producers.label_formats.rows import LabelFileRow
from lookback.producers.label_formats.warnings import DataWarnings


class Unmatched(NamedTuple):
    row: LabelFileRow
    error: BadRecordError


def without_rivals(id: str, rows: list[LabelFileRow]) -> tuple[list[LabelFileRow], list[Unmatched]]:
    """Split the rows that fit one image: its own, and those that may mean a file of that name in another folder."""
    if len(rows) < 2 or not any(folder_above(id, name) for name in {row.name for row in rows}):
        return rows, []
    exact = [row for row in rows if not folder_above(id, row.name)]
    if not exact:
        rivals = rival_names(id, [row.name for row in rows])
        return ([], [Unmatched(row, BadRecordError("ambiguous", rivals)) for row in rows]) if rivals else (rows, [])
    error = BadRecordError(
        "ambiguous",
        f"This path only ends in {id!r}, which another row names without that folder. "
        "If both mean one image, spell them alike.",
    )
    return exact, [Unmatched(row, error) for row in rows if folder_above(id, row.name)]


def in_order(id: str, rows: Sequence[LabelFileRow], data_warnings: DataWarnings) -> list[LabelFileRow]:
    """One image's rows that change its label, oldest first.

    An empty label withdraws the one before it.
    """
    by_time = _one_row_per_time(id, rows, data_warnings)
    return list(class_changes(((time, row.label), row) for time, row in sorted(by_time.items())))


def _one_row_per_time(id: str, rows: Sequence[LabelFileRow], data_warnings: DataWarnings) -> dict[int, LabelFileRow]:
    """A file breaks ties by the order of its rows: a row replaces any earlier row with the same time.

    If one row has no time, all rows count as having the same time.
    """
    rows = list(dropwhile(_is_blank, rows))
    timed = all(row.time is not None for row in rows)
    by_time: dict[int, LabelFileRow] = {}
    clash = None
    for row in rows:
        moment = (row.time or 0) if timed else 0
        if (earlier := by_time.get(moment)) and earlier.label != row.label:
            clash = earlier, row
        by_time[moment] = row if timed or row.time is None else row._replace(time=None)
    if clash:
        data_warnings.add(
            "Images with two labels and no times to order them, where the later row stands "
            "(Lookback does not learn multi-label data)",
            f"{id}: " + ", then ".join(f"{row.label or ''!r} ({row.place})" for row in clash),
        )
    return by_time


def count_roles(histories: Iterable[Sequence[str | None]]) -> Counter[str]:
    """What each label does, given each image's labels in turn. `last` are those that stand in the end.

    >>> sorted(count_roles([[None, "a", "a", "b", None, "c"]]).items())
    [('empty', 1), ('last', 1), ('repeated', 1), ('replaced', 2), ('withdrawals', 1)]
    """
    roles: Counter[str] = Counter()
    for labels in histories:
        standing = None
        for label in labels:
            if label == standing:
                roles["empty" if label is None else "repeated"] += 1
            else:
                roles["withdrawals" if label is None else "replaced"] += 1
            standing = label
        if standing is not None:
            roles.update(replaced=-1, last=1)
    return roles


def labels_in_turn(rows: Sequence[LabelFileRow]) -> list[str | None]:
    """The labels of all of one image's rows, in the order in which `in_order` takes them."""
    given = list(dropwhile(_is_blank, rows))
    if all(row.time is not None for row in given):
        rows = [*rows[: len(rows) - len(given)], *sorted(given, key=lambda row: row.time or 0)]
    return [row.label for row in rows]


def _is_blank(row: LabelFileRow) -> bool:
    return row.label is None and row.time is None


def as_delays(rows: Sequence[LabelFileRow], image_time: int) -> tuple[Change, ...]:
    """The rows as delays after their image. Of the rows that are not later than it, the last gets a delay of 0."""
    changes: dict[int, str | None] = {}
    for row in rows:
        if row.time is None:
            raise LookbackError(
                f"--delay recorded needs the time of every label, and {row.name!r} has one without ({row.place}). "
                "Fill it in, name the column of times with --time-column, or choose another --delay."
            )
        changes[max(row.time - image_time, 0)] = row.label
    return tuple(Change(delay, label) for delay, label in changes.items() if delay or label is not None)
