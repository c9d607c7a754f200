"""How late labels come, as the learner has seen it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

_MEMORY_LABELS = 4096


@dataclass
class MeanDelay:
    """A running mean in which a label's weight fades as others follow it. Time alone changes nothing.

    >>> delay = MeanDelay()
    >>> delay.observe([10, 30])
    >>> delay.seconds
    20.0
    >>> delay.observe([500] * 50_000)
    >>> round(delay.seconds)
    500
    """

    seconds: float = 0.0
    weight: float = 0.0

    def observe(self, delays_s: Sequence[float]) -> None:
        if count := len(delays_s):
            self.weight = self.weight * math.exp(-count / _MEMORY_LABELS) + count
            self.seconds += (math.fsum(delays_s) - count * self.seconds) / self.weight

    def state_dict(self) -> dict[str, float]:
        return asdict(self)
