"""A backbone that was never trained: random filters, rectified both ways and pooled over a coarse grid."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, pad

from lookback.learner.model.encoders.pixels import Shape

_FILTERS = 40
_SIDE = 4
_GRID = 4
_SPREAD = 4
"""The standard deviation of a filter's weights."""


class RandomFeatures(nn.Module):
    """Up to 1,280 features. Pixels and weights are whole numbers, so that sums are exact in any batch."""

    filters: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        rng = np.random.default_rng(0)  # The same in every run, so that runs can share features and models.
        filters = rng.standard_normal((_FILTERS, shape.channels, _SIDE, _SIDE))
        filters[::2] += 2 * rng.standard_normal((_FILTERS // 2, 1, _SIDE, _SIDE))  # These see shape more than color.
        filters -= filters.mean((1, 2, 3), keepdims=True)
        filters *= _SPREAD / filters.std((1, 2, 3), keepdims=True)
        self.register_buffer("filters", torch.from_numpy(filters.round()).float())
        self._padding = (0, max(_SIDE - shape.width, 0), 0, max(_SIDE - shape.height, 0))
        sizes = [max(size - _SIDE + 1, 1) for size in (shape.height, shape.width)]
        self._stride = [max(size // _GRID, 1) for size in sizes]
        self._window = [max(size - (_GRID - 1) * step, 1) for size, step in zip(sizes, self._stride, strict=True)]
        self._scale = 1 / (255 * _SPREAD * math.sqrt(shape.channels))

    def forward(self, pixels: Tensor) -> Tensor:
        whole = pad(pixels * 255, self._padding).round().contiguous(memory_format=torch.channels_last)
        responses = conv2d(whole, self.filters)
        mean = avg_pool2d(responses, self._window, self._stride)
        above = avg_pool2d(responses.relu_(), self._window, self._stride)
        below = (above - mean).relu()
        return (torch.cat([above, below], dim=1).flatten(1) * self._scale).sqrt()
