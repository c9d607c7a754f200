"""A learner that is fed the bundled Fashion-MNIST images by hand, as if from cameras."""

import functools
import io
import itertools
import threading

import numpy as np
from PIL import Image as Picture

from lookback.core.events import Image, Labeled
from lookback.core.times import SECOND
from lookback.learner.stream.ticks import Tick
from lookback.producers.datasets.load import load_dataset
from tests.learner.test_learner import Bench
from tests.support import encoded, settings_of

NAMES = ("north", "south", "west")


@functools.cache
def _sample():
    data = load_dataset(settings_of(), threading.Event())
    rows = np.random.default_rng(0).permutation(len(data.train)).tolist()
    return [(bytes(data.train.images[row]), data.classes[data.train.labels[row]]) for row in rows]


def clothes(only=(), without=()):
    """Pairs of a file and its class, in a fixed random order."""
    return ((file, name) for file, name in _sample() if name not in without and (not only or name in only))


def changed(file, change):
    return encoded(change(Picture.open(io.BytesIO(file))))


class Cameras:
    def __init__(self, **values):
        self.bench = Bench(**{"model__classifier": "lda", "live": True, "broker": "local"} | values)
        self.time, self._ids = 0, map(str, itertools.count())

    @property
    def learner(self):
        return self.bench.learner

    def tick(self, shots=(), after=SECOND):
        """`shots` have a source, a file and a label or None. Returns the predictions."""
        self.time += after
        images = [Image(next(self._ids), self.time, file, source) for source, file, _ in shots]
        pairs = [
            Labeled(image.id, self.time, self.time, label, image.data)
            for image, (_, _, label) in zip(images, shots, strict=True)
            if label
        ]
        return self.send(images, pairs)

    def send(self, images=(), pairs=()):
        tick = Tick(self.bench.index, self.time, list(images), list(pairs))
        made = self.learner.predict(tick).predictions
        self.learner.learn(tick)
        self.bench.ledger.write()
        self.bench.archive.write()
        self.bench.index += 1
        return list(made.events()) if made else []

    def show(self, items, rounds, labeled=False, changes=None, names=NAMES, after=SECOND):
        """In each round, every camera sends one of `items`. `changes` alter the pictures of some."""
        predictions = []
        for _ in range(rounds):
            shots = [
                (name, changed(file, changes[name]) if name in (changes or ()) else file, label if labeled else None)
                for name, (file, label) in zip(names, items, strict=False)
            ]
            predictions += self.tick(shots, after)
        return predictions

    def restart(self, **changes):
        self.bench = self.bench.restarted(**changes)

    def began(self):
        return self.bench.table("alerts", "source", "kind")

    def ended(self):
        return self.bench.table("alert_ends", "source", "kind")
