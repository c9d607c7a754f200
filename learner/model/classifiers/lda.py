"""Streaming linear discriminant analysis (Hayes and Kanan, 2020): a mean for each class, and one shared covariance.

It is made of sums, so it needs no replay, forgets no class and is balanced by nature. It runs on the CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lookback.learner.model.classifiers.class_gate import ClassGate
from lookback.learner.model.classifiers.discriminant import Discriminant, require_few_features

_LEAST_SHRINKAGE = 0.01
_LEAST_SCALE = 1e-20
"""Below this variance, the inverse would overflow."""


class Lda(Discriminant):
    _UNSEEN = -1e4
    _STATE = ("_counts", "_means", "_scatter", "_precision", "_center", "_freedom", "_since_inverted", "_bias")

    def __init__(self, features: int, half_life: float | None) -> None:
        require_few_features("lda", features)
        super().__init__(nn.Flatten(), features, half_life, torch.float32)
        self._scatter, self._precision = torch.zeros(features, features), torch.zeros(features, features)
        self._center = torch.zeros(features)
        self._freedom = 0.0
        """How many directions the shrinkage leaves free."""
        self._class_gate, self._bias = ClassGate(), torch.zeros(0)
        """The bias, before any class is held back."""

    def merge(self, source: int, target: int, share: float = 0.5) -> None:
        if source != target and source < len(self._counts) and self._counts[source]:
            self._make_room(target + 1)
            self._class_gate.restart(target)
            self._class_gate.proven[target] |= self._class_gate.proven[source]
        super().merge(source, target)

    def forget(self, class_index: int) -> None:
        super().forget(class_index)
        if class_index < len(self._counts):
            self._bias[class_index] = self._UNSEEN

    def clear(self, class_index: int) -> None:
        super().clear(class_index)
        if class_index < len(self._counts):
            self._class_gate.restart(class_index)
            self._class_gate.proven[class_index] = False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"credence": [self._class_gate.sums, self._class_gate.proven]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._class_gate.sums, self._class_gate.proven = (tensor.clone() for tensor in state["credence"])

    def _observe(self, features: Tensor, class_indices: Tensor) -> Tensor:
        logits = nn.functional.linear(features, self._layer.weight, self._bias)
        self._class_gate.observe(logits, class_indices)
        return logits

    def _make_room(self, classes: int) -> None:
        if (more := classes - len(self._counts)) > 0:
            super()._make_room(classes)
            self._bias = nn.functional.pad(self._bias, (0, more), value=self._UNSEEN)
            self._class_gate.make_room(classes)

    def _remove(self, features: Tensor, index: int) -> None:
        super()._remove(features, index)
        self._class_gate.restart(index)

    def _add_scatter(self, rows: Tensor, sign: int = 1, kept: float = 1) -> None:
        self._scatter.addmm_(rows.T, rows, beta=kept, alpha=sign)

    def _invert(self) -> None:
        count, seen = float(self._counts.sum()), self._counts > 0
        self._center = self._means[seen].mean(dim=0)
        covariance = self._scatter / count
        # While each class has one example there is no scatter, and the distances between them give the scale.
        scale = float(covariance.diagonal().mean()) or float((self._means[seen] - self._center).square().mean()) or 1.0
        shrinkage = max(scale, _LEAST_SCALE) * max(_LEAST_SHRINKAGE, len(covariance) / count / 4)
        covariance.diagonal().add_(shrinkage)
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if failed or scale < 0:
            self._repair_scatter()
            self._invert()
            return
        self._precision = torch.cholesky_inverse(factor).contiguous()
        self._freedom = len(covariance) - shrinkage * float(self._precision.trace())

    def _repair_scatter(self) -> None:
        """Drop the negative variances that come from retracting an example that was never learned."""
        values, vectors = torch.linalg.eigh(self._scatter.double().nan_to_num(0, 0, 0))
        self._scatter = ((vectors * values.clamp(min=0)) @ vectors.T).float()

    def _solve(self, classes: Tensor) -> None:
        means = self._means[classes] - self._center
        self._layer.weight[classes] = weights = means @ self._precision
        # The noise in a mean of few examples moves it away from every image, which would hide new and rare classes.
        noise = (self._freedom / self._counts[classes]).float()
        self._bias[classes] = (noise - (weights * means).sum(dim=1)) / 2 - weights @ self._center
        self._layer.bias.copy_(self._bias + self._class_gate.penalties())
