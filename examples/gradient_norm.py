"""A strategy of your own: train on the examples whose gradients are largest under the current model.

lookback run --strategy examples/gradient_norm.py:GradientNorm:balance=0.5
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import lookback


class GradientNorm(lookback.Strategy):
    """Takes the examples with the largest gradient of the loss in the last layer.

    `balance` holds back the classes chosen most so far: each norm is divided by the class's count to
    that power. Only the newest `window` labels are scored, since each costs a forward pass.
    """

    def __init__(self, balance: float = 0.0, window: int = 256) -> None:
        if balance < 0 or window < 1:
            raise ValueError("balance must be 0 or more, and window 1 or more")
        self._balance, self._window = balance, window
        self._chosen: dict[str, int] = {}

    def select(self, pool: lookback.Candidates, n: int) -> NDArray[np.int64]:
        places = np.arange(len(pool))[-max(self._window, n) :]
        classes = [pool.classes[label] for label in pool.labels[places]]
        counts = np.array([1 + self._chosen.get(name, 0) for name in classes], float)
        best = np.argsort(-gradient_norms(pool, places) / counts**self._balance, kind="stable")[:n]
        for place in best:
            self._chosen[classes[place]] = self._chosen.get(classes[place], 0) + 1
        return places[best]

    def state_dict(self) -> dict[str, Any]:
        return {"chosen": self._chosen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._chosen = state["chosen"]


@torch.no_grad()
def gradient_norms(pool: lookback.Candidates, places: NDArray[np.int64]) -> NDArray[np.float32]:
    """For cross-entropy that gradient is the outer product of the error and the layer's input, with 1 for the bias."""
    *body, head = pool.model.children()
    features = torch.nn.Sequential(*body)(pool.inputs(places))
    errors = head(features).softmax(dim=1).cpu()
    errors -= torch.from_numpy(pool.labels[places, None] == np.arange(errors.shape[1])).float()
    norms: torch.Tensor = errors.norm(dim=1) * (features.square().sum(dim=1).cpu() + 1).sqrt()
    return norms.numpy()
