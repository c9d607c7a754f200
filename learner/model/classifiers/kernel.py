"""Discriminant analysis on the features and on fixed random nonlinear functions of them, which approximate a kernel.

Once settled, it depends only on the examples that it holds, and not on the order in which they came or went.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lookback.learner.model.classifiers.discriminant import Discriminant, require_few_features
from lookback.learner.model.classifiers.scatter import Scatter, from_bands, to_bands

_WIDTH = 2304
"""The usual number of lifted features. The state grows with its square, and is 35 MB at this width."""
_LEAST_RANDOM, _MOST_RANDOM_A_FEATURE = 512, 8
_RANDOM_ENERGY = 0.25
"""The squared length of the random features, where that of the given ones is 1."""
_LEVEL_WEIGHT = 0.1
"""The weight of an input's mean and log size, which scaling it to unit length would otherwise lose."""
_SHRINKAGE, _SHRINKAGE_AN_EXAMPLE = 0.2, 4e-6
"""What is added to the scatter's diagonal, as a share of the examples' total variance."""
_LEAST_VARIANCE = 1e-4
_PROBES = 128
"""How many fixed random vectors estimate the trace of the inverse."""
_LEAST_SPARE = 0.2
_SHARPNESS = 0.4
"""Classes are not Gaussian, so the textbook's logits are too sure. This factor roughly calibrates them."""
_MOST_FORGIVEN, _FORGIVEN_A_PROOF = 0.9, 3
"""The largest share of a mean's noise that is forgiven, and how much is for each unit of distance beyond that noise."""
_DISTINCT, _DISTINCT_SHARE = 8, 1 / 6
"""A class is held back only while its squared Mahalanobis distance from the rest is surely below both this distance
and this share of the usual class's."""
_HELD_BACK = 1.5
"""The largest penalty, as a multiple of the usual class's squared distance from the overall mean."""


class Lift(nn.Module):
    """An input at unit length, its level and size, and the magnitudes of random projections of it.

    Nothing here depends on other examples. Magnitudes give the arc-cosine kernel (Cho and Saul, 2009), which has no
    bandwidth to choose.
    """

    directions: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        count = min(max(_WIDTH - features - 2, _LEAST_RANDOM), _MOST_RANDOM_A_FEATURE * features)
        rng = np.random.default_rng(0)  # The same in every run, so that the state need not hold them.
        drawn = torch.from_numpy(rng.standard_normal((features, count)))
        directions = torch.cat([torch.linalg.qr(part).Q for part in drawn.split(features, dim=1)], dim=1)
        self.register_buffer("directions", (directions * math.sqrt(_RANDOM_ENERGY * features / count)).float())
        self.width = features + 2 + count

    def forward(self, inputs: Tensor) -> Tensor:
        given = inputs.flatten(1)
        level, size = given.mean(dim=1, keepdim=True), given.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-6)
        # The floor keeps the rounding errors of a flat input from being magnified.
        unit = (given - level) / ((given - level).square().sum(dim=1, keepdim=True).sqrt() + size / 100)
        lost = torch.cat([level / size, size.log()], dim=1) * _LEVEL_WEIGHT
        return torch.cat([unit, lost, (unit @ self.directions).abs()], dim=1)


