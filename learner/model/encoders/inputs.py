"""Turns image files into inputs: the bytes that the pool holds and a classifier reads."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lookback.core.deep_images import open_image
from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.image_bytes import ImageBytes
from lookback.core.pixel_ranges import Ranges
from lookback.learner.model.encoders.pixels import Decoder, PixelCache, Shape
from lookback.learner.model.encoders.pretrained_backbones import Pretrained
from lookback.learner.model.encoders.quantized import EightBit

_IMAGES_A_PASS = 32
_PREPROCESSED_PICTURE = Shape(96, 96, 3)
_FILES_AHEAD, _MOST_DECODERS = 8, 4
"""Both bound memory: a file may have 20 MiB, and ten times that while it is decoded."""


class Decoded(NamedTuple):
    """An image on its way to being an input. Decoding fails one by one, and a backbone is faster on many."""

    digest: int
    data: bytes
    is_input: bool = True


Decoding = tuple[int, Callable[[], Decoded]]
"""A file's digest, and a call that gives it decoded or raises `BadRecordError`."""


class Inputs(ABC):
    shape: tuple[int, ...]
    """The shape of one input as a tensor."""
    decoder: Decoder
    """What makes a picture of a file."""

    @abstractmethod
    def decode(self, data: bytes, digest: int) -> Decoded:
        """Raises `BadRecordError`."""

    def encode(self, images: Sequence[Decoded]) -> list[bytes]:
        return [image.data for image in images]

    def picture(self, image: Decoded, file: ImageBytes) -> bytes:
        """The image's pixels, which are decoded anew only if `image` lacks them."""
        return self.decoder.uncached(bytes(file)) if image.is_input else image.data

    def tensor(self, inputs: Sequence[bytes]) -> Tensor:
        return torch.from_numpy(np.frombuffer(bytearray().join(inputs), np.float32).reshape(-1, *self.shape))


class Pixels(Inputs):
    """An input is stored as 8-bit pixels, and read as a tensor of (channels, height, width) from 0 to 1."""

    def __init__(self, shape: Shape, cache: PixelCache, ranges: Ranges, bicubic: bool = False) -> None:
        self.shape = (shape.channels, shape.height, shape.width)
        self.decoder = Decoder(shape, cache, bicubic, ranges)

    def decode(self, data: bytes, digest: int) -> Decoded:
        return Decoded(digest, self.decoder.pixels(data, digest))

    def picture(self, image: Decoded, file: ImageBytes) -> bytes:
        return image.data

    def tensor(self, inputs: Sequence[bytes]) -> Tensor:
        pixels = np.frombuffer(b"".join(inputs), np.uint8).reshape(-1, *self.decoder.shape)
        return torch.from_numpy(np.divide(pixels.transpose(0, 3, 1, 2), 255, dtype=np.float32, order="C"))


Preprocess = Callable[[Image.Image], Any]


class Preprocessed(Inputs):
    """What the user's function makes of the whole image, upright and in RGB."""

    def __init__(self, function: Preprocess, name: str, ranges: Ranges) -> None:
        self._function, self.decoder = function, Decoder(_PREPROCESSED_PICTURE, PixelCache(0), ranges=ranges)
        try:
            self.shape = self._apply(Image.new("RGB", (640, 480))).shape
        except Exception as error:
            raise LookbackError(
                f"model.preprocess {name!r} failed on a blank photo with {error!r}. "
                "It must take a Pillow image in RGB, and return a tensor."
            ) from error

    def decode(self, data: bytes, digest: int) -> Decoded:
        image = open_image(data, None, self.decoder.ranges).convert("RGB")
        try:
            values = self._apply(image)
        except Exception as error:
            raise BadRecordError("preprocess", f"model.preprocess failed with {error!r}.") from None
        if values.shape != self.shape:
            raise BadRecordError(
                "preprocess", f"model.preprocess gave the shape {values.shape}, not {self.shape}. Have it resize."
            )
        return Decoded(digest, values.tobytes())

    def _apply(self, image: Image.Image) -> np.ndarray:
        return torch.as_tensor(self._function(image), dtype=torch.float32).numpy(force=True)


class Cache(Protocol):
    def get(self, kind: Any, digest: int) -> bytes | None: ...

    def put_all(self, kind: Any, features: dict[int, bytes]) -> None: ...


class Features(Inputs):
    """A frozen backbone's features. The backbone never runs on an image whose features are in the cache."""

    def __init__(
        self,
        shape: Shape,
        backbone: nn.Module | EightBit,
        name: str,
        cache: Cache,
        device: torch.device,
        ranges: Ranges,
    ) -> None:
        self._pixels = Pixels(shape, PixelCache(0), ranges, bicubic=isinstance(backbone, Pretrained | EightBit))
        self.decoder = self._pixels.decoder
        self._backbone, self._device = backbone.to(device) if isinstance(backbone, nn.Module) else backbone, device
        self._cache, self._name = cache, f"{name} {tuple(shape)}"
        self.shape = np.frombuffer(self._extract([bytes(math.prod(shape))])[0], np.float32).shape

    @property
    def _kind(self) -> str:
        ranges = self.decoder.ranges
        return self._name if ranges.setting == "full" else f"{self._name} {ranges!r}"

    def decode(self, data: bytes, digest: int) -> Decoded:
        if features := self._cache.get(self._kind, digest):
            return Decoded(digest, features)
        return self._decode_anew(data, digest)

    def decode_ahead(self, files: Iterable[tuple[bytes, int]]) -> Iterator[Decoding]:
        """Decode the next few files on threads, since the backbone's cores are idle until it has a batch."""
        ahead: deque[Decoding] = deque()
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_DECODERS)) as threads:
            for data, digest in files:
                if self._cache.get(self._kind, digest):
                    ahead.append((digest, partial(self.decode, data, digest)))
                else:
                    ahead.append((digest, threads.submit(self._decode_anew, data, digest).result))
                if len(ahead) > _FILES_AHEAD:
                    yield ahead.popleft()
            yield from ahead

    def _decode_anew(self, data: bytes, digest: int) -> Decoded:
        return Decoded(digest, self.decoder.uncached(data), is_input=False)

    def encode(self, images: Sequence[Decoded]) -> list[bytes]:
        pixels = {image.digest: image.data for image in images if not image.is_input}
        features = dict(zip(pixels, self._extract(list(pixels.values())), strict=True))
        self._cache.put_all(self._kind, features)
        return [image.data if image.is_input else features[image.digest] for image in images]

    def remember(self, features: dict[int, bytes]) -> None:
        self._cache.put_all(self._kind, features)

    def _extract(self, images: list[bytes]) -> list[bytes]:
        if isinstance(self._backbone, EightBit):
            return self._backbone.features(images)
        rows = []
        with torch.inference_mode():
            for start in range(0, len(images), _IMAGES_A_PASS):
                batch = self._pixels.tensor(images[start : start + _IMAGES_A_PASS]).to(self._device)
                rows += [row.tobytes() for row in self._backbone(batch).numpy(force=True)]
        return rows
