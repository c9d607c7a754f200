"""Warns when the images do not suit the model: it would lose their color or their detail."""

import contextlib
import logging
from collections.abc import Sequence

from PIL import Image as Pillow

from lookback.core.errors import BadRecordError
from lookback.core.events import Image
from lookback.core.image_files import opened
from lookback.learner.model.encoders.pixels import LARGEST_DEFAULT_SIDE
from lookback.learner.model.model import Model

logger = logging.getLogger(__name__)

_FIRST_CHECKED = 256
"""Every image is checked up to this many, and after that one in each tick."""
_PHOTO_SIDE = 128
_REBUILD = "A run that has labels already can change its model with `lookback rebuild`."


class InputFit:
    def __init__(self, model: Model) -> None:
        self._model, self._checked = model, 0
        self._said: set[str] = set()

    def check(self, images: Sequence[Image], tick: int) -> None:
        if not images or self._model.settings.is_pretrained or not self._model.encoder.pixel_shape:
            return
        for image in images[: max(_FIRST_CHECKED - self._checked, 0)] or [images[tick % len(images)]]:
            self._checked += 1
            with contextlib.suppress(BadRecordError), opened(bytes(image.data)) as header:
                self._compare(image.id, *header.size, is_color=Pillow.getmodebase(header.mode) != "L")

    def _compare(self, id_: str, width: int, height: int, is_color: bool) -> None:
        settings, shape = self._model.settings, self._model.encoder.pixel_shape
        assert shape
        size = f"{shape.width} by {shape.height}"
        if is_color and shape.channels == 1 and settings.color is None:
            self._warn(
                "grey",
                f"The model sees only grey, as its first images were grey, but {id_!r} is in color. If color matters, "
                "start with --set model.color=true.",
            )
        is_tiny = settings.side is None and min(shape[:2]) < LARGEST_DEFAULT_SIDE
        if is_tiny and max(width / shape.width, height / shape.height) >= 2:
            self._warn(
                "tiny",
                f"The model sees {size} pixels, as its first images had, but {id_!r} has {width} by {height}. "
                f"Start with --set model.side={LARGEST_DEFAULT_SIDE}.",
            )
        if min(width, height) >= max(_PHOTO_SIDE, 2 * shape.width) and not (settings.backbone or settings.is_own):
            self._warn(
                "photos",
                f"These look like photos ({id_!r} has {width} by {height} pixels), and this small network sees them "
                f"at {size}. --preset photos is far more accurate on photos, with far fewer labels.",
            )

    def _warn(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            logger.warning("%s %s", text, _REBUILD)
