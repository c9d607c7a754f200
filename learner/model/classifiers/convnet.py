"""A small convolutional network for pixels, which learns from few labels and needs no download.

One copy of the network takes Adam's steps, on slightly distorted images. Another copy holds a running average of its
weights, and predicts. The average does not jump with each batch, so the steps can be large and never need to shrink.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from lookback.core.settings.model import ModelSettings
from lookback.learner.model.classifiers.gradient import Gradient

_FIRST_FILTERS, _MOST_FILTERS = 16, 64
_LARGEST_FIRST_MAP, _LARGEST_LAST_MAP = 64, 4
"""The longer side of the feature maps after the first convolution, and after the last one."""
_LEAST_VARIANCE = 1e-3
"""Standardizing adds this to an image's variance, so that it does not magnify the noise in a blank image."""

_FULL_BATCH = 64
"""A batch with fewer examples is noisier, so its step is smaller, by the square root of its share of this."""
_RATE_FACTOR = 4
"""The step size of a full batch, as a multiple of model.learning_rate."""
_WEIGHT_DECAY = 0.05
"""Without decay the weights would grow on an endless stream, and each step would change them less."""
_SMOOTHING = 0.1
"""The share of each label that is spread over all classes."""
_FEWEST_TO_MEASURE = 8
"""A batch with fewer examples is normalized by the running statistics, and leaves them as they are."""
_STATISTICS_MOMENTUM = 0.3
"""The weight of a full batch in the running statistics."""

_AVERAGED_EXAMPLES = 6400
"""About how many of the latest training examples the average of the weights spans, at most."""
_AVERAGED_SHARE = 1 / 8
"""The average spans only this share of the examples since the newest class came, so that it soon knows that class."""

_MOST_SHIFT, _MOST_ZOOM, _MOST_SHEAR = 0.06, 0.1, 0.1
"""The distortions in training, as shares of a side. Nothing is flipped, because a mirror image may be another class."""
_LEAST_DISTORTED_SIDE = 16
"""In a smaller image, resampling would blur away too much."""


class ConvNet(Gradient):
    def __init__(self, shape: tuple[int, ...], settings: ModelSettings, seed: int, on: torch.device) -> None:
        """`shape` is an image's channels, height and width. The first weights come from torch's random numbers."""
        student = _network(shape, settings.outputs)
        self._average = copy.deepcopy(student).to(on).eval()  # A strategy may ask for its gradients.
        super().__init__(student, (), settings, seed, on)
        self.network = self._average
        self._norms = [layer for layer in student if isinstance(layer, nn.BatchNorm2d)]
        self._classes = 0
        self._examples_since_new_class = 0

    def update(self, inputs: Tensor, class_indices: Tensor, classes: int) -> float | None:
        before = self._classes, self._examples_since_new_class
        if classes > self._classes:
            self._classes, self._examples_since_new_class = classes, 0
        self._examples_since_new_class += len(inputs)
        if (loss := super().update(inputs, class_indices, classes)) is None:
            self._classes, self._examples_since_new_class = before
        return loss

    def clear(self, class_index: int) -> None:
        super().clear(class_index)
        self._examples_since_new_class = 0

    def _training_logits(self, inputs: Tensor, classes: int) -> Tensor:
        for layer in self._norms:
            assert layer.num_batches_tracked is not None
            layer.train(len(inputs) >= _FEWEST_TO_MEASURE)
            layer.momentum = max(
                _STATISTICS_MOMENTUM * _fullness(len(inputs)), 1 / (int(layer.num_batches_tracked) + 1)
            )
        # Each update seeds its own distortions, so a checkpoint needs no generator's state.
        generator = torch.Generator().manual_seed((self._seed * 1_000_003 + self._updates) % 2**63)
        return self._forward(self._student, _distorted(inputs, generator), classes)

    def _loss(self, logits: Tensor, class_indices: Tensor, mix: Tensor) -> Tensor:
        scores = logits.log_softmax(dim=1)
        # Balanced training smooths toward the class mix. An even spread would raise the logit of an absent class.
        spread = scores @ (mix / mix.sum()) if self._settings.balanced else scores.mean(dim=1)
        return (1 - _SMOOTHING) * nn.functional.nll_loss(scores, class_indices) - _SMOOTHING * spread.mean()

    def _step(self, gradients: tuple[Tensor, ...], examples: int) -> None:
        self._adam(gradients, _RATE_FACTOR * math.sqrt(_fullness(examples)), _WEIGHT_DECAY)
        span = min(_AVERAGED_SHARE * self._examples_since_new_class, _AVERAGED_EXAMPLES)
        torch._foreach_lerp_(self._averages, self._averaged, min(examples / span, 1))

    def _gather(self) -> None:
        self._averages, self._averaged = _floats(self._average), _floats(self._student)
        super()._gather()

    def _other_state(self) -> list[Tensor]:
        return [*super()._other_state(), *self._averages]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "student": dict(self._student.state_dict()),
            "classes": self._classes,
            "examples_since_new_class": self._examples_since_new_class,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._student.load_state_dict(state["student"])
        self._classes, self._examples_since_new_class = state["classes"], state["examples_since_new_class"]


