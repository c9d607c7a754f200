"""The paper's network and its optimizer, with outputs that classes take as they appear."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.adam import adam

from lookback.core.errors import BadRecordError
from lookback.core.settings import ModelSettings
from lookback.learner.pixels import Decoder, PixelCache, Shape, choose_shape


class Model:
    """One hidden layer of ReLU units over pixels in [0, 1]. It is built when the first image shows its size."""

    def __init__(self, settings: ModelSettings, seed: int, cache: PixelCache) -> None:
        self.classes: list[str] = []
        """Class names, in the order of their outputs."""
        self.version = 0
        self.network = nn.Sequential()
        self._settings = settings
        self._seed = seed
        self._cache = cache
        self._outputs: dict[str, int] = {}
        self._decoder: Decoder | None = None

    def prepare(self, data: bytes, digest: int) -> bytes:
        """An image file as the model's input. Raises `BadRecordError`."""
        if self._decoder is None:
            self._build(choose_shape(data, self._settings.side, self._settings.color), self._settings.outputs)
        assert self._decoder
        return self._decoder.pixels(data, digest)

    def tensor(self, inputs: Sequence[bytes]) -> Tensor:
        """Prepared inputs as a float tensor of shape (n, channels, height, width)."""
        assert self._decoder
        pixels = np.frombuffer(b"".join(inputs), np.uint8).reshape(-1, *self._decoder.shape)
        return torch.from_numpy(pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")).div_(255)

    def output_for(self, label: str) -> int:
        """The output of a class. A new class takes the next one."""
        if label not in self._outputs:
            if len(self.classes) == self._settings.max_classes:
                raise BadRecordError(
                    "too_many_classes",
                    f"{label!r} would be one more than the {len(self.classes)} classes of model.max_classes. "
                    "Check its spelling, or start a run with a higher limit.",
                )
            self._outputs[label] = len(self.classes)
            self.classes.append(label)
            if len(self.classes) > len(self._weights[-1]):
                self._grow()
        return self._outputs[label]

    def log_probabilities(self, inputs: Sequence[bytes]) -> NDArray[np.float32]:
        """Shape (n, outputs), over all outputs, whether or not a class has taken them yet."""
        with torch.no_grad():
            return torch.log_softmax(self.network(self.tensor(inputs)), dim=1).numpy()

    def update(self, inputs: Sequence[bytes], outputs: Sequence[int]) -> float | None:
        """Make one Adam step and return its loss. If anything turns out not finite, undo it and return None."""
        batch = self.tensor(inputs)
        loss = nn.functional.cross_entropy(self.network(batch), torch.tensor(outputs))
        gradients = list(torch.autograd.grad(loss, self._weights))
        with torch.no_grad():
            torch._foreach_copy_(self._backup, self._tensors)
            # The function, since the Adam class imports torch's compiler: 1.5 s and 150 MB.
            adam(
                self._weights, gradients, self._means, self._squares, [], self._steps, fused=True, amsgrad=False,
                beta1=0.9, beta2=0.999, lr=self._settings.learning_rate, weight_decay=0, eps=1e-8, maximize=False,
            )  # fmt: skip
            # Finite weights can still overflow the outputs, so try them too.
            checks = [loss, self.network(batch[:2]).sum(), *(weight.sum() for weight in self._weights)]
            if not math.isfinite(sum(check.item() for check in checks)):
                torch._foreach_copy_(self._tensors, self._backup)
                return None
        self.version += 1
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        if self._decoder is None:
            return {}
        return {
            "shape": self._decoder.shape,
            "classes": self.classes,
            "version": self.version,
            "weights": dict(self.network.state_dict()),
            "adam": {"means": self._means, "squares": self._squares, "steps": self._steps},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self.classes, self.version = state["classes"], state["version"]
            self._outputs = {label: output for output, label in enumerate(self.classes)}
            weights, moments = list(state["weights"].values()), state["adam"]
            self._build(Shape(*state["shape"]), len(weights[-1]))
            self._fill([*weights, *moments["means"], *moments["squares"], *moments["steps"]])

    def _build(self, shape: Shape, outputs: int) -> None:
        self._decoder = Decoder(shape, self._cache)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            hidden = self._settings.hidden
            self.network = nn.Sequential(
                nn.Flatten(), nn.Linear(math.prod(shape), hidden), nn.ReLU(), nn.Linear(hidden, outputs)
            )
        self._weights: list[Tensor] = list(self.network.parameters())
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [torch.zeros(()) for _ in self._weights]
        self._tensors = [*self._weights, *self._means, *self._squares, *self._steps]
        self._backup = [torch.empty_like(tensor) for tensor in self._tensors]

    def _grow(self) -> None:
        """Add half as many outputs again, keeping all that was learned."""
        assert self._decoder
        learned, outputs = self._tensors, len(self._weights[-1])
        self._build(self._decoder.shape, min(outputs + outputs // 2, self._settings.max_classes))
        self._fill(learned)

    def _fill(self, values: list[Tensor]) -> None:
        with torch.no_grad():
            for tensor, value in zip(self._tensors, values, strict=True):
                (tensor[: len(value)] if value.ndim else tensor).copy_(value)
