"""Shortens a model's features, so that images are quick to compare."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad


def condensed(features: Tensor, width: int) -> Tensor:
    """Features at unit length, and folded to `width` with random signs if there are more. That keeps their angles."""
    unit = normalize(features.flatten(1).float().nan_to_num(0, 0, 0))
    if (count := unit.shape[1]) <= width:
        return unit
    return pad(unit * _signs(count), (0, -count % width)).view(len(unit), -1, width).sum(dim=1)


@functools.lru_cache(4)
def _signs(count: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).choice(np.array([-1, 1], np.float32), count))
