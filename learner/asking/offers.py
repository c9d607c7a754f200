"""Looks at the waiting images with today's model, and puts them in the order in which to ask for them."""

from collections.abc import Container, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from lookback.core.asking.listing import Offer
from lookback.core.events import UNFAMILIAR
from lookback.learner.asking.choosers import Chooser, Unlabeled, checked_choice
from lookback.learner.model.model import Model
from lookback.learner.novelty.familiar import NEIGHBOURS, nearest
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.storage.waiting import WaitingImage

_GROUP_SIZE = 16


class Offers:
    def __init__(self, images: Sequence[WaitingImage], model: Model, novelty: Novelty) -> None:
        """There must be an image."""
        self._images, self._novelty, self._references = images, novelty, novelty.references()
        scores, self._seen = model.perceive([image.input for image in images])
        known = [model.features([one.input for one in self._references])] if self._references else []
        every = torch.cat([self._seen, *known])
        self._features, self._labeled = np.split(normalize(every - every.mean(dim=0)).numpy(), [len(images)])
        places = {name: place for place, name in enumerate(model.classes.answers) if name}
        self._classes, self._sizes = list(places), np.array([model.classes.size(name) for name in places], np.int64)
        self._probabilities = torch.from_numpy(scores[:, list(places.values())]).softmax(dim=1).numpy()

    def choose(
        self, chooser: Chooser, count: int, out: Container[str], kept_back: Container[str], rng: np.random.Generator
    ) -> list[int]:
        """The rows to ask for. Images that are `out` count as labeled, and those `kept_back` are not chosen."""
        images = self._images
        rows = [at for at, image in enumerate(images) if image.id not in out and image.id not in kept_back]
        pending = [at for at, image in enumerate(images) if image.id in out]
        if not rows:
            return []
        indices = {name: index for index, name in enumerate(self._classes)}
        unlabeled = Unlabeled(
            [images[at].id for at in rows],
            [images[at].source for at in rows],
            self._features[rows],
            self._probabilities[rows],
            self._classes,
            self._sizes,
            np.concatenate([self._labeled, self._features[pending]]),
            np.array([indices.get(one.label, -1) for one in self._references] + [-1] * len(pending), np.int64),
        )
        return [rows[at] for at in checked_choice(chooser, unlabeled, count, rng)]

    def describe(self, rows: Sequence[int]) -> list[Offer]:
        if not rows:
            return []
        measured = self._novelty.measure(self._seen[rows])
        is_novel = measured.novelty > UNFAMILIAR if measured else np.full(len(rows), len(self._classes) < 2)
        features, references = self._features[rows], self._references
        places, cosines = nearest(features @ self._labeled.T, min(NEIGHBOURS, len(references)))
        offers = []
        for at, (row, group) in enumerate(zip(rows, _groups(features), strict=True)):
            image, chances = self._images[row], self._probabilities[row]
            offer = Offer(image.id, "unfamiliar" if is_novel[at] else "unsure", image.time, image.source, group=group)
            if self._classes:
                offer.predicted, offer.confidence = self._classes[chances.argmax()], round(float(chances.max()), 4)
            similar = zip(places[at].tolist(), cosines[at].tolist(), strict=True)
            offer.similar = [(references[one].id, references[one].label, round(cosine, 3)) for one, cosine in similar]
            offers.append(offer)
        return offers


def _groups(features: NDArray[np.float32]) -> list[int]:
    """The first images are varied, so each leads a group of those that are nearest to it."""
    groups: list[int] = (features @ features[: -(-len(features) // _GROUP_SIZE)].T).argmax(axis=1).tolist()
    return groups
