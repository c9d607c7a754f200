"""A large sum of outer products, kept in 64 bits so that what is subtracted again leaves no trace."""

from typing import Any

import torch
from torch import Tensor

_BAND = 128
"""A symmetric or triangular matrix is kept as bands of this many rows, each of which ends at the diagonal."""
_MOST_WAITING = 128
"""Rows wait until there are this many, since a pass over the matrix costs more than a few rows' products."""


def to_bands(matrix: Tensor) -> list[Tensor]:
    """A copy of the lower triangle, at about half the size."""
    bands = (matrix[at : at + _BAND, : at + _BAND] for at in range(0, len(matrix), _BAND))
    return [band.clone(memory_format=torch.contiguous_format) for band in bands]


def from_bands(bands: list[Tensor]) -> Tensor:
    """A matrix of 32 bits with that lower triangle."""
    matrix = torch.zeros(width := bands[-1].shape[1], width)
    for at, band in zip(range(0, width, _BAND), bands, strict=True):
        matrix[at : at + _BAND, : at + _BAND] = band
    return matrix


class Scatter:
    def __init__(self, width: int) -> None:
        self._bands = [band.double() for band in to_bands(torch.zeros(width, width))]
        self._kept = 1.0
        """A factor that the bands have yet to be multiplied by."""
        self._rows, self._weights = torch.zeros(0, width), torch.zeros(0)
        """The rows whose products have yet to be added, and the weight of each."""

    def add(self, rows: Tensor, sign: int, kept: float) -> None:
        """Multiply the sum by `kept`, and then add or subtract each row's outer product."""
        rows = rows[rows.any(dim=1)]
        self._kept *= kept
        self._rows = torch.cat([self._rows, rows.float()])
        self._weights = torch.cat([self._weights * kept, torch.full((len(rows),), sign)])
        if len(self._rows) >= _MOST_WAITING:
            self._flush()

    def lower(self) -> Tensor:
        """A copy in 32 bits, of which only the lower triangle is valid."""
        self._flush()
        return from_bands(self._bands)

    def state_dict(self) -> dict[str, Any]:
        return {"bands": self._bands, "kept": self._kept, "rows": self._rows, "weights": self._weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._bands, self._kept = [band.clone() for band in state["bands"]], state["kept"]
        self._rows, self._weights = state["rows"].clone(), state["weights"].clone()

    def _flush(self) -> None:
        weighted = self._rows * self._weights[:, None]
        for band in self._bands:
            height, end = band.shape
            if self._kept != 1:
                band *= self._kept
            band += weighted[:, end - height : end].T @ self._rows[:, :end]
        self._kept, self._rows, self._weights = 1.0, self._rows[:0].clone(), self._weights[:0].clone()
