"""What a report holds, apart from how it is written out. Every string here is plain text, never markup."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from lookback.analysis.text import UNKNOWN, duration, percent, printable

Kind = Literal["text", "count", "share", "difference", "spread", "seconds", "novelty", "time"]

_LONG_NAME = 19
SHOWN = 50
"""The rows of a table that show before it is unfolded, and the classes of the confusion matrix."""

_FORMATS: dict[Kind, Callable[[Any], str]] = {
    "text": lambda value: printable(str(value)),
    "count": lambda value: f"{value:,.0f}",
    "share": percent,
    "difference": lambda value: f"{value * 100:+.2f}",
    "spread": str,
    "seconds": duration,
    "novelty": lambda value: f"{value:.2f}",
    "time": lambda value: value[:19].replace("T", " "),
}


class Column(NamedTuple):
    key: str
    """The column's key in each row, and its heading in CSV."""
    title: str
    kind: Kind = "text"
    until: str | None = None
    """For an interval, the key of its upper end. Only CSV gives the upper end a column of its own."""
    may_be_blank: bool = False
    """Whether a missing value means that there is none, and not that it is unknown."""

    @property
    def keys(self) -> list[str]:
        return [self.key, self.until] if self.until else [self.key]

    def show(self, row: dict[str, Any]) -> str:
        values = [row.get(key) for key in self.keys]
        if None in values and self.may_be_blank:
            return ""
        return UNKNOWN if None in values else " to ".join(map(_FORMATS[self.kind], values))


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its exported files."""
    caption: str
    columns: Sequence[Column]
    rows: Sequence[dict[str, Any]]
    shown: int | None = SHOWN
    """The rows that show before the table is unfolded. With None it is only exported."""
    in_one_piece: bool = False
    """Whether LaTeX keeps all its columns together however wide they are, for an author to scale."""

    @property
    def has_long_names(self) -> bool:
        """Whether rows are a long name and then only numbers. On a phone, such a name gets a line of its own."""
        first, *others = self.columns
        are_numbers = len(others) > 1 and all(column.kind != "text" for column in others)
        return are_numbers and any(len(first.show(row)) > _LONG_NAME for row in self.rows)


@dataclass(frozen=True)
class HeatMap:
    """A grid of shaded numbers on the page. Unlike a picture, it has room for whole names. It is not exported."""

    name: str
    caption: str
    corner: str
    rows: Sequence[str]
    columns: Sequence[str]
    numbers: NDArray[np.float64]
    shades: NDArray[np.float64]
    """From 0 to 1."""


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its exported files."""
    caption: str
    draw: Callable[[Axes], None]
    inches: tuple[float, float] = (9, 3.4)
    on_page: bool = True
    """False if the page has the same in a table, so that the chart is only exported."""


Item = str | Table | HeatMap | Chart


@dataclass(frozen=True)
class Section:
    title: str
    items: Sequence[Item]


@dataclass(frozen=True)
class Page:
    title: str
    answer: Sequence[str]
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    headlines: Sequence[tuple[str, str]] = ()
    """Large figures under the answer: a name and its value."""
    folded: dict[str, "Page"] = field(default_factory=dict)
    """Pages nested in this one and shown collapsed, keyed by the folder that each is exported to."""
    subtitle: str = ""
    """What was run. Exported tables carry it too."""

    def items(self) -> Iterator[Item]:
        return (item for section in self.sections for item in section.items)


MEASURES = {
    column.key: column
    for column in (
        Column("images", "Images", "count"),
        Column("labeled", "Labeled", "count"),
        Column("updates", "Updates", "count"),
        Column("online_accuracy", "Online", "share"),
        Column("observed_accuracy", "Observed", "share"),
        Column("blind_accuracy", "Blind", "share"),
        Column("balanced_accuracy", "Balanced", "share"),
        Column("final_accuracy", "Final holdout", "share"),
        Column("seen_average", "Seen", "share"),
        Column("all_average", "All", "share"),
        Column("anytime_average", "Anytime", "share"),
        Column("forgetting", "Forgetting", "share"),
        Column("task_aware_accuracy", "Task-aware", "share"),
        Column("mean_delay_s", "Mean delay", "seconds"),
        Column("past_task_share", "On past tasks", "share"),
        Column("model_accuracy", "Final model", "share"),
        Column("answered_accuracy", "Answered", "share"),
        Column("audit_accuracy", "Audited", "share"),
        Column("audit_low", "Audited, at least", "share"),
        Column("audit_high", "Audited, at most", "share"),
        Column("audits", "Audits", "count"),
        Column("audits_unanswered", "Audits with no label", "count"),
        Column("unanswered", "Unanswered", "count"),
        Column("unlearned", "Unlearned", "count"),
        Column("archived", "Archived", "count"),
        Column("let_go", "Let go", "count"),
        Column("scored", "Scored", "count"),
        Column("unknown", "Answered as unknown", "count"),
        Column("mean_novelty", "Mean novelty", "novelty"),
        Column("unfamiliar", "Unfamiliar", "count"),
        Column("unfamiliar_share", "Share unfamiliar", "share"),
    )
}


def known_measures(rows: Sequence[dict[str, Any]], keys: str) -> list[Column]:
    """A column for each of the space-separated `keys` that has a value in some row."""
    return [MEASURES[key] for key in keys.split() if any(row.get(key) is not None for row in rows)]
