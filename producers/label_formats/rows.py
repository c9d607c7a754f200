"""What a label file says, and how it was understood."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lookback.core.errors import LookbackError
from lookback.producers.label_formats.warnings import DataWarnings
from lookback.producers.tables.time_column import NO_TIME

SEVERAL_CLASSES = "Images with several classes, which get no label (Lookback does not learn multi-label data)"
NO_CLASS = "Rows that deny every class, and get no label (if they are a class of their own, give it a column)"


def lacks_label(column: str) -> str:
    return f"Rows that give no label, as they lack the cell {column!r} (add it, even if empty)"


class LabelFileRow(NamedTuple):
    name: str
    """The image, as the file names it."""
    label: str | None
    """None where the cell is empty."""
    time: int | None
    place: str
    """Where the row lies, as in "labels.csv, row 7"."""
    from_studio: bool = False
    """For `Matcher.match`: Label Studio respells the names of uploads."""


class Reading:
    """What was understood of one file."""

    def __init__(self, file: str, data_warnings: DataWarnings) -> None:
        self.file, self.data_warnings = file, data_warnings
        self.format = "an empty file"
        self.columns = "nothing"
        """What was taken, as in "'file' for the image's name, 'class' for the label"."""
        self.left_out: Counter[str] = Counter()
        """How many rows give no label, by the reason. Each reason is also among the warnings."""
        self.held_places: set[str] = set()
        """The rows that `columns.holdout` sets aside."""

    def leave_out(self, reason: str, example: str) -> None:
        self.left_out[reason] += 1
        self.data_warnings.add(reason, example)

    def one_class(self, classes: Sequence[str], place: str) -> str | None:
        if len(classes) > 1:
            self.leave_out(SEVERAL_CLASSES, f"{place}: {', '.join(classes):.200}")
        return classes[0] if len(classes) == 1 else None

    def require_not_multi_label(self, has_labels: bool) -> None:
        if self.left_out[SEVERAL_CLASSES] and not has_labels:
            raise LookbackError(
                f"Every labeled image in {self.file} has several classes, and Lookback does not learn multi-label "
                "data. Give each image one class, or list only the columns that are classes with --label-column."
            )

    @property
    def summary(self) -> str:
        return f"{self.file}: {self.format}, taking {self.columns}"


@dataclass(frozen=True)
class LabelRows(Sequence[LabelFileRow]):
    """A file's rows in its order. They are stored by column, which takes a third of the memory."""

    reading: Reading
    names: list[str]
    labels: Sequence[str | None]
    times: Sequence[int] | None
    place: Callable[[int], str]
    from_studio: bool = False

    @classmethod
    def of(cls, reading: Reading, rows: Iterable[LabelFileRow], from_studio: bool = False) -> "LabelRows":
        names, labels, times, places = [], [], [], []
        for row in rows:
            names.append(row.name)
            labels.append(row.label)
            times.append(NO_TIME if row.time is None else row.time)
            places.append(row.place)
        return cls(reading, names, labels, times, places.__getitem__, from_studio)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> LabelFileRow:  # type: ignore[override]
        time = None if self.times is None or self.times[index] == NO_TIME else self.times[index]
        return LabelFileRow(self.names[index], self.labels[index], time, self.place(index), self.from_studio)

    def __iter__(self) -> Iterator[LabelFileRow]:
        return map(self.__getitem__, range(len(self)))


def one_per_image(reading: Reading, rows: Iterable[LabelFileRow]) -> LabelRows:
    """For exports in which all of an image's rows hold at once, so that a second class corrects nothing."""
    first: dict[str, LabelFileRow] = {}
    several: dict[str, dict[str, None]] = {}
    for row in rows:
        earlier = first.setdefault(row.name, row)
        if earlier.label is None:
            first[row.name] = row
        elif row.label not in (None, earlier.label):
            several.setdefault(row.name, {earlier.label: None})[str(row.label)] = None
    for name, classes in several.items():
        first[name] = first[name]._replace(label=reading.one_class(list(classes), f"{first[name].place}: {name}"))
    return LabelRows.of(reading, first.values())