class Kernel(Discriminant):
    _UNSEEN = -1e9
    _STATE = ("_counts", "_means", "_center", "_freedom", "_spare", "_gain", "_since_inverted")

    def __init__(self, features: int, half_life: float | None) -> None:
        require_few_features("kernel", features)
        lift = Lift(features)
        super().__init__(lift, lift.width, half_life, torch.float64)
        self._scatter, self._center = Scatter(lift.width), torch.zeros(lift.width, dtype=torch.float64)
        self._factor = torch.eye(lift.width)
        """The Cholesky factor of the shrunk scatter."""
        self._freedom = 0.0
        """How many directions the shrinkage leaves free."""
        self._spare = 1.0
        """The share of the examples beyond that number. New images scatter more than learned ones by its inverse."""
        self._gain = 1.0
        """What turns the inverse of the scatter into the layer's weights."""

    def forget(self, class_index: int) -> None:
        self._since_inverted += class_index < len(self._counts) and bool(self._counts[class_index])
        super().forget(class_index)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scatter": self._scatter.state_dict(), "factor": to_bands(self._factor)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._scatter.load_state_dict(state["scatter"])
        self._factor = from_bands(state["factor"])

    def _observe(self, features: Tensor, class_indices: Tensor) -> Tensor:
        logits: Tensor = self._layer(features)
        return logits

    def _add_scatter(self, rows: Tensor, sign: int = 1, kept: float = 1) -> None:
        self._scatter.add(rows, sign, kept)

    def _invert(self) -> None:
        count, scatter = float(self._counts.sum()), self._scatter.lower()
        self._center = self._counts @ self._means / count
        between = self._counts @ (self._means - self._center).square().sum(dim=1)
        variance = max(float(scatter.trace() + between) / count, _LEAST_VARIANCE)
        shrinkage = self._factorize(scatter, variance * (_SHRINKAGE + _SHRINKAGE_AN_EXAMPLE * count))
        signs = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], (len(scatter), _PROBES))).float()
        trace = torch.linalg.solve_triangular(self._factor, signs, upper=False).double().square().sum() / _PROBES
        self._freedom = max(len(scatter) - shrinkage * float(trace), 0)
        repeats = max(count - int(self._counts.count_nonzero()), 1)
        self._spare = max(1 - self._freedom / repeats, _LEAST_SPARE)
        self._gain = repeats * self._spare * _SHARPNESS

    def _factorize(self, scatter: Tensor, shrinkage: float) -> float:
        """Returns the shrinkage, which must be larger if examples were retracted that had never been learned."""
        diagonal = scatter.diagonal().clone()
        while True:
            scatter.diagonal().copy_(diagonal + shrinkage)
            upper, failed = torch.linalg.cholesky_ex(scatter.T, upper=True)  # LAPACK's own layout, which saves copies.
            if not failed:
                self._factor = upper.T.contiguous()
                return shrinkage
            shrinkage *= 10

    def _solve(self, classes: Tensor) -> None:
        half = torch.linalg.solve_triangular(self._factor, (self._means[classes] - self._center).float().T, upper=False)
        self._layer.weight[classes] = torch.linalg.solve_triangular(self._factor.T, half, upper=True).T * self._gain
        seen = self._counts > 0
        weights, means, counts = self._layer.weight[seen].double(), self._means[seen], self._counts[seen]
        shares, unit = counts / counts.sum(), self._spare * _SHARPNESS
        distances = ((weights - shares @ weights) * (means - shares @ means)).sum(dim=1) / unit
        credit = _credit(distances, counts, self._freedom, self._spare) * unit
        self._layer.bias[seen] = (credit - (weights * (means + self._center)).sum(dim=1)).float() / 2


def _credit(distances: Tensor, counts: Tensor, freedom: float, spare: float) -> Tensor:
    """How much of each class's squared distance from the overall mean is forgiven. A negative credit holds it back.

    Noise moves a mean of few examples away from every image, which would hide new and rare classes. But a class whose
    only labels are mistakes lies amid the others, and would get every doubtful image if its noise were forgiven. So
    noise is forgiven only as far as a class is further out than noise explains. Once a class has so many examples
    that it surely lies amid the others, its noise no longer hides it, so it gets a penalty instead.
    """
    shares = counts / counts.sum()
    noise = freedom / spare / counts * (1 - shares)
    # The noise varies with the directions that the examples happen to take, and with how unusual they are.
    doubt = noise * (2 / max(freedom, 1) + 0.1 / counts).sqrt()
    signal = distances - noise
    forgiven = (_FORGIVEN_A_PROOF * (signal - doubt * 0.75)).clamp(min=0).minimum(_MOST_FORGIVEN * noise)
    to_rest = (1 - shares).clamp(min=1e-6) ** -2  # A common class pulls the overall mean toward its own.
    enough = (_usual(signal * to_rest, shares) * _DISTINCT_SHARE).clamp(1e-6, _DISTINCT)
    overlap = (1 - (signal + 2 * doubt) * to_rest / enough).clamp(0, 1)
    penalty: Tensor = overlap * _HELD_BACK * _usual(signal, shares).clamp(min=0)
    return forgiven - penalty


def _usual(values: Tensor, shares: Tensor) -> Tensor:
    """The median over examples of their class's value. A mean would follow one class that is unlike all others."""
    ordered, order = values.sort()
    return ordered[shares[order].cumsum(dim=0) >= 0.499][0]
