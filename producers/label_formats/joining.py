"""Joins the rows of a label file with the images that they name. Most images have one row, which takes a short way."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from itertools import repeat

from lookback.core.errors import BadRecordError
from lookback.producers.label_formats.history import count_roles, in_order, labels_in_turn, without_rivals
from lookback.producers.label_formats.rows import LabelFileRow, LabelRows
from lookback.producers.label_formats.warnings import DataWarnings


class JoinedLabels(Mapping[str, list[LabelFileRow]]):
    """For each usable image that has rows, those that change its label, oldest first."""

    def __init__(
        self,
        rows: Sequence[LabelFileRow],
        match: Callable[[str, bool], str],
        usable: Container[str],
        reject: Callable[[LabelFileRow, BadRecordError], None],
        data_warnings: DataWarnings,
    ) -> None:
        """`reject` gets the first label of each name that fits no single image."""
        self._rows, self._reject = rows, reject
        self._rejected: set[str] = set()
        self._first: dict[str, int] = {}
        """The index of each image's first row."""
        self._changes: dict[str, list[LabelFileRow]] = {}
        """Only for images with several rows."""
        self.of_rejected_images: list[str] = []
        self.paths: dict[str, str] = {}
        """An image's name in the file, where that is a longer path than its id."""
        self.roles: Counter[str] = Counter()
        """The rows by `count_roles`, and as `unusable` those that fit no usable image."""

        labels = rows.labels if isinstance(rows, LabelRows) else [row.label for row in rows]
        for id_, indexes in self._match(match).items():
            its_rows, rivals = without_rivals(id_, [rows[index] for index in indexes])
            for rival in rivals:
                self._reject_once(*rival)
            if its_rows:
                self._changes[id_] = in_order(id_, its_rows, data_warnings)
                self.roles.update(count_roles([labels_in_turn(its_rows)] if id_ in usable else []))
            else:
                del self._first[id_]
                self.paths.pop(id_, None)
        for id_ in [id_ for id_ in self._first if id_ not in usable]:
            self.of_rejected_images += [id_] if self[id_] else []
            del self._first[id_]
        alone = Counter(labels[index] is None for id_, index in self._first.items() if id_ not in self._changes)
        self.roles.update(+Counter(last=alone[False], empty=alone[True]))
        empty = labels.count(None) - self.roles["empty"] - self.roles["withdrawals"]
        self.roles.update(unusable=len(rows) - self.roles.total() - empty, empty=empty)

    def __getitem__(self, id_: str) -> list[LabelFileRow]:
        index = self._first[id_]
        if id_ in self._changes:
            return self._changes[id_]
        row = self._rows[index]
        return [] if row.label is None else [row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._first)

    def __len__(self) -> int:
        return len(self._first)

    def _match(self, match: Callable[[str, bool], str]) -> dict[str, list[int]]:
        """Note each image's first row, and return all rows of those that have more."""
        rows, first = self._rows, self._first
        several: dict[str, list[int]] = {}
        marks: Iterable[bool]
        if isinstance(rows, LabelRows):
            names, marks = rows.names, repeat(rows.from_studio, len(rows))
        else:
            names, marks = [row.name for row in rows], (row.from_studio for row in rows)
        for index, (name, from_studio) in enumerate(zip(names, marks, strict=True)):
            try:
                id_ = match(name, from_studio)
            except BadRecordError as error:
                self._reject_once(rows[index], error)
                continue
            if name == id_:
                names[index] = id_  # One copy of a million names saves 60 MB.
            if (earlier := first.setdefault(id_, index)) != index:
                several.setdefault(id_, [earlier]).append(index)
            elif len(name) > len(id_):
                self.paths[id_] = name
        return several

    def _reject_once(self, row: LabelFileRow, error: BadRecordError) -> None:
        if row.label is not None and row.name not in self._rejected:
            self._rejected.add(row.name)
            self._reject(row, error)
