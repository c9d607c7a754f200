"""What a classifier is, and which one the settings ask for. It holds all of a model's learned state."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.classifiers import networks
from lookback.learner.model.classifiers.convnet import ConvNet
from lookback.learner.model.classifiers.gradient import Gradient
from lookback.learner.model.classifiers.kernel import Kernel
from lookback.learner.model.classifiers.lda import Lda


class Classifier(Protocol):
    replays: bool
    """Whether an update also takes examples that were learned before."""
    is_exact: bool
    """Whether the classifier is made of sums, from which `retract` takes an example exactly."""

    @property
    def network(self) -> nn.Module: ...

    def logits(self, inputs: Tensor, classes: int) -> Tensor: ...

    def update(self, inputs: Tensor, class_indices: Tensor, classes: int) -> float | None:
        """Learn from a batch and return its loss. If anything is not finite, change nothing and return None."""

    def forget(self, class_index: int) -> None:
        """Unlearn a class that has no label left, if that can be done."""

    def retract(self, inputs: Tensor, class_indices: Tensor) -> None:
        """Unlearn examples that were learned under these classes, if that can be done."""

    def merge(self, source: int, target: int, share: float = 0.5) -> None:
        """Make one class part of another. `share` is the source's part of their labels."""

    def clear(self, class_index: int) -> None:
        """Reset a place for a new class."""

    def settle(self) -> None:
        """Finish any work that was put off to make updates cheaper."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def make_classifier(
    settings: ModelSettings,
    shape: tuple[int, ...],
    own: nn.Module | None,
    body: nn.Module | None,
    seed: int,
    device: torch.device,
) -> Classifier:
    """`shape` is that of one input, `own` the user's network, and `body` a backbone that is trained too."""
    with networks.seeded(seed):
        if settings.has_sums:
            return (Lda if settings.classifier == "lda" else Kernel)(math.prod(shape), settings.lda_half_life)
        if settings.chosen_classifier == "convnet":
            return ConvNet(shape, settings, seed, device)
        if body:
            shape = tuple(body(torch.zeros(1, *shape)).shape[1:])
        network = own or networks.built_in_network(settings, shape)
        if own:
            networks.require_logits(network, settings.classifier, shape)
        trained = set(network.modules()) - {networks.last_layer(network)} if settings.classes else set()
        if body:
            network, trained = nn.Sequential(body, network), trained | set(body.modules())
        return Gradient(network, trained, settings, seed, device)
