"""A delay model of your own: one class needs an expert, so its labels take longer.

lookback run --delay examples/slow_class.py:SlowClass:label=Shirt,factor=20
"""

import random

import lookback


class SlowClass(lookback.DelayModel):
    """Exponential delays with a mean of `mean_s` seconds, and `factor` times that for the class `label`."""

    def __init__(self, label: str, factor: float = 10, mean_s: float = 0.5) -> None:
        if factor <= 0 or mean_s <= 0:
            raise ValueError("factor and mean_s must be above 0")
        self._label, self._factor, self._mean_s = label, factor, mean_s

    def delay_s(self, label: lookback.TrueLabel, rng: random.Random) -> float:
        mean_s = self._mean_s * (self._factor if label.label == self._label else 1)
        return rng.expovariate(1 / mean_s)
