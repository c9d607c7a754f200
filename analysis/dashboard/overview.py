"""A run's tables summed up by time and class, in a size that does not grow with the stream.

The learner adds each checkpoint's rows and saves the result, so the dashboard opens at once on any run. The saved file
is only a cache: parts that it does not cover are read from the tables.
"""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.analysis.dashboard.buckets import Buckets, Sums
from lookback.analysis.runs.parts import Part, read_parts
from lookback.core.accuracy import are_correct
from lookback.core.events import EXPIRED, TOO_LATE
from lookback.core.formats.parts import part_numbers, part_paths
from lookback.core.formats.view_files import OVERVIEW_FILE, read_view, write_view

IMAGES, ESTIMATED, ESTIMATES, LABELED, CORRECT, TRUTHS, TRUE = range(7)
"""The rows of `by_image`.

By predicted class: the images, how many of them have an accuracy estimate, and the sum of those estimates.
By standing label: the labeled images, and how many were predicted correctly.
In the first column: the images with a truth, and how many were predicted correctly.
"""
WINDOWS, POOL, BUDGET = range(3)
"""The rows of `by_learner`: the number of `metrics` windows, and the sums of their pool sizes and budget used."""
DELAY_EDGES_S = 2 ** (np.arange(-16, 105) / 4)
"""The edges of the delay histogram. They run from 62 ms to two years, with four bins for each doubling."""
_NO_CLASS = 0
"""The column of an image with no prediction, or with no label."""
_TABLES = ("predictions", "labels", "truth", "metrics", "updates", "rejected", "expired", "actions")
_MOST_LISTED, _MOST_REASONS = 20, 200


