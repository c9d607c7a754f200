"""What `lda` and `kernel` share: a count and a mean for each class, and the scatter of examples around their means.

These are sums, so an example can be taken out again, and two classes can be merged. Everything runs on the CPU.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from lookback.core.errors import LookbackError

_MOST_FEATURES = 4096
_GROWTH_TO_INVERT = 0.1
"""The costly inverse of the covariance is renewed once this share of the examples has come or gone."""


def require_few_features(classifier: str, features: int) -> None:
    if features > _MOST_FEATURES:
        raise LookbackError(
            f"{classifier} takes at most {_MOST_FEATURES:,} features, and would get {features:,}. "
            "Add a --backbone, or lower model.side."
        )


class Discriminant(ABC):
    replays = False
    _UNSEEN: float
    """The logit of a class with no example."""
    _STATE: tuple[str, ...]
    """The attributes that are saved as they are."""

    def __init__(self, lift: nn.Module, width: int, half_life: float | None, dtype: torch.dtype) -> None:
        """`lift` turns a batch of inputs into rows of `width` features. `dtype` is that of the means."""
        self.is_exact = not half_life
        """Whether `retract` works. With a half-life, the present weight of an old example is unknown."""
        self._fade = 0.5 ** (1 / half_life) if half_life else 1.0
        self._counts, self._means = torch.zeros(0, dtype=torch.float64), torch.zeros(0, width, dtype=dtype)
        self._since_inverted = 0
        self._lift, self._layer = lift, nn.utils.skip_init(nn.Linear, width, 1)
        self._set_layer(torch.zeros(1, width), torch.zeros(1))
        self.network = nn.Sequential(lift, self._layer)

    def logits(self, inputs: Tensor, classes: int) -> Tensor:
        logits: Tensor = self.network(inputs)
        return logits

    @torch.no_grad()
    def update(self, inputs: Tensor, class_indices: Tensor, classes: int) -> float | None:
        """Learn a batch, and return its loss from before that. A batch that is not finite is left out."""
        if not inputs.square().sum().isfinite():
            return None
        features = self._lift(inputs)
        self._make_room(classes)
        known = self._counts[class_indices] > 0
        logits = self._observe(features[known], class_indices[known])
        loss = nn.functional.cross_entropy(logits, class_indices[known]) if known.any() else 0.0
        self._follow(self._absorb(features.to(self._means), class_indices), len(features))
        return float(loss)

    @torch.no_grad()
    def retract(self, inputs: Tensor, class_indices: Tensor) -> None:
        """Take out examples that were learned under these classes."""
        is_held = torch.isin(class_indices, self._counts.nonzero()) & inputs.flatten(1).square().sum(dim=1).isfinite()
        if not self.is_exact or not is_held.any():
            return
        features, class_indices = self._lift(inputs[is_held]).to(self._means), class_indices[is_held]
        changed = class_indices.unique()
        for index in changed.tolist():
            self._remove(features[class_indices == index], index)
        if self._counts.max() <= 1:  # Single examples have no scatter, so what remains is rounding error.
            self._add_scatter(features[:0], kept=0)
        self._follow(changed, len(features))

    @torch.no_grad()
    def merge(self, source: int, target: int, share: float = 0.5) -> None:
        """Make it as though the source's examples had been learned as the target."""
        if source == target:
            return
        if source >= len(self._counts) or not (moved := float(self._counts[source])):
            self.clear(source)
            return
        self._make_room(target + 1)
        before, shift = float(self._counts[target]), self._means[source] - self._means[target]
        share = moved / (before + moved)
        self._add_scatter(shift[None] * math.sqrt(before * share))
        self._means[target] += share * shift
        self._counts[target] += moved
        self.clear(source)
        self._follow(torch.tensor([target]), math.ceil(moved))

    def forget(self, class_index: int) -> None:
        """Never answer this class. Examples that were not retracted first stay in the shared covariance."""
        if class_index < len(self._counts):
            with torch.no_grad():
                self._counts[class_index] = self._layer.weight[class_index] = 0
                self._layer.bias[class_index] = self._UNSEEN

    def clear(self, class_index: int) -> None:
        """As `forget`, and reset the class's place for a new class."""
        if class_index < len(self._counts):
            self._since_inverted += bool(self._counts[class_index])
            self.forget(class_index)
            self._means[class_index] = 0

    @torch.no_grad()
    def settle(self) -> None:
        """Renew the inverse and the layer now, if anything has changed since they were last renewed."""
        if self._since_inverted and self._counts.any():
            self._renew()

    def state_dict(self) -> dict[str, Any]:
        return {"weights": dict(self._layer.state_dict())} | {name[1:]: getattr(self, name) for name in self._STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_layer(state["weights"]["weight"].clone(), state["weights"]["bias"].clone())
        for name in self._STATE:
            value = state[name[1:]]
            setattr(self, name, value.clone() if isinstance(value, Tensor) else value)

    @abstractmethod
    def _observe(self, features: Tensor, class_indices: Tensor) -> Tensor:
        """The logits that give the loss of examples which are about to be learned."""

    @abstractmethod
    def _add_scatter(self, rows: Tensor, sign: int = 1, kept: float = 1) -> None:
        """Multiply the scatter by `kept`, and then add or subtract each row's outer product."""

    @abstractmethod
    def _invert(self) -> None:
        """Renew whatever `_solve` needs of the covariance. Some class has an example."""

    @abstractmethod
    def _solve(self, classes: Tensor) -> None:
        """Set the layer after the means of these classes have changed. Each of them has an example."""

    def _follow(self, changed: Tensor, examples: int) -> None:
        """Bring the layer up to date after this many examples of these classes have come or gone."""
        self._since_inverted += examples
        if not self._counts.any():
            return
        if self._since_inverted >= _GROWTH_TO_INVERT * self._counts.sum():
            self._renew()
        else:
            self._solve(changed[self._counts[changed] > 0])

    def _renew(self) -> None:
        self._invert()
        self._since_inverted = 0
        self._solve(self._counts.nonzero().flatten())

    def _make_room(self, classes: int) -> None:
        held, pad = len(self._counts), nn.functional.pad
        if (more := classes - held) > 0:
            weight, bias = self._layer.weight[:held], self._layer.bias[:held]
            self._set_layer(pad(weight, (0, 0, 0, more)), pad(bias, (0, more), value=self._UNSEEN))
            self._counts, self._means = pad(self._counts, (0, more)), pad(self._means, (0, 0, 0, more))

    def _absorb(self, features: Tensor, class_indices: Tensor) -> Tensor:
        """Merge a batch's means and scatter into ours, by Chan's formula. Returns its classes."""
        classes, inverse, added = class_indices.unique(return_inverse=True, return_counts=True)
        means = features.new_zeros(len(classes), features.shape[1]).index_add_(0, inverse, features) / added[:, None]
        before = self._counts[classes] * self._fade ** added.double()
        share, shift = (added / (before + added)).to(means)[:, None], means - self._means[classes]
        rows = torch.cat([features - means[inverse], shift * (before[:, None].to(means) * share).sqrt()])
        kept = float(1 - (self._counts[classes] - before).sum() / self._counts.sum().clamp(min=1))
        self._add_scatter(rows, kept=kept)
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
        self._add_scatter(gaps, sign=-1)

    def _set_layer(self, weight: Tensor, bias: Tensor) -> None:
        self._layer.weight, self._layer.bias = nn.Parameter(weight), nn.Parameter(bias)
        self._layer.out_features = len(bias)
