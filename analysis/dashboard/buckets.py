"""Sums in time buckets of several widths. Only the newest buckets of each width are kept.

A bucket is a matrix, with a row for each quantity and a column for each class.
"""

from bisect import bisect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.times import SECOND, now

WIDTHS_S = (1, 5, 30, 120, 720, 3600, 21_600, 86_400, 604_800)
SHOWN = 120
"""How many buckets a chart shows. They span two minutes at the smallest width, and over two years at the largest."""
MOST_COLUMNS = 102
"""The most columns in a bucket. Any further classes share the last column."""
CLOCK_SKEW_S = 10
"""A time counts as being in the future once it is this far ahead of the clock."""

Sums = Mapping[int, float | NDArray[Any]]
"""Maps a row's index to the amount that each event adds to that row."""


class Buckets:
    def __init__(self, rows: int) -> None:
        self.whole = np.zeros((rows, 1))
        """The sums over all time, with a column for every class."""
        self.levels: dict[int, dict[int, NDArray[np.float64]]] = {width: {} for width in WIDTHS_S}
        """For each width, the non-empty buckets, keyed by the second at which they start."""

    def add(self, times: NDArray[np.int64], columns: NDArray[np.int64], sums: Sums) -> None:
        if not len(times):
            return
        count = int(columns.max()) + 1
        cells, indices = np.unique(times // SECOND * count + columns, return_inverse=True)
        seconds, columns = np.divmod(cells, count)
        values = np.zeros((len(self.whole), len(cells)))
        for row, each in sums.items():
            values[row] = np.bincount(indices, np.broadcast_to(each, len(indices)))
        self.whole = _plus(self.whole, columns, values)
        columns = columns.clip(max=MOST_COLUMNS - 1)
        for width, level in self.levels.items():
            starts, firsts = np.unique(seconds - seconds % width, return_index=True)
            spans = dict(zip(starts.tolist(), map(slice, firsts, [*firsts[1:], None]), strict=True))
            kept = _newest(sorted({*level, *spans}))
            for start in kept & spans.keys():
                span = spans[start]
                level[start] = _plus(level.get(start, self.whole[:, :0]), columns[span], values[:, span])
            for start in level.keys() - kept:
                del level[start]

    def saved(self) -> dict[str, Any]:
        return {"whole": self.whole, "levels": [list(level.items()) for level in self.levels.values()]}

    def load(self, saved: dict[str, Any]) -> None:
        self.whole = np.array(saved["whole"])
        for width, level in zip(WIDTHS_S, saved["levels"], strict=True):
            self.levels[width] = {start: np.array(sums) for start, sums in level}


def _newest(starts: list[int]) -> set[int]:
    """The starts of the buckets to keep.

    Future buckets have a limit of their own, so that a camera with a fast clock cannot push out the current ones.
    """
    present = bisect(starts, now() // SECOND + CLOCK_SKEW_S)
    return {*starts[:present][-SHOWN:], *starts[present:][-SHOWN:]}


def _plus(sums: NDArray[np.float64], columns: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    total = np.zeros((len(sums), max(sums.shape[1], int(columns.max()) + 1)))
    total[:, : sums.shape[1]] = sums
    np.add.at(total.T, columns, values.T)
    return total
