"""Sums for each source, in a size that grows neither with the stream nor with the number of sources."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.core.accuracy import accuracy
from lookback.core.events import UNFAMILIAR

MOST_SOURCES = 200
_LATEST = 50
"""How many of a source's newest images, and of its newest labeled ones, describe its present."""


@dataclass
class SourceSums:
    images: int = 0
    unknown: int = 0
    with_novelty: int = 0
    unfamiliar: int = 0
    labeled: int = 0
    correct: int = 0
    last_time: int = 0
    """The event time of the image that came last."""
    novelties: list[float] = field(default_factory=list)
    """Those of the last images that had one, oldest first."""
    marks: list[tuple[int, str, bool | None]] = field(default_factory=list)
    """The time and id of the newest labeled images, and whether each was right. None after a withdrawal."""

    def add_predictions(self, rows: pa.Table) -> None:
        novelties = rows["novelty"].drop_null().to_numpy()
        self.images += len(rows)
        self.unknown += _count(rows["unknown"])
        self.with_novelty += len(novelties)
        self.unfamiliar += int((novelties > UNFAMILIAR).sum())
        self.last_time = rows["time"][-1].value or 0
        self.novelties = [*self.novelties, *novelties[-_LATEST:].tolist()][-_LATEST:]

    def add_labels(self, rows: pa.Table) -> None:
        self.labeled += rows["replaces"].null_count - rows["label"].null_count
        right = pc.equal(rows["predicted"], rows["label"])
        self.correct += _count(right) - _count(pc.equal(rows["predicted"], rows["replaces"]))
        times = np.asarray(rows["image_time"].cast(pa.int64()).fill_null(0))
        newest = np.flatnonzero(times >= np.unique(times)[-_LATEST:][0])
        marks = {id_: (time, id_, mark) for time, id_, mark in self.marks}
        columns = (column.take(newest).to_pylist() for column in (rows["id"], rows["label"], right))
        for time, id_, label, is_right in zip(times[newest].tolist(), *columns, strict=True):
            marks[id_] = time, id_, None if label is None else bool(is_right)
        self.marks = sorted(marks.values())[-_LATEST:]

    def figures(self) -> dict[str, Any]:
        marks = [mark for _, _, mark in self.marks if mark is not None]
        return {
            **{name: getattr(self, name) for name in ("images", "labeled", "unknown", "last_time")},
            "accuracy": accuracy(self.correct, self.labeled),
            "unfamiliar": self.unfamiliar / self.with_novelty if self.with_novelty else None,
            "latest_right": (sum(marks), len(marks)),
            "latest_unfamiliar": (sum(one > UNFAMILIAR for one in self.novelties), len(self.novelties)),
        }


class Sources:
    def __init__(self, sums: dict[str, dict[str, Any]] | None = None, left_out: int = 0) -> None:
        self.sums = {name: SourceSums(**fields) for name, fields in (sums or {}).items()}
        """For the first `MOST_SOURCES` sources seen."""
        self.left_out = left_out
        """The images of all further sources."""

    def add_predictions(self, rows: pa.Table) -> None:
        sources = rows["source"]
        for name in sources.unique().to_pylist():
            if name and name not in self.sums and len(self.sums) < MOST_SOURCES:
                self.sums[name] = SourceSums()
        self.left_out += _count(pc.not_equal(sources, ""))
        for own, places in self._groups(sources):
            own.add_predictions(rows.select(["time", "novelty", "unknown"]).take(places))
            self.left_out -= len(places)

    def add_labels(self, rows: pa.Table, sources: pa.Array) -> None:
        """`sources` has the source of each row's image."""
        for own, places in self._groups(sources):
            own.add_labels(rows.select(["id", "label", "replaces", "predicted", "image_time"]).take(places))

    def saved(self) -> dict[str, Any]:
        return {"sums": {name: vars(own) for name, own in self.sums.items()}, "left_out": self.left_out}

    def _groups(self, sources: pa.Array | pa.ChunkedArray) -> Iterator[tuple[SourceSums, NDArray[np.intp]]]:
        numbers = np.asarray(pc.index_in(sources, pa.array(list(self.sums), pa.string())).fill_null(-1))
        for number, own in enumerate(self.sums.values()):
            if len(places := np.flatnonzero(numbers == number)):
                yield own, places


def _count(flags: pa.ChunkedArray) -> int:
    return int(pc.sum(flags).as_py() or 0)
