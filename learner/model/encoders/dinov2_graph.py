"""DINOv2 as an ONNX graph with 8-bit matrix products, from one image's pixels to its features.

The graph is written straight from the weights, which takes under a second and so needs no cache. Importing
Transformers, exporting its network and quantizing that takes forty seconds, and gives a slower graph.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from lookback.learner.model.encoders.runtime import OPSET

_LARGEST_WEIGHT = 64
"""Processors without VNNI add two products in 16 bits. With weights up to this, that sum cannot overflow."""


class _Writer:
    """Collects nodes. A node's input is the name of another's output, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def several(self, count: int, kind: str, *inputs: str | Tensor | list[int], **attributes: Any) -> list[str]:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        outputs = [f"backbone/{len(self.nodes)}.{at}" for at in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def __call__(self, kind: str, *inputs: str | Tensor | list[int], **attributes: Any) -> str:
        return self.several(1, kind, *inputs, **attributes)[0]

    def linear(self, rows: str, weight: Tensor, bias: Tensor) -> str:
        """Each output's weights have their own scale. ONNX Runtime fuses these nodes into one."""
        steps = weight.abs().amax(dim=1).clamp(min=1e-12) / _LARGEST_WEIGHT
        levels, step, zero = self.several(3, "DynamicQuantizeLinear", rows)
        sums = self("MatMulInteger", levels, (weight / steps[:, None]).round().to(torch.int8).T, zero)
        return self("Add", self("Mul", self("Cast", sums, to=TensorProto.FLOAT), self("Mul", step, steps)), bias)

    def _constant(self, values: Tensor | list[int]) -> str:
        array = values.contiguous().numpy() if isinstance(values, Tensor) else np.array(values, np.int64)
        self.constants.append(numpy_helper.from_array(array, name := f"backbone/constant{len(self.constants)}"))
        return name


class _Network:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.op, self._config, self._weights = _Writer(), config, weights
        self.width, self._heads = config["hidden_size"], config["num_attention_heads"]

    def tokens(self, pixels: str, side: int, mean: Sequence[float], std: Sequence[float]) -> str:
        """The class token, and one for each patch."""
        op, patch = self.op, self._config["patch_size"]
        count, (weight, bias) = side // patch, self._layer("embeddings.patch_embeddings.projection")
        values = op("Cast", op("Slice", pixels, [0, 0], [count * patch] * 2), to=TensorProto.FLOAT)
        patches = op("Transpose", op("Reshape", values, [count, patch, count, patch * 3]), perm=[0, 2, 1, 3])
        weight = weight.permute(0, 2, 3, 1).double() / torch.tensor(std)  # The pixels' scaling becomes part of it.
        bias = bias - (weight * torch.tensor(mean)).sum(dim=(1, 2, 3)).float()
        embedded = op("MatMul", op("Reshape", patches, [count * count, -1]), (weight / 255).flatten(1).T.float())
        positions = self._weights["embeddings.position_embeddings"][0]
        grid = positions[1:].T.unflatten(1, (math.isqrt(len(positions) - 1), -1))
        places = nn.functional.interpolate(grid[None], size=(count, count), mode="bicubic")[0].flatten(1).T
        first = self._weights["embeddings.cls_token"][0] + positions[:1]
        return op("Concat", first, op("Add", embedded, places + bias), axis=0)

    def block(self, tokens: str, name: str) -> str:
        op, size = self.op, self.width // self._heads
        parts = [self._layer(f"{name}.attention.attention.{part}") for part in ("query", "key", "value")]
        parts[0] = parts[0][0] / math.sqrt(size), parts[0][1] / math.sqrt(size)
        joined = op.linear(self._normed(tokens, f"{name}.norm1"), *map(torch.cat, zip(*parts, strict=True)))
        by_head = op("Transpose", op("Reshape", joined, [0, -1, size]), perm=[1, 0, 2])
        query, key, value = op.several(3, "Split", by_head, num_outputs=3)
        shares = op("Softmax", op("MatMul", query, op("Transpose", key, perm=[0, 2, 1])))
        mixed = op("Reshape", op("Transpose", op("MatMul", shares, value), perm=[1, 0, 2]), [0, -1])
        tokens = self._added(tokens, mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        hidden = op("Gelu", op.linear(self._normed(tokens, f"{name}.norm2"), *self._layer(f"{name}.mlp.fc1")))
        return self._added(tokens, hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")

    def features(self, tokens: str) -> str:
        """The class token and the mean of the patches, as `Pretrained` gives them."""
        op, normed = self.op, self._normed(tokens, "layernorm")
        patches = op("ReduceMean", op("Slice", normed, [1], [2**31]), [0])
        return op("Reshape", op("Concat", op("Slice", normed, [0], [1]), patches, axis=1), [-1])

    def _normed(self, tokens: str, norm: str) -> str:
        return self.op("LayerNormalization", tokens, *self._layer(norm), epsilon=self._config["layer_norm_eps"])

    def _added(self, tokens: str, rows: str, layer: str, scale: str) -> str:
        (weight, bias), gain = self._layer(layer), self._weights[f"{scale}.lambda1"]
        return self.op("Add", tokens, self.op.linear(rows, weight * gain[:, None], bias * gain))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


def dinov2_model(
    config: Mapping[str, Any], weights: Mapping[str, Tensor], mean: Sequence[float], std: Sequence[float], side: int
) -> Any:
    """`config` and `weights` are as Transformers saves them. The input is 8-bit pixels (side, side, 3)."""
    network = _Network(config, weights)
    tokens = network.tokens("backbone/pixels", side, mean, std)
    for number in range(config["num_hidden_layers"]):
        tokens = network.block(tokens, f"encoder.layer.{number}")
    given = helper.make_tensor_value_info("backbone/pixels", TensorProto.UINT8, [side, side, 3])
    found = helper.make_tensor_value_info(network.features(tokens), TensorProto.FLOAT, [2 * network.width])
    graph = helper.make_graph(network.op.nodes, "backbone", [given], [found], network.op.constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
