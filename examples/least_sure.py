"""A way of choosing what to label: lookback run --ask 0.1 --set ask.choose=examples/least_sure.py:LeastSure"""

import numpy as np

import lookback


class LeastSure(lookback.Chooser):
    """Asks for the images whose likeliest class has the lowest probability."""

    def choose(self, images: lookback.Unlabeled, count: int, rng: np.random.Generator) -> list[int]:
        confidences = images.probabilities.max(axis=1, initial=0)
        return np.lexsort((rng.random(len(confidences)), confidences))[:count].tolist()
