"""What the learner answered for one tick's images."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.core.events import Image, Prediction, Similar
from lookback.core.image_bytes import ImageBytes
from lookback.core.settings.model import DecisionSettings
from lookback.learner.prediction.decision import top_classes


class Predictions(NamedTuple):
    """One tick's predictions. Each sequence has an item for each image."""

    images: Sequence[Image]
    features: Sequence[ImageBytes]
    """What the encoder made of each image, which is the classifier's input."""
    scores: NDArray[np.float32]
    """The log probabilities of `classes`."""
    answers: Sequence[str | None]
    confidences: Sequence[float | None]
    estimates: Sequence[float | None]
    """The items of these three are None before any class is known, and for an image that is `unknown`."""
    classes: Sequence[str | None]
    """None at each place that is not answered."""
    model_version: int
    decision: DecisionSettings
    novelties: Sequence[float | None]
    unknown: Sequence[bool]
    similar: Callable[[int], list[Similar]]
    """Gives the labeled images that were most like the image at this index, the nearest first."""
    is_trusted: bool | None = None
    """Whether the estimates can be trusted. None if that is not watched."""

    def events(self) -> Iterator[Prediction]:
        tops = top_classes(self.scores, self.classes, self.decision)
        for at, (image, top) in enumerate(zip(self.images, tops, strict=True)):
            more = image.source, self.novelties[at], self.unknown[at], self.similar(at)
            yield Prediction(image.id, image.time, top, self.model_version, *more)