class _Standardize(nn.Module):
    """Gives each image a mean of 0 and a variance of 1, so that its shapes look alike in any light.

    One more channel holds the plain grey image, since brightness may be what tells the classes apart.
    """

    def forward(self, images: Tensor) -> Tensor:
        centered = images - images.mean(dim=(1, 2, 3), keepdim=True)
        deviation = (centered.square().mean(dim=(1, 2, 3), keepdim=True) + _LEAST_VARIANCE).sqrt()
        planes = torch.cat([centered / deviation, 2 * images.mean(dim=1, keepdim=True) - 1], dim=1)
        return planes.contiguous(memory_format=torch.channels_last)  # On a CPU the layers are faster in this layout.


class _ScaledFlatten(nn.Module):
    """Scales many features down, since Adam's step on each of their weights adds up in a logit."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self._scale = min(8 / math.sqrt(features), 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(1) * self._scale


def _network(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Each convolution but the last halves the maps until they are small. An image of 32 by 32 passes through four."""
    channels, height, width = shape
    channels, filters = channels + 1, _FIRST_FILTERS
    stride = math.ceil(max(height, width) / _LARGEST_FIRST_MAP)
    layers: list[nn.Module] = [_Standardize()]
    while len(layers) == 1 or max(height, width) > _LARGEST_LAST_MAP:
        convolution = nn.Conv2d(channels, filters, 2 * stride + 1, stride, padding=stride, bias=False)
        # Pooling comes first, which leaves the next two layers a quarter of the work.
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        height, width = math.ceil(height / stride / 2), math.ceil(width / stride / 2)
        channels, filters, stride = filters, min(2 * filters, _MOST_FILTERS), 1
    layers += [nn.Conv2d(channels, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
    features = filters * height * width
    return nn.Sequential(*layers, _ScaledFlatten(features), nn.Linear(features, outputs))


def _distorted(images: Tensor, generator: torch.Generator) -> Tensor:
    """Each image under its own random affine map."""
    if min(images.shape[2:]) < _LEAST_DISTORTED_SIDE:
        return images
    shift = 2 * _MOST_SHIFT  # The grid runs from -1 to 1.
    limits = torch.tensor([[_MOST_ZOOM, _MOST_SHEAR, shift], [_MOST_SHEAR, _MOST_ZOOM, shift]])
    maps = torch.eye(2, 3) + limits * (2 * torch.rand(len(images), 2, 3, generator=generator) - 1)
    grid = nn.functional.affine_grid(maps.to(images.device), list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _fullness(examples: int) -> float:
    return min(examples / _FULL_BATCH, 1)


def _floats(network: nn.Module) -> list[Tensor]:
    """The weights and the running statistics."""
    return [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