class Overview:
    def __init__(self) -> None:
        self.through: dict[str, int] = dict.fromkeys(_TABLES, 0)
        """The number of the last part that has been added, for each table."""
        self.classes: list[str | None] = [None]
        """The class name of each column of `by_image`."""
        self.by_image, self.by_learner = Buckets(7), Buckets(3)
        self.delays = np.zeros(len(DELAY_EDGES_S) + 1, np.int64)
        self.counts: Counter[str] = Counter()
        self.reasons: Counter[tuple[str, str]] = Counter()
        """Rejected and expired inputs, by kind and reason."""
        self.rejected: list[dict[str, Any]] = []
        self.expired: list[dict[str, Any]] = []
        self.actions: list[dict[str, Any]] = []
        """These three lists hold the last few rows of their tables, oldest first."""
        self.span: list[int] = []
        """The times of the first and the last window of `metrics`."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The overview as the learner last saved it. Empty if there is none."""
        overview = cls()
        if saved := read_view(folder / OVERVIEW_FILE):
            overview.by_image.load(saved.pop("by_image"))
            overview.by_learner.load(saved.pop("by_learner"))
            overview.delays, overview.counts = np.array(saved.pop("delays")), Counter(saved.pop("counts"))
            overview.reasons = Counter({(kind, reason): count for kind, reason, count in saved.pop("reasons")})
            vars(overview).update(saved)
        return overview

    @classmethod
    def up_to_date(cls, folder: Path) -> Self:
        """The saved overview, with any newer parts added."""
        overview = cls.read(folder)
        parts = {table: {part_numbers(path): path for path in part_paths(folder, table)} for table in _TABLES}
        ends = {table: {0, *(last for _, last in found)} for table, found in parts.items()}
        if any(overview.through[table] not in ends[table] for table in _TABLES):
            overview = cls()  # The parts were compacted, or the file came from another copy of the run. Start over.
        for table, found in parts.items():
            for (_, last), path in found.items():
                if last > overview.through[table]:
                    overview.add(last, {table: read_parts([Part(path, 0)], table)})
        return overview

    def write(self, folder: Path) -> None:
        plain = {
            "by_image": self.by_image.saved(),
            "by_learner": self.by_learner.saved(),
            "reasons": [(*key, count) for key, count in self.reasons.items()],
        }
        write_view(folder / OVERVIEW_FILE, vars(self) | plain)

    def add(self, number: int, tables: Mapping[str, pa.Table]) -> None:
        for name in filter(tables.__contains__, _TABLES):
            self.through[name] = number
            self.counts[name] += len(rows := tables[name])
            if len(rows) and name != "updates":
                getattr(self, f"_add_{name}")(rows)

    def _add_predictions(self, rows: pa.Table) -> None:
        sums: Sums = {IMAGES: 1, ESTIMATED: _values(rows["estimate"].is_valid()), ESTIMATES: _values(rows["estimate"])}
        self.by_image.add(_times(rows["time"]), self._columns(rows["predicted"]), sums)

    def _add_labels(self, rows: pa.Table) -> None:
        times, predicted = _times(rows["image_time"]), self._columns(rows["predicted"])
        # A correction or a withdrawal takes back what the replaced label had added, so only standing labels count.
        for name, sign in (("label", 1), ("replaces", -1)):
            given = (columns := self._columns(rows[name])) != _NO_CLASS
            sums: Sums = {LABELED: sign, CORRECT: sign * are_correct(predicted, columns, _NO_CLASS)[given]}
            self.by_image.add(times[given], columns[given], sums)
        delays_s = _values(rows["delay_s"])[_values(rows["revision"]) == 0]
        self.delays += np.bincount(DELAY_EDGES_S.searchsorted(delays_s), minlength=len(self.delays))

    def _add_truth(self, rows: pa.Table) -> None:
        sums: Sums = {TRUTHS: _values(rows["correct"].is_valid()), TRUE: _values(rows["correct"])}
        self.by_image.add(_times(rows["time"]), np.zeros(len(rows), np.int64), sums)

    def _add_metrics(self, rows: pa.Table) -> None:
        times = _times(rows["time"])
        sums: Sums = {WINDOWS: 1, POOL: _values(rows["pool_size"]), BUDGET: _values(rows["budget_used"])}
        self.by_learner.add(times, np.zeros(len(rows), np.int64), sums)
        self.counts.update({name: int(_values(rows[name]).sum()) for name in ("evicted", "repeated")})
        self.span = [(self.span or [int(times[0])])[0], int(times[-1])]

    def _add_rejected(self, rows: pa.Table) -> None:
        for key, count in Counter(zip(rows["kind"].to_pylist(), rows["reason"].to_pylist(), strict=True)).items():
            has_room = key in self.reasons or len(self.reasons) < _MOST_REASONS
            self.reasons[key if has_room else (key[0], "other")] += count
        self.rejected = _last(self.rejected, rows.select(["id", "kind", "reason", "detail"]))

    def _add_expired(self, rows: pa.Table) -> None:
        pairs = zip(rows["kind"].to_pylist(), rows["reason"].to_pylist(), strict=True)
        self.reasons.update((kind, TOO_LATE if reason == TOO_LATE else EXPIRED) for kind, reason in pairs)
        self.expired = _last(self.expired, rows.select(["id", "kind", "reason"]))

    def _add_actions(self, rows: pa.Table) -> None:
        rows = rows.filter(pc.not_equal(rows["action"], "snapshot"))
        self.actions = _last(self.actions, rows.drop_columns("time").append_column("time", [_times(rows["time"])]))

    def _columns(self, names: pa.ChunkedArray) -> NDArray[np.int64]:
        known = set(self.classes)
        self.classes += [name for name in names.unique().to_pylist() if name not in known]
        return np.asarray(pc.index_in(names, pa.array(self.classes, pa.string())), np.int64)


def _times(column: pa.ChunkedArray) -> NDArray[np.int64]:
    return np.asarray(column.cast(pa.int64()).fill_null(0))


def _values(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(column.cast(pa.float64()).fill_null(0))


def _last(earlier: list[dict[str, Any]], rows: pa.Table) -> list[dict[str, Any]]:
    return [*earlier, *rows[-_MOST_LISTED:].to_pylist()][-_MOST_LISTED:]
