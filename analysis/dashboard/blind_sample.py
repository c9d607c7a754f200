"""Scores the blind baseline on a sample of the images.

A row of `labels` does not repeat the blind answer, and the overview cannot keep one for every image.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lookback.core.accuracy import accuracy, is_correct

_MOST_IMAGES, _LEAST_LABELED = 2048, 200

Columns = Callable[[pa.ChunkedArray], NDArray[np.int64]]
"""Numbers class names, with 0 for no class."""


class BlindSample:
    """Every `stride`-th answered image. The stride doubles when the sample is full, so the sample stays even."""

    def __init__(self, stride: int = 1, answered: int = 0, images: dict[str, list[int]] | None = None) -> None:
        self.stride, self.answered = stride, answered
        self.images = images or {}
        """For each id, in stream order: the class of its blind answer, and of its standing label."""

    def add_predictions(self, rows: pa.Table, columns: Columns) -> None:
        rows = rows.select(["id", "blind"]).filter(rows["predicted"].is_valid())
        while self.answered + len(rows) > _MOST_IMAGES * self.stride:
            self.stride, self.images = 2 * self.stride, dict(list(self.images.items())[::2])
        taken = rows.take(np.arange(-self.answered % self.stride, len(rows), self.stride))
        self.answered += len(rows)
        for id_, blind in zip(taken["id"].to_pylist(), columns(taken["blind"]).tolist(), strict=True):
            self.images[id_] = [blind, 0]

    def add_labels(self, rows: pa.Table, columns: Columns) -> None:
        rows = rows.select(["id", "label"]).filter(pc.is_in(rows["id"], pa.array(list(self.images), pa.string())))
        for id_, label in zip(rows["id"].to_pylist(), columns(rows["label"]).tolist(), strict=True):
            self.images[id_][1] = label

    def accuracy(self) -> float | None:
        """None while too few of the sampled images have labels."""
        marks = [is_correct(blind, label) for blind, label in self.images.values() if label]
        return accuracy(sum(marks), len(marks)) if len(marks) >= _LEAST_LABELED else None

    def saved(self) -> dict[str, Any]:
        return vars(self)
