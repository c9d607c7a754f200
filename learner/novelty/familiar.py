"""Measures how far images lie from a fixed set of labeled ones.

An image's *strangeness* is the sum of two standard scores. One is its distance from its nearest labeled neighbours.
The other is how weakly a ridge regression on those images claims it for any class, which is high between classes too.

Its novelty is the rank of that strangeness among the labeled images' own. Each of those is scored with its fold left
out. A fold is a stretch of time, so that a burst of like images does not vouch for itself.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, one_hot

NEIGHBOURS, HIGH = 3, 0.85
_AVERAGED = 2
"""How many of the nearest neighbours make the distance."""
_FOLDS = 6
_RIDGE = 0.3
_CLAIM_WEIGHT = 0.8
_LEAST_SPREAD = 1e-4
_ROWS_AT_ONCE = 1024


class Measured(NamedTuple):
    """Each array has a row for each image."""

    novelty: NDArray[np.float64]
    directions: NDArray[np.float32]
    """The features, centred and at unit length."""
    neighbours: NDArray[np.intp]
    """The places of the nearest labeled images, the nearest first."""
    similarities: NDArray[np.float32]
    """The cosines to those."""
    excess: NDArray[np.float32]
    """How far the strangeness is above the labeled images' at `HIGH`."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self | None:
        return cls._make(map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else next(iter(parts), None)


def folds_of(groups: Sequence[object]) -> list[int]:
    """Cut each group into folds. A group's members must be adjacent, and in order of time.

    >>> folds_of("aaaaaaaaaaaabb")
    [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 1, 4]
    """
    sizes, folds = Counter(groups), []
    for number, size in enumerate(sizes.values()):  # Each group starts elsewhere, so that small ones fill all folds.
        folds += [(number + place * _FOLDS // size) % _FOLDS for place in range(size)]
    return folds


class Familiar:
    def __init__(self, features: Tensor, classes: Tensor, folds: Tensor, weights: Tensor) -> None:
        """`features` are the model's. `weights` say how many of the stream's labeled images each one stands for."""
        self._center = features.mean(dim=0)
        self._has_spread = bool((features != features[0]).any())
        self._directions = rows = self.directions(features)
        targets = one_hot(classes).float()
        targets -= targets.mean(dim=0)
        self._ridge, claims = _ridge(rows, targets, folds)
        cosines = (rows @ rows.T).masked_fill_(folds[:, None] == folds, -torch.inf)
        distances = torch.from_numpy(1 - nearest(cosines.numpy(), _AVERAGED)[1].mean(axis=1))
        self._distance_scale = 1 / max(float(distances.std()), _LEAST_SPREAD)
        self._claim_scale = _CLAIM_WEIGHT / max(float(claims.std()), _LEAST_SPREAD)
        strangeness, order = (self._distance_scale * distances - self._claim_scale * claims).sort(stable=True)
        self._strangeness = strangeness.numpy()
        below = np.r_[0, weights[order].double().numpy().cumsum()]
        self._shares = below / below[-1]
        self._high = self._strangeness[self._shares.searchsorted(HIGH) - 1]

    def directions(self, features: Tensor) -> Tensor:
        return normalize(features - self._center)

    def measure(self, features: Tensor, allowance: float) -> Measured | None:
        """`allowance` is taken off each strangeness. None if there are no rows, or the labeled are all alike."""
        starts = range(0, len(features) * self._has_spread, _ROWS_AT_ONCE)
        return Measured.joined([self._measure(features[start : start + _ROWS_AT_ONCE], allowance) for start in starts])

    def _measure(self, features: Tensor, allowance: float) -> Measured:
        directions = self.directions(features)
        cosines, claims = (directions @ self._directions.T).numpy(), (directions @ self._ridge).numpy().max(axis=1)
        neighbours, similarities = nearest(cosines, NEIGHBOURS)
        distances = 1 - similarities[:, :_AVERAGED].sum(axis=1) / _AVERAGED
        # The small term keeps rounding from making a copy of identical labeled images stranger than they are.
        strangeness = self._distance_scale * (distances - 1e-5) - self._claim_scale * claims
        novelty = self._shares[self._strangeness.searchsorted(strangeness - allowance)]
        return Measured(novelty, directions.numpy(), neighbours, similarities, strangeness - self._high)


def _ridge(rows: Tensor, targets: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """The regression's weights, and each row's highest output from a regression that leaves out its fold.

    One factorization serves all folds: leaving rows out magnifies their residuals by the inverse of one minus their
    block of the hat matrix.
    """
    factor = torch.linalg.cholesky(rows.T @ rows + _RIDGE * torch.eye(rows.shape[1]))
    whitened = torch.linalg.solve_triangular(factor, rows.T, upper=False).T
    weights = torch.linalg.solve_triangular(factor.T, whitened.T @ targets, upper=True)
    residuals = targets - rows @ weights
    for fold in folds.unique():
        own = whitened[inside := folds == fold]
        residuals[inside] = torch.linalg.solve(torch.eye(len(own)) - own @ own.T, residuals[inside])
    return weights, (targets - residuals).amax(dim=1)


def nearest(cosines: NDArray[np.float32], count: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Each row's highest cosines and their places, which it uses up. For so few, this is much faster than `topk`."""
    rows = np.arange(len(cosines))
    places, highest = np.empty((len(rows), count), np.intp), np.empty((len(rows), count), np.float32)
    for rank in range(count):
        places[:, rank] = best = cosines.argmax(axis=1)
        highest[:, rank], cosines[rows, best] = cosines[rows, best], -np.inf
    return places, highest
