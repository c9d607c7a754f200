"""Builds the encoder that a learner has ordered, and refuses to work with any other."""

import contextlib

from lookback.core.errors import LookbackError
from lookback.core.monitoring.heartbeat import Order
from lookback.core.settings.schema import PoolSettings, ReservoirSettings, Settings
from lookback.learner.model.encoders.encoder import Encoder
from lookback.learner.model.encoders.pixels import PixelCache, Shape
from lookback.learner.model.model import Model

_NO_CODE: dict[str, object] = {
    "classifier": "linear",
    "start": None,
    "weights": None,
    "classes": [],
    "preprocess": None,
}
"""An order comes from a topic, so it must never name code or files to load, apart from a backbone's weights."""


def ordered_encoder(settings: Settings, order: Order) -> Encoder:
    """A worker's own `model.backbone` says where its copy of the weights is. A promotion may have outdated that."""
    if own := settings.model.backbone:
        if not order.is_promoted:
            return _built(settings, order, own)
        with contextlib.suppress(LookbackError):
            return _built(settings, order, own)
    return _built(settings, order, order.model["backbone"])


def _built(settings: Settings, order: Order, backbone: str | None) -> Encoder:
    holds_nothing = settings.model_copy(update={"pool": PoolSettings(size=1), "reservoir": ReservoirSettings(size=0)})
    encoder = Model(holds_nothing, PixelCache(0), kind=order.model | _NO_CODE | {"backbone": backbone}).encoder
    if not encoder.is_built:
        encoder.build(Shape(*order.shape))
    if encoder.recipe != order.recipe:
        raise LookbackError(
            f"This worker is refused: the weights of its backbone {backbone!r} are not those of the learner's "
            f"{order.model['backbone']!r}, or it has another version of Lookback. Give it the same version, and a "
            "copy of the learner's weights as --backbone."
        )
    return encoder
