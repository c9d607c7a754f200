"""The networks that Adam can train: ours, and a user's own. Each ends in a linear layer with one output a class."""

import contextlib
import math
import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lookback.core.errors import LookbackError
from lookback.core.plugins.loading import load_attribute, parse_spec
from lookback.core.settings.model import ModelSettings


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's random numbers, and leave the caller's CPU and CUDA generators as they were."""
    cuda = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=cuda):
        torch.default_generator.manual_seed(seed % 2**63)
        for gpu in cuda:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed % 2**63)
        if device and device.type == "mps":
            torch.mps.manual_seed(seed % 2**63)
        yield


class _MaxPool(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Tensor:
        # On a CPU it is three times as fast in this layout.
        pooled: Tensor = super().forward(input.contiguous(memory_format=torch.channels_last))
        return pooled


def built_in_network(settings: ModelSettings, shape: tuple[int, ...]) -> nn.Sequential:
    body: list[nn.Module] = []
    if settings.classifier == "cnn":
        channels, height, width = shape
        for filters in (16, 32):
            body += [nn.Conv2d(channels, filters, 3, padding=1), _MaxPool(2, ceil_mode=True), nn.ReLU()]
            shape = channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
    if settings.classifier == "linear":
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), settings.outputs))
    hidden = nn.Linear(math.prod(shape), settings.hidden)
    return nn.Sequential(*body, nn.Flatten(), hidden, nn.ReLU(), nn.Linear(settings.hidden, settings.outputs))


def own_network(settings: ModelSettings) -> nn.Module:
    spec = parse_spec(settings.classifier, {})
    factory = load_attribute("classifier", spec.name)
    remedy = "Name a subclass of torch.nn.Module, or a function that returns one."
    if not callable(factory) or isinstance(factory, nn.Module):
        raise LookbackError(f"The classifier {spec.name!r} is not a class or function in its module. {remedy}")
    try:
        network = factory(*spec.args, **spec.options)
    except Exception as error:
        raise LookbackError(
            f"Making the classifier {spec.name!r} failed with {error!r}. Give its parameters as {spec.name}:key=value."
        ) from error
    if not isinstance(network, nn.Module):
        raise LookbackError(f"The classifier {spec.name!r} gave a {type(network).__name__}. {remedy}")
    if not any(isinstance(layer, nn.Linear) for layer in network.modules()):
        raise LookbackError(f"The classifier {spec.name!r} has no nn.Linear. End it in one, which new classes extend.")
    outputs = last_layer(network).out_features
    if settings.classes and len(settings.classes) != outputs:
        raise LookbackError(
            f"model.classes names {len(settings.classes)} classes, and the last nn.Linear of {spec.name!r} has "
            f"{outputs} outputs. Name the class of each output, in their order."
        )
    return network


def last_layer(network: nn.Module) -> nn.Linear:
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]


@contextlib.contextmanager
def entering_last_layer(network: nn.Module) -> Iterator[list[Tensor]]:
    """Yields a list that gets each input of the last layer."""
    entered: list[Tensor] = []
    with last_layer(network).register_forward_pre_hook(lambda _, given: entered.append(given[0])):
        yield entered


def embed(network: nn.Module, inputs: Tensor) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The last layer's input scaled to unit length, and the logits."""
    with torch.no_grad(), entering_last_layer(network) as entered:
        logits = network(inputs)
    return nn.functional.normalize(entered[-1]).numpy(force=True), logits.numpy(force=True)


def load_weights(network: nn.Module, path: Path) -> None:
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        raise LookbackError(
            f"{path} holds more than weights, or is damaged. Save it with torch.save(network.state_dict(), path)."
        ) from None
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".") or "the file is empty or cut off"
        raise LookbackError(
            f"Cannot load {path} into the classifier: {cause}. "
            "Give model.weights a file from torch.save(network.state_dict(), path), of that same network."
        ) from None


def require_logits(network: nn.Module, name: str, shape: tuple[int, ...]) -> None:
    """Try a user's network, which also gives lazy layers their size."""
    try:
        with torch.no_grad():
            found = network.eval()(torch.linspace(0, 1, 2 * math.prod(shape)).view(2, *shape))
    except Exception as error:
        raise LookbackError(
            f"The classifier {name!r} failed on inputs of shape {shape}: {error}. "
            "Set model.side and model.color, or model.preprocess, to what it takes."
        ) from error
    if not isinstance(found, torch.Tensor) or found.shape != (2, last_layer(network).out_features):
        raise LookbackError(
            f"The classifier {name!r} must return a tensor with one row an image: the outputs of the last nn.Linear "
            "that it defines. Wrap it in a module that does."
        )
    if found.min() >= 0 and torch.allclose(found.sum(dim=1), torch.ones(2)):
        raise LookbackError(
            f"The classifier {name!r} returns probabilities. Drop its softmax, so that it gives logits."
        )
