"""The model: an encoder, the classes and a classifier, which are built, saved and restored together."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lookback.core.errors import LookbackError
from lookback.core.settings.defaults import added_in
from lookback.core.settings.model import ModelSettings
from lookback.core.settings.schema import Settings
from lookback.learner.model.classes import NO_PLACE, Classes
from lookback.learner.model.classifiers import networks
from lookback.learner.model.classifiers.classifier import Classifier, make_classifier
from lookback.learner.model.condensing import condensed
from lookback.learner.model.device import choose_device
from lookback.learner.model.encoders.encoder import Encoder
from lookback.learner.model.encoders.feature_cache import FeatureCache
from lookback.learner.model.encoders.pixels import PixelCache, Shape
from lookback.learner.model.encoders.pretrained_backbones import Pretrained
from lookback.learner.model.encoders.quantized import load_backbone

_LEAST_LOG_PROBABILITY = -50.0
_RULED_OUT = -1e9
_VALUES_A_PASS = 2 << 20
_FEW_FEATURES, _MOST_FEATURES = 256, 1024
"""The most features by which images are compared, for a small model and for any other."""
_MOST_BYTES_SAVED = 900_000_000
"""The weights, the pool and the reservoir are one value in the checkpoint, and SQLite allows a value one gigabyte."""
_BYTES_A_WEIGHT = 12  # With Adam's two moments.


class Model:
    classifier: Classifier
    """It exists once the encoder is built, since it needs the shape of an input."""

    def __init__(
        self,
        settings: Settings,
        cache: PixelCache | None = None,
        features: FeatureCache | None = None,
        kind: dict[str, Any] | None = None,
    ) -> None:
        """`kind` holds the model's settings if they are not the run's own, as after a rebuild."""
        self._run, self._cache, self.feature_cache = settings, cache or PixelCache(), features or FeatureCache()
        self.kind, self.settings = kind, model_settings(settings, kind)
        model, self._seed = self.settings, settings.seed
        self._examples_held = settings.pool.size + settings.reservoir.size
        self.device = self._choose_device()
        self.classes = Classes(model.classes, model.max_classes)
        self.version = 0
        with networks.seeded(self._seed):
            self._own = networks.own_network(model) if model.is_own else None
            backbone = load_backbone(model, self.device) if model.is_pretrained else None
        self._body = backbone if model.finetune and isinstance(backbone, Pretrained) else None
        self.encoder = Encoder(model, backbone, self.device, self._cache, self.feature_cache, self._build_classifier)

    def log_probabilities(self, inputs: Sequence[bytes]) -> NDArray[np.float32]:
        """A row for each input, with a column for each class and perhaps spare ones after those."""
        with torch.no_grad():
            return _joined([self.scores(batch) for batch in self._batches(inputs)]).numpy()

    def perceive(self, inputs: Sequence[bytes]) -> tuple[NDArray[np.float32], Tensor]:
        """As `log_probabilities`, and from the same pass a row of features for each input."""
        scores, features = [], []
        with torch.no_grad(), networks.entering_last_layer(self.classifier.network) as entered:
            for batch in self._batches(inputs):
                scores.append(self.scores(batch))
                features.append(self._condensed(batch if self.settings.has_fixed_features else entered[-1]))
                entered.clear()
        return _joined(scores).numpy(), _joined(features)

    def features(self, inputs: Sequence[bytes]) -> Tensor:
        if self.settings.has_fixed_features:
            return _joined([self._condensed(batch) for batch in self._batches(inputs)])
        return self.perceive(inputs)[1]

    def _batches(self, inputs: Sequence[bytes]) -> Iterator[Tensor]:
        step = max(_VALUES_A_PASS // math.prod(self.encoder.input_shape), 1)
        return (self.encoder.tensor(inputs[at : at + step]) for at in range(0, len(inputs), step))

    def _condensed(self, features: Tensor) -> Tensor:
        return condensed(features.cpu(), _FEW_FEATURES if self.settings.is_small else _MOST_FEATURES)

    def scores(self, inputs: Tensor) -> Tensor:
        """As `log_probabilities`. A class that no update has trained yet gets the lowest probability."""
        logits = self.classifier.logits(inputs, len(self.classes)) / self.settings.temperature
        if None in (answers := self.classes.answers):
            idle = [index for index, name in enumerate(answers[: logits.shape[1]]) if name is None]
            logits = logits.index_fill(1, torch.tensor(idle, dtype=torch.int64), _RULED_OUT)
        scores = logits.log_softmax(dim=1)
        if (missing := max(len(self.classes), 2) - scores.shape[1]) > 0:
            scores = nn.functional.pad(scores, (0, missing), value=_LEAST_LOG_PROBABILITY)
        return scores.clamp(min=_LEAST_LOG_PROBABILITY)

    def update(self, inputs: Sequence[bytes], class_indices: Sequence[int]) -> float | None:
        """Learn from a batch and return its loss. If anything is not finite, change nothing and return None."""
        targets = torch.from_numpy(np.array(class_indices, np.int64))
        loss = self.classifier.update(self.encoder.tensor(inputs), targets, len(self.classes))
        self.version += loss is not None
        return loss

    def retract(self, inputs: Sequence[bytes], names: Sequence[str]) -> None:
        """Take examples out of a classifier that is made of sums. `names` are the classes as which it learned them."""
        if inputs:
            indices = torch.tensor([self.classes.index(name) for name in names])
            self.classifier.retract(self.encoder.tensor(inputs), indices)

    def settle(self) -> None:
        """Finish any work that the classifier has put off."""
        if self.encoder.is_built:
            self.classifier.settle()

    def place(self, name: str, is_taught: Callable[[str], bool]) -> int:
        """The index of a class, which gets one if it is new. A place is not reused while its class `is_taught`."""
        if (index := self.classes.index(name)) == NO_PLACE:
            count, index = len(self.classes), self.classes.add(name, is_taught)
            if index < count:
                self.classifier.clear(index)
        return index

    def rename(self, old: str, new: str) -> None:
        sizes = [self.classes.size(name) for name in (old, new)]
        if (places := self.classes.rename(old, new)) and self.encoder.is_built:
            self.classifier.merge(*places, share=sizes[0] / sum(sizes) if any(sizes) else 0.5)

    def load_weights(self) -> None:
        if self._own and self.settings.weights:
            networks.load_weights(self._own, self.settings.weights)

    def state_dict(self) -> dict[str, Any]:
        if not self.encoder.is_built:
            return {}
        return {
            "kind": self.kind,
            "shape": self.encoder.pixel_shape,
            "backbone": self.encoder.fingerprint,
            "ranges": self.encoder.ranges.state_dict(),
            **self.classes.state_dict(),
            "version": self.version,
            "classifier": self.classifier.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state:
            return
        if not self._fits(state):
            self._take_parts(self.restored(state))
            return
        if state["backbone"] != self.encoder.fingerprint:
            raise LookbackError(
                f"The weights of {self.settings.backbone} are not those that this model learned with. "
                "Bring those back, or start a new run."
            )
        self.classes.load_state_dict(state)
        self.version = state["version"]
        self.encoder.ranges.inherit(state["ranges"]["found"])
        if not self.encoder.is_built:
            self.encoder.build(Shape(*state["shape"]))
        try:
            self.classifier.load_state_dict(state["classifier"])
        except (RuntimeError, ValueError) as error:
            raise LookbackError(
                f"The saved weights do not fit the classifier {self.settings.classifier!r}: "
                f"{' '.join(str(error).split())[:300]} Bring back the code that they were saved with."
            ) from None

    def restored(self, state: dict[str, Any]) -> "Model":
        """Another model of this run, from its state, with the renames that have come since. This one is unchanged."""
        if state["inherited"] is None:  # A snapshot of format 1 does not say.
            state = state | {"inherited": self.classes.inherited}
        try:
            if self._fits(state) and self.encoder.is_built:
                other = copy.copy(self)  # The two share the encoder, which learns nothing from labels.
                other.classifier, other.classes = copy.deepcopy((self.classifier, self.classes))
            else:
                other = Model(self._run, self._cache, self.feature_cache, state["kind"])
                other.encoder.ranges.inherit(self.encoder.ranges.found)
            other.load_state_dict(state)
        finally:
            self._choose_device()
        for old, new in self.classes.renames[len(other.classes.renames) :]:
            other.rename(old, new)
        return other

    def give_way_to(self, other: "Model") -> None:
        """Predict as a `restored` model does, under a new version. Classes that have come since keep their order."""
        other.classes.set_labels(self.classes.labels)
        for name in filter(None, self.classes.names):
            if other.classes.index(name) == NO_PLACE:
                other.classes.add(name, is_taught=lambda name: True)
        other.version = self.version + 1
        self._take_parts(other)

    def _fits(self, state: dict[str, Any]) -> bool:
        shape = state["shape"] and Shape(*state["shape"])
        return state["kind"] == self.kind and (not self.encoder.is_built or shape == self.encoder.pixel_shape)

    def _take_parts(self, other: "Model") -> None:
        """Become the other model, so that whatever refers to this one follows."""
        vars(self).update(vars(other))
        self._choose_device()

    def _choose_device(self) -> torch.device:
        return choose_device(self._run.model_copy(update={"model": self.settings}))

    def _build_classifier(self, encoder: Encoder) -> None:
        settings, size = self.settings, encoder.input_bytes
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


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def model_settings(settings: Settings, kind: dict[str, Any] | None) -> ModelSettings:
    """A promoted model that is older than a setting gets the value under which it behaves as it did."""
    if not kind:
        return settings.model
    return ModelSettings.model_validate(added_in("model") | kind | {"max_classes": settings.model.max_classes})
