"""Runs a frozen network's linear layers through oneDNN, as PyTorch's own compiler does.

Eager PyTorch uses MKL for them, with which a vision transformer is about a quarter slower on AMD's cores.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class OneDnnLinear(TorchFunctionMode):
    """A context for inference on the CPU. The network is left as it is, so it is saved and exported alike."""

    def __init__(self) -> None:
        super().__init__()
        self._packed: dict[Tensor, Tensor] = {}
        """A copy of each weight in oneDNN's layout, which every call would otherwise make anew."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._linear if func is nn.functional.linear else func)(*args, **kwargs or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        if isinstance(weight, nn.Parameter) and weight not in self._packed:  # Others are computed in each pass.
            self._packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight)
        return torch.ops.mkldnn._linear_pointwise(input, self._packed.get(weight, weight), bias, "none", [], "")
