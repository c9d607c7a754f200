"""The model: an encoder, the classes and a classifier, which are built, saved and restored together."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings
from lookback.learner.model.classes import Classes
from lookback.learner.model.classifiers import networks
from lookback.learner.model.classifiers.classifier import Classifier, make_classifier
from lookback.learner.model.device import choose_device
from lookback.learner.model.encoders.encoder import Encoder
from lookback.learner.model.encoders.pixels import PixelCache, Shape
from lookback.learner.model.encoders.pretrained_backbones import DEFAULT_SIDE, load_pretrained

_LEAST_LOG_PROBABILITY = -50.0
_VALUES_A_PASS = 2 << 20
_MOST_BYTES_SAVED = 900_000_000
"""The weights, the pool and the reservoir are one value in the checkpoint, and SQLite allows a value one gigabyte."""
_BYTES_A_WEIGHT = 12  # With Adam's two moments.


class Model:
    classifier: Classifier
    """It exists once the encoder is built, since it needs the shape of an input."""

    def __init__(self, settings: Settings, cache: PixelCache | None = None) -> None:
        self._settings = model = settings.model
        self._seed, self._examples_held = settings.seed, settings.pool.size + settings.reservoir.size
        self.device = choose_device(settings)
        self.classes = Classes(model.classes, model.max_classes)
        self.version = 0
        with networks.seeded(self._seed):
            self._own = networks.own_network(model) if model.is_own else None
            backbone = load_pretrained(str(model.backbone), model.side or DEFAULT_SIDE) if model.is_pretrained else None
        self._body = backbone if model.finetune else None
        self.encoder = Encoder(model, backbone, self.device, cache or PixelCache(), self._build_classifier)

    def log_probabilities(self, inputs: Sequence[bytes]) -> NDArray[np.float32]:
        """A row for each input, with a column for each class and perhaps spare ones after those."""
        step = max(_VALUES_A_PASS // math.prod(self.encoder.input_shape), 1)
        with torch.no_grad():
            parts = [self.scores(self.encoder.tensor(inputs[at : at + step])) for at in range(0, len(inputs), step)]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).numpy()

    def scores(self, inputs: Tensor) -> Tensor:
        """As `log_probabilities`. A class that no update has trained yet gets the lowest probability."""
        logits = self.classifier.logits(inputs, len(self.classes))
        scores = (logits / self._settings.temperature).log_softmax(dim=1)
        if (missing := max(len(self.classes), 2) - scores.shape[1]) > 0:
            scores = nn.functional.pad(scores, (0, missing), value=_LEAST_LOG_PROBABILITY)
        return scores.clamp(min=_LEAST_LOG_PROBABILITY)

    def update(self, inputs: Sequence[bytes], class_indices: Sequence[int]) -> float | None:
        """Learn from a batch and return its loss. If anything is not finite, change nothing and return None."""
        targets = torch.from_numpy(np.array(class_indices, np.int64))
        loss = self.classifier.update(self.encoder.tensor(inputs), targets, len(self.classes))
        self.version += loss is not None
        return loss

    def relabel(self, old: str | None, new: str | None) -> None:
        """Count a label. A class whose every label was taken back, such as a typing mistake, is forgotten."""
        if (emptied := self.classes.relabel(old, new)) is not None:
            self.classifier.forget(emptied)

    def load_weights(self) -> None:
        if self._own and self._settings.weights:
            networks.load_weights(self._own, self._settings.weights)

    def state_dict(self) -> dict[str, Any]:
        if not self.encoder.is_built:
            return {}
        return {
            "shape": self.encoder.pixel_shape,
            "backbone": self.encoder.fingerprint,
            "classes": self.classes.names,
            "version": self.version,
            "classifier": self.classifier.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The state's classes count as inherited. A learner that resumes restores its own counts of their labels."""
        if not state:
            return
        if state["backbone"] != self.encoder.fingerprint:
            raise LookbackError(
                f"The weights of {self._settings.backbone} are not those that this model learned with. "
                "Bring those back, or start a new run."
            )
        self.classes, self.version = Classes(state["classes"], self._settings.max_classes), state["version"]
        if not self.encoder.is_built:
            self.encoder.build(Shape(*state["shape"]))
        try:
            self.classifier.load_state_dict(state["classifier"])
        except (RuntimeError, ValueError) as error:
            raise LookbackError(
                f"The saved weights do not fit the classifier {self._settings.classifier!r}: "
                f"{' '.join(str(error).split())[:300]} Bring back the code that they were saved with."
            ) from None

    def roll_back(self, state: dict[str, Any]) -> None:
        """Predict as an earlier state did, under a new version. Classes that have come since keep their indices."""
        self.classifier.load_state_dict(state["classifier"])
        self.version += 1
        for index in self.classes.without_labels():
            self.classifier.forget(index)

    def _build_classifier(self, encoder: Encoder) -> None:
        settings, size = self._settings, encoder.input_bytes
        self.classifier = make_classifier(settings, encoder.input_shape, self._own, self._body, self._seed, self.device)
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
