"""The model: its classes, the way from an image file to an input, and the classifier that learns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lookback.core import events
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.plugins.loading import load_attribute
from lookback.core.settings.model import RANDOM
from lookback.core.settings.schema import Settings
from lookback.learner.model.classifiers import networks
from lookback.learner.model.classifiers.gradient import Gradient
from lookback.learner.model.classifiers.lda import Lda
from lookback.learner.model.device import choose_device
from lookback.learner.model.encoders.feature_cache import FeatureCache
from lookback.learner.model.encoders.inputs import Decoded, Decoding, Features, Inputs, Pixels, Preprocessed
from lookback.learner.model.encoders.pixels import PixelCache, Shape, choose_shape
from lookback.learner.model.encoders.pretrained_backbones import DEFAULT_SIDE, load_pretrained
from lookback.learner.model.encoders.random_features import RandomFeatures

_LEAST_LOG_PROBABILITY = -50.0
_VALUES_A_PASS = 2 << 20
_MOST_AT_ONCE, _MOST_BYTES_AT_ONCE = 8192, 128 << 20
_MOST_BYTES_SAVED = 900_000_000
"""Of the weights, the pool and the reservoir. They are one value in the checkpoint, and SQLite takes a gigabyte."""
_BYTES_A_WEIGHT = 12  # With Adam's two moments.


class Classifier(Protocol):
    replays: bool
    """Whether an update also takes examples from the reservoir."""

    @property
    def network(self) -> nn.Module: ...

    def logits(self, inputs: Tensor, classes: int) -> Tensor: ...

    def update(self, inputs: Tensor, outputs: Tensor, classes: int) -> float | None: ...

    def forget(self, output: int) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Model:
    """Unless the settings fix the size of its input, it is built when the first image shows it."""

    classifier: Classifier
    inputs: Inputs

    def __init__(self, settings: Settings, cache: PixelCache | None = None) -> None:
        self._settings = model = settings.model
        self._seed, self._cache = settings.seed, cache or PixelCache()
        self._examples_held = settings.pool.size + settings.reservoir.size
        self.device = choose_device(settings)
        self.classes = list(model.classes)
        """Class names, in the order of their outputs."""
        self._outputs = {label: output for output, label in enumerate(self.classes)}
        self.version = 0
        self.is_built = False
        self.shape: Shape | None = None
        """Of the pixels that it takes. None with the user's own preprocessing."""
        self.frozen: nn.Module = nn.Identity()
        """From those pixels to an input."""
        self.store = FeatureCache()
        self.examples_at_once = _MOST_AT_ONCE
        """How many examples of a burst may be in memory beside the pool."""
        side = model.side or DEFAULT_SIDE
        with networks.seeded(self._seed):
            self._own = networks.own_network(model) if model.is_own else None
            self._pretrained = load_pretrained(str(model.backbone), side) if model.is_pretrained else None
        self._fingerprint = self._pretrained.fingerprint() if self._pretrained and not model.finetune else ""
        if self._pretrained:
            self._build(Shape(side, side, 3))
        elif model.preprocess:
            self._build(None)
        elif model.side and model.color is not None:
            self._build(Shape(model.side, model.side, 3 if model.color else 1))

    def decode(self, data: bytes, digest: int) -> Decoded:
        """The first half of `prepare`. Raises `BadRecordError`."""
        if not self.is_built:
            self._build(choose_shape(data, self._settings.side, self._settings.color))
        return self.inputs.decode(data, digest)

    def decode_each(self, files: Iterable[bytes]) -> Iterator[Decoding]:
        """As `decode`. Files that go to a frozen pretrained network are decoded side by side."""
        hashed = ((data, events.digest(data)) for data in files)
        if self._pretrained and isinstance(self.inputs, Features):
            return self.inputs.decode_ahead(hashed)
        return ((digest, partial(self.decode, data, digest)) for data, digest in hashed)

    def encode(self, images: Sequence[Decoded]) -> list[bytes]:
        """The second half, for many images at once."""
        return self.inputs.encode(images) if images else []

    def prepare(self, data: bytes, digest: int) -> bytes:
        """An image file as the model's input. Raises `BadRecordError`."""
        image = self.decode(data, digest)
        return image.data if image.is_input else self.encode([image])[0]

    def output_for(self, label: str, may_add: bool = True) -> int:
        """The output of a class. A new class takes the next one, or unless `may_add` gets one that none will have."""
        if label not in self._outputs:
            if not may_add:
                return self._settings.max_classes
            if len(self.classes) >= self._settings.max_classes:
                raise BadRecordError(
                    "too_many_classes",
                    f"{label!r} would be one more than the {len(self.classes)} classes of model.max_classes. "
                    "Check its spelling, or start a run with a higher limit.",
                )
            self._outputs[label] = len(self.classes)
            self.classes.append(label)
        return self._outputs[label]

    def log_probabilities(self, inputs: Sequence[bytes]) -> NDArray[np.float32]:
        """A row for each input, with a column for each class and perhaps spare ones after those."""
        step = max(_VALUES_A_PASS // math.prod(self.inputs.shape), 1)
        with torch.no_grad():
            parts = [self.scores(self.inputs.tensor(inputs[at : at + step])) for at in range(0, len(inputs), step)]
            return torch.cat(parts).numpy()

    def scores(self, inputs: Tensor) -> Tensor:
        """As `log_probabilities`. A class that no update has given an output yet is as unlikely as can be."""
        logits = self.classifier.logits(inputs, len(self.classes))
        scores = (logits / self._settings.temperature).log_softmax(dim=1)
        if (missing := max(len(self.classes), 2) - scores.shape[1]) > 0:
            scores = nn.functional.pad(scores, (0, missing), value=_LEAST_LOG_PROBABILITY)
        return scores.clamp(min=_LEAST_LOG_PROBABILITY)

    def update(self, inputs: Sequence[bytes], outputs: Sequence[int]) -> float | None:
        """Learn from a batch and return its loss. If anything is not finite, change nothing and return None."""
        loss = self.classifier.update(self.inputs.tensor(inputs), torch.tensor(outputs), len(self.classes))
        self.version += loss is not None
        return loss

    def load_weights(self) -> None:
        if self._own and self._settings.weights:
            networks.load_weights(self._own, self._settings.weights)

    def state_dict(self) -> dict[str, Any]:
        if not self.is_built:
            return {}
        return {
            "shape": self.shape,
            "backbone": self._fingerprint,
            "classes": self.classes,
            "version": self.version,
            "classifier": self.classifier.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state:
            return
        if state["backbone"] != self._fingerprint:
            raise LookbackError(
                f"The weights of {self._settings.backbone} are not those that this model learned with. "
                "Bring those back, or start a new run."
            )
        self.classes, self.version = state["classes"], state["version"]
        self._outputs = {label: output for output, label in enumerate(self.classes)}
        if not self.is_built:
            self._build(Shape(*state["shape"]))
        try:
            self.classifier.load_state_dict(state["classifier"])
        except (RuntimeError, ValueError) as error:
            raise LookbackError(
                f"The saved weights do not fit the classifier {self._settings.classifier!r}: "
                f"{' '.join(str(error).split())[:300]} Bring back the code that they were saved with."
            ) from None

    def roll_back(self, state: dict[str, Any]) -> None:
        """Predict as an earlier state did, under a new version. Classes that have come since keep their outputs."""
        self.classifier.load_state_dict(state["classifier"])
        self.version += 1

    def _build(self, shape: Shape | None) -> None:
        self.shape, self.inputs = shape, self._make_inputs(shape)
        size = math.prod(self.inputs.shape) * (1 if isinstance(self.inputs, Pixels) else 4)
        self.examples_at_once = max(min(_MOST_AT_ONCE, _MOST_BYTES_AT_ONCE // size), 1)
        with networks.seeded(self._seed):
            self.classifier = self._make_classifier()
        weights = sum(weight.numel() for weight in self.classifier.network.parameters() if weight.requires_grad)
        if (room := (_MOST_BYTES_SAVED - weights * _BYTES_A_WEIGHT) // size) < 1:
            raise LookbackError(
                f"A checkpoint cannot hold a network that trains {weights:,} weights. "
                f"Freeze it, or choose one with under {_MOST_BYTES_SAVED // _BYTES_A_WEIGHT:,}."
            )
        if self._examples_held > room:
            raise LookbackError(
                f"Each example takes {size // 1024:,} KB, too much to hold {self._examples_held:,}. Lower pool.size "
                f"and reservoir.size to {room:,} together, as in --set pool.size={room // 2}."
            )
        self.is_built = True

    def _make_inputs(self, shape: Shape | None) -> Inputs:
        if shape is None:
            name = str(self._settings.preprocess)
            return Preprocessed(load_attribute("preprocessing", name), name)
        if self._settings.backbone == RANDOM:  # On the CPU, where its sums are exact.
            self.frozen = RandomFeatures(shape)
            return Features(shape, self.frozen, RANDOM, self._cache, torch.device("cpu"))
        if self._pretrained and not self._settings.finetune:
            self.frozen = self._pretrained
            return Features(shape, self.frozen, self._fingerprint, self.store, self.device)
        return Pixels(shape, self._cache, bicubic=bool(self._pretrained))  # As such networks are trained.

    def _make_classifier(self) -> Classifier:
        settings, shape = self._settings, self.inputs.shape
        if settings.classifier == "lda":
            return Lda(math.prod(shape), settings.lda_half_life)
        body = self._pretrained if settings.finetune else None
        if body:
            shape = tuple(body(torch.zeros(1, *shape)).shape[1:])
        network = self._own or networks.built_in_network(settings, shape)
        if self._own:
            networks.require_logits(network, settings.classifier, shape)
        trained = set(network.modules()) - {networks.last_layer(network)} if settings.classes else set()
        if body:
            network, trained = nn.Sequential(body, network), trained | set(body.modules())
        return Gradient(network, trained, settings, self._seed, self.device)
