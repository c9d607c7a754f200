"""How many updates each tick may make."""

import math
from fractions import Fraction
from typing import Any


class Budget:
    """Credit accrues every tick. Fractions add up to a whole update, and at most one carries over.

    >>> budget = Budget(Fraction(1, 2), carry_over=True)
    >>> [budget.allowed(tick) for tick in (0, 1, 9)]
    [0, 1, 1]
    """

    def __init__(self, per_tick: Fraction, carry_over: bool) -> None:
        self.per_tick = per_tick
        self._carry_over = carry_over
        self._credit = Fraction(0)
        self._tick = -1

    def allowed(self, tick: int, spans: int = 1) -> int:
        """Move on to `tick`, and say how many updates it may make. It has the budget of the last `spans` ticks."""
        spans = max(min(spans, tick - self._tick), 1)
        unused = self._credit + self.per_tick * (tick - self._tick - spans)
        self._credit = (min(unused, Fraction(1)) if self._carry_over else unused % 1) + self.per_tick * spans
        self._tick = tick
        return math.floor(self._credit)

    def spend(self) -> None:
        self._credit -= 1

    def next_tick(self) -> int | None:
        """The first later tick that may make an update."""
        if not self.per_tick:
            return None
        credit = self._credit if self._carry_over else self._credit % 1
        return self._tick + max(1, math.ceil((1 - credit) / self.per_tick))

    def state_dict(self) -> dict[str, Any]:
        return {"credit": str(self._credit), "tick": self._tick}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._credit, self._tick = Fraction(state["credit"]), state["tick"]
