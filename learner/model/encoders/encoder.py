"""From an image file to the classifier's input. The encoder learns nothing from labels."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lookback.core import events
from lookback.core.deep_images import FIRST_IMAGES, deep_type, fixing_ranges
from lookback.core.errors import BadRecordError
from lookback.core.image_bytes import ImageBytes
from lookback.core.pixel_ranges import Ranges
from lookback.core.plugins.loading import load_attribute
from lookback.core.settings.model import RANDOM, ModelSettings
from lookback.learner.model.encoders.feature_cache import FeatureCache
from lookback.learner.model.encoders.inputs import Decoded, Decoding, Features, Inputs, Pixels, Preprocessed
from lookback.learner.model.encoders.pixels import PRETRAINED_SIDE, PixelCache, Shape, choose_shape
from lookback.learner.model.encoders.pretrained_backbones import Pretrained
from lookback.learner.model.encoders.quantized import EightBit
from lookback.learner.model.encoders.random_features import RandomFeatures

_MOST_AT_ONCE = 8192
MOST_BYTES_AT_ONCE = 128 << 20


class Encoder:
    """Unless the settings fix the size of its pixels, the first images do. Until then it is not built."""

    _inputs: Inputs

    def __init__(
        self,
        settings: ModelSettings,
        backbone: Pretrained | EightBit | None,
        device: torch.device,
        pixel_cache: PixelCache,
        feature_cache: FeatureCache,
        on_built: Callable[["Encoder"], None],
    ) -> None:
        """`on_built` is called once the shape of an input is known, which may be before this returns."""
        self._settings, self._backbone, self._device = settings, backbone, device
        self._pixel_cache, self._feature_cache, self._on_built = pixel_cache, feature_cache, on_built
        self.is_built = False
        self.ranges = Ranges(settings.range)
        """The values of black and white in images of more than 8 bits."""
        self.pixel_shape: Shape | None = None
        """The size to which images are scaled. None with the user's own preprocessing."""
        self.frozen: nn.Module | EightBit = nn.Identity()
        """The network from those pixels to an input."""
        self.fingerprint = backbone.fingerprint() if backbone and not settings.finetune else ""
        """Identifies a frozen backbone's weights, and whether it is quantized."""
        self.images_at_once = _MOST_AT_ONCE
        """How many inputs of a burst may be in memory at one time."""
        if backbone:
            self.build(Shape(side := settings.side or PRETRAINED_SIDE, side, 3))
        elif settings.preprocess:
            self.build(None)
        elif settings.side and settings.color is not None:
            self.build(Shape(settings.side, settings.side, 3 if settings.color else 1))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._inputs.shape

    @property
    def input_bytes(self) -> int:
        return math.prod(self._inputs.shape) * (1 if isinstance(self._inputs, Pixels) else 4)

    @property
    def recipe(self) -> str:
        """Two encoders with equal recipes give equal inputs, but for a file that `needs_learner`."""
        settings = self._settings
        backbone = self.fingerprint or settings.backbone  # A backbone's folder may be named by another path.
        recipe = repr((self.pixel_shape, backbone, settings.finetune, settings.preprocess))
        return recipe if settings.range == "full" else f"{recipe} {settings.range}"  # Stored runs hold the short form.

    def needs_learner(self, data: bytes) -> bool:
        """Whether this file's input depends on a run's first images, so that only its learner can decode it."""
        return not self.is_built or (self._settings.range == "auto" and deep_type(data) is not None)

    def is_worth_keeping(self, image_bytes: int) -> bool:
        """Whether to store an input beside its file. That of a small file is quickly made again, by a small model."""
        return self._settings.is_frozen or 2 * self.input_bytes <= image_bytes

    def as_file(self, input_: bytes) -> bytes | None:
        """An image file that gives this input. None unless inputs are pixels."""
        return self._inputs.decoder.raw_header + input_ if isinstance(self._inputs, Pixels) else None

    def build(self, pixel_shape: Shape | None) -> None:
        self.pixel_shape, self._inputs = pixel_shape, self._make_inputs(pixel_shape)
        self.images_at_once = max(min(_MOST_AT_ONCE, MOST_BYTES_AT_ONCE // self.input_bytes), 1)
        self._on_built(self)
        self.is_built = True

    def decode(self, data: bytes, digest: int) -> Decoded:
        """The first step, for one image at a time, since each may fail. Raises `BadRecordError`."""
        if not self.is_built:
            self.build(choose_shape([data], self._settings.side, self._settings.color))
        return self._inputs.decode(data, digest)

    def decode_each(self, files: Iterable[bytes]) -> Iterator[Decoding]:
        """As `decode`, for a run's own images, the first few of which fix whatever the settings leave open.

        Files that go to a frozen pretrained network are decoded side by side.
        """
        if not self.is_built:
            first = list(itertools.islice(rest := iter(files), FIRST_IMAGES))
            files = itertools.chain(first, rest)
            with contextlib.suppress(BadRecordError):
                self.build(choose_shape(first, self._settings.side, self._settings.color))
        hashed = ((data, events.digest(data)) for data in fixing_ranges(files, self.ranges))
        if self._backbone and isinstance(self._inputs, Features):
            return self._inputs.decode_ahead(hashed)
        return ((digest, partial(self.decode, data, digest)) for data, digest in hashed)

    def encode(self, images: Sequence[Decoded]) -> list[bytes]:
        """The second step, for many images at once, since a backbone is faster that way."""
        return self._inputs.encode(images) if images else []

    def encode_file(self, data: bytes, digest: int) -> bytes:
        """Both steps for one file. Raises `BadRecordError`."""
        image = self.decode(data, digest)
        return image.data if image.is_input else self.encode([image])[0]

    def remember(self, inputs: dict[int, bytes]) -> None:
        """Keep features that a worker has made, by digest, so that a label needs no second pass of the backbone."""
        if isinstance(self._inputs, Features):
            self._inputs.remember(inputs)

    def pictures(self, images: Sequence[Decoded], files: Sequence[ImageBytes]) -> NDArray[np.uint8]:
        """The images' pixels at the size at which the model sees them, by image, row, column and channel."""
        pixels = b"".join(map(self._inputs.picture, images, files))
        return np.frombuffer(pixels, np.uint8).reshape(-1, *self._inputs.decoder.shape)

    def tensor(self, inputs: Sequence[bytes]) -> Tensor:
        return self._inputs.tensor(inputs)

    def _make_inputs(self, shape: Shape | None) -> Inputs:
        if shape is None:
            name = str(self._settings.preprocess)
            return Preprocessed(load_attribute("preprocessing", name), name, self.ranges)
        if self._settings.backbone == RANDOM:  # On the CPU, where its sums are exact.
            self.frozen = RandomFeatures(shape)
            return Features(shape, self.frozen, RANDOM, self._pixel_cache, torch.device("cpu"), self.ranges)
        if self._backbone and not self._settings.finetune:
            self.frozen = self._backbone
            return Features(shape, self.frozen, self.fingerprint, self._feature_cache, self._device, self.ranges)
        # Pretrained networks were trained on images that were scaled bicubically.
        return Pixels(shape, self._pixel_cache, self.ranges, bicubic=bool(self._backbone))
