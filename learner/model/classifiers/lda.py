"""Streaming linear discriminant analysis (Hayes and Kanan, 2020): a mean for each class, and one shared covariance.

It is made of sums, so it needs no replay, forgets no class and is balanced by nature. It runs on the CPU.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lookback.core.errors import LookbackError
from lookback.learner.model.classifiers.class_gate import ClassGate

_MOST_FEATURES = 4096
_LEAST_SHRINKAGE = 0.01
_LEAST_SCALE = 1e-20
"""Below this variance, the inverse would overflow."""
_GROWTH_TO_INVERT = 0.1
"""The costly inverse of the covariance is renewed once this share of the examples has come or gone."""
_UNSEEN = -1e4
"""The logit of a class with no example yet."""
_STATE = ("_counts", "_means", "_scatter", "_precision", "_center", "_freedom", "_since_inverted", "_bias")


class Lda:
    replays = False

    def __init__(self, features: int, half_life: float | None) -> None:
        if features > _MOST_FEATURES:
            raise LookbackError(
                f"lda takes at most {_MOST_FEATURES:,} features, and would get {features:,}. "
                "Add a --backbone, or lower model.side."
            )
        self.is_exact = not half_life
        """Whether `retract` works. With a half-life, the present weight of an old example is unknown."""
        self._fade = 0.5 ** (1 / half_life) if half_life else 1.0
        self._counts, self._means = torch.zeros(0, dtype=torch.float64), torch.zeros(0, features)
        self._scatter, self._precision = torch.zeros(features, features), torch.zeros(features, features)
        self._center = torch.zeros(features)
        self._freedom = 0.0
        """How many directions the shrinkage leaves free."""
        self._since_inverted = 0
        self._class_gate, self._bias = ClassGate(), torch.zeros(0)
        """The bias, before any class is held back."""
        self._layer = nn.utils.skip_init(nn.Linear, features, 1)
        self._set_layer(torch.zeros(1, features), torch.zeros(1))
        self.network = nn.Sequential(nn.Flatten(), self._layer)

    def logits(self, inputs: Tensor, classes: int) -> Tensor:
        logits: Tensor = self.network(inputs)
        return logits

    def update(self, inputs: Tensor, class_indices: Tensor, classes: int) -> float | None:
        """Learn a batch, and return its loss from before that. A batch that is not finite is left out."""
        features = inputs.flatten(1)
        if not features.square().sum().isfinite():
            return None
        with torch.no_grad():
            self._make_room(classes)
            known = self._counts[class_indices] > 0
            logits = nn.functional.linear(features[known], self._layer.weight, self._bias)
            loss = nn.functional.cross_entropy(logits, class_indices[known]) if known.any() else 0.0
            self._class_gate.observe(logits, class_indices[known])
            changed = self._absorb(features, class_indices)
            self._follow(changed, len(features))
        return float(loss)

    @torch.no_grad()
    def retract(self, inputs: Tensor, class_indices: Tensor) -> None:
        """Take out examples that were learned under these classes."""
        features = inputs.flatten(1)
        is_held = torch.isin(class_indices, self._counts.nonzero()) & features.square().sum(dim=1).isfinite()
        if not self.is_exact or not is_held.any():
            return
        changed = class_indices[is_held].unique()
        for index in changed.tolist():
            self._remove(features[is_held & (class_indices == index)], index)
            self._class_gate.restart(index)
        if self._counts.max() <= 1:  # Single examples have no scatter, so what remains is rounding error.
            self._scatter.zero_()
        self._follow(changed, int(is_held.sum()))

    @torch.no_grad()
    def merge(self, source: int, target: int) -> None:
        """Make it as though the source's examples had been learned as the target."""
        if source == target:
            return
        if source < len(self._counts) and (moved := float(self._counts[source])):
            self._make_room(max(target + 1, len(self._counts)))
            before, shift = float(self._counts[target]), self._means[source] - self._means[target]
            share = moved / (before + moved)
            self._scatter.addr_(shift, shift, alpha=before * share)
            self._means[target] += share * shift
            self._counts[target] += moved
            self._class_gate.restart(target)
            self._class_gate.proven[target] |= self._class_gate.proven[source]
            self.clear(source)
            self._follow(torch.tensor([target]), math.ceil(moved))
        self.clear(source)

    def clear(self, class_index: int) -> None:
        """Free a place for a new class. Examples that were not retracted first stay in the shared covariance."""
        if class_index < len(self._counts):
            self._since_inverted += bool(self._counts[class_index])
            self.forget(class_index)
            self._means[class_index] = 0
            self._class_gate.restart(class_index)
            self._class_gate.proven[class_index] = False

    @torch.no_grad()
    def settle(self) -> None:
        """Renew the inverse and the layer now, if anything has changed since they were last renewed."""
        if self._since_inverted:
            self._follow(torch.zeros(0, dtype=torch.int64), 0, at_once=True)

    def forget(self, class_index: int) -> None:
        if class_index < len(self._counts):
            with torch.no_grad():
                self._counts[class_index] = self._layer.weight[class_index] = 0
                self._bias[class_index] = self._layer.bias[class_index] = _UNSEEN

    def _follow(self, changed: Tensor, examples: int, at_once: bool = False) -> None:
        """Bring the layer up to date after this many examples of these classes have come or gone."""
        self._since_inverted += examples
        if self._counts.any() and (at_once or self._since_inverted >= _GROWTH_TO_INVERT * self._counts.sum()):
            self._invert()
            changed = self._counts.nonzero().flatten()
        self._solve(changed[self._counts[changed] > 0])
        self._layer.bias.copy_(self._bias + self._class_gate.penalties())

    def _make_room(self, classes: int) -> None:
        if more := classes - len(self._counts):
            pad = nn.functional.pad
            self._bias = pad(self._bias, (0, more), value=_UNSEEN)
            self._set_layer(pad(self._layer.weight[: len(self._counts)], (0, 0, 0, more)), self._bias.clone())
            self._class_gate.make_room(classes)
            self._counts, self._means = pad(self._counts, (0, more)), pad(self._means, (0, 0, 0, more))

    def _absorb(self, features: Tensor, class_indices: Tensor) -> Tensor:
        """Merge a batch's means and scatter into ours, by Chan's formula. Returns its classes."""
        classes, inverse, added = class_indices.unique(return_inverse=True, return_counts=True)
        means = torch.zeros(len(classes), features.shape[1]).index_add_(0, inverse, features) / added[:, None]
        before = self._counts[classes] * self._fade ** added.double()
        share, shift = (added / (before + added)).float()[:, None], means - self._means[classes]
        rows = torch.cat([features - means[inverse], shift * (before[:, None].float() * share).sqrt()])
        kept = float(1 - (self._counts[classes] - before).sum() / self._counts.sum().clamp(min=1))
        self._scatter.addmm_(rows.T, rows, beta=kept)
        self._counts[classes] = before + added
        self._means[classes] += share * shift
        return classes  # type: ignore[no-any-return]

    def _remove(self, features: Tensor, index: int) -> None:
        """Chan's formula in reverse, for examples of one class."""
        count = float(self._counts[index])
        gaps = features[: int(count)] - self._means[index]
        if left := count - len(gaps):
            total = gaps.sum(dim=0, keepdim=True)
            self._means[index] -= total[0] / left
            self._counts[index] = left
            gaps = torch.cat([gaps, total / math.sqrt(left)])
        else:
            self.clear(index)
        self._scatter.addmm_(gaps.T, gaps, alpha=-1)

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
        self._since_inverted = 0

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

    def _set_layer(self, weight: Tensor, bias: Tensor) -> None:
        self._layer.weight, self._layer.bias = nn.Parameter(weight), nn.Parameter(bias)
        self._layer.out_features = len(bias)

    def state_dict(self) -> dict[str, Any]:
        parts = {
            "weights": dict(self._layer.state_dict()),
            "credence": [self._class_gate.sums, self._class_gate.proven],
        }
        return parts | {name[1:]: getattr(self, name) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_layer(state["weights"]["weight"].clone(), state["weights"]["bias"].clone())
        self._class_gate.sums, self._class_gate.proven = (tensor.clone() for tensor in state["credence"])
        for name in _STATE:
            value = state[name[1:]]
            setattr(self, name, value.clone() if isinstance(value, Tensor) else value)
