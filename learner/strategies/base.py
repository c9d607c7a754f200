"""What a strategy is, and what it may look at."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from lookback.core.times import SECOND
from lookback.learner.training.pool import Pool

if TYPE_CHECKING:  # So that a strategy's name and parameters can be checked without torch.
    from torch import Tensor, nn

    from lookback.learner.model.model import Model

Indices = Sequence[int] | NDArray[np.integer]


@dataclass(frozen=True)
class Candidates:
    """The pool as a strategy sees it, in order of arrival. It holds no truth, task or future."""

    _pool: Pool
    _model: Model
    _unlabeled: Sequence[bytes]
    _now: int
    rng: np.random.Generator
    """Seeded and checkpointed. Use no other randomness."""
    mean_delay_s: float = 0.0
    """How old the images of recent labels were when those came, on average."""

    def __len__(self) -> int:
        return len(self._pool)

    @property
    def labels(self) -> NDArray[np.int64]:
        """Each example's class, as an index into `classes` and the model's outputs."""
        return self._pool.class_indices.copy()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self._model.classes.names)

    @property
    def ages_s(self) -> NDArray[np.float64]:
        """Seconds since each image's event time."""
        return np.maximum(self._now - self._pool.times, 0) / SECOND

    @property
    def losses(self) -> NDArray[np.float64]:
        """The cross-entropy of the prediction made when each image arrived."""
        return self._pool.losses.copy()

    @property
    def margins(self) -> NDArray[np.float64]:
        """That prediction's probability for the label, less its best for another class: -1 to 1."""
        return self._pool.margins.copy()

    @property
    def model(self) -> nn.Module:
        """The current classifier, from inputs to logits. Do not change its weights."""
        return self._model.classifier.network

    def inputs(self, places: Indices | None = None) -> Tensor:
        """The inputs of these examples, or of all, on the classifier's device.

        They are pixels from 0 to 1 in the shape (n, channels, height, width), or a frozen backbone's features.
        """
        chosen = self._pool.at(np.arange(len(self)) if places is None else places)
        return self._tensor([example.input for example in chosen])

    def unlabeled(self) -> Tensor:
        """The newest images predicted, up to one batch, shaped as `inputs`."""
        return self._tensor(self._unlabeled)

    def _tensor(self, inputs: Sequence[bytes]) -> Tensor:
        return self._model.encoder.tensor(inputs).to(next(self.model.parameters()).device)

    def _embed(self, inputs: Tensor) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        from lookback.learner.model.classifiers.networks import embed

        return embed(self.model, inputs)


class Strategy(ABC):
    """Subclass this to plug in a strategy. Its parameters are the arguments of `__init__`."""

    offers: ClassVar[Literal["labeled", "trained"]] = "trained"
    """What is offered to the reservoir, unless `reservoir.offer` says otherwise."""
    budget_factor: ClassVar[int] = 1
    """Multiplies the run's budget."""
    _reuses: ClassVar[bool] = False
    """Whether chosen examples stay in the pool."""

    @abstractmethod
    def select(self, pool: Candidates, n: int) -> Indices:
        """The indices of 1 to `n` distinct examples to train on. `n` never exceeds `len(pool)`."""

    def evict(self, pool: Candidates, n: int) -> Indices:
        """The indices of exactly `n` distinct examples to drop from a full pool: by default, the first come."""
        return np.arange(n)

    def half_life_s(self, pool: Candidates) -> float | None:
        """The age at which an example's weight has halved, if there is one. It is recorded with each update."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """What to checkpoint: JSON values, NumPy arrays and tensors, in lists and dicts with text keys."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take back what `state_dict` gave."""
