"""The strategies of "Look Back to Move Forward: Delay-Aware Instance Selection for Online Continual Learning"."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.core.plugins import build, parse_spec
from lookback.core.settings import Settings
from lookback.learner.strategy import Candidates, Places, Strategy

_TINY = 1e-30  # A utility of zero keeps a finite score, so that such examples still rank by age.


class Er(Strategy):
    """First come, first served."""

    def select(self, pool: Candidates, n: int) -> Places:
        return np.arange(n)


class Er2b(Er):
    """As `er`, with twice the updates."""

    budget_factor = 2


class Rer(Strategy):
    """Uniformly at random."""

    def select(self, pool: Candidates, n: int) -> Places:
        return pool.rng.choice(len(pool), n, replace=False)


class Freshest(Strategy):
    """The newest images first."""

    def select(self, pool: Candidates, n: int) -> Places:
        return _highest(-pool.ages_s, n)

    def evict(self, pool: Candidates, n: int) -> Places:
        return _highest(pool.ages_s, n)


class EdrTop(Strategy):
    """The highest utility times exp(-k age), as the authors' code does."""

    offers = "labeled"

    def __init__(self, half_life_s: float, utility: str) -> None:
        self._decay_per_s = math.log(2) / half_life_s
        self._utility = utility

    def select(self, pool: Candidates, n: int) -> Places:
        return _highest(self._log_weights(pool), n)

    def evict(self, pool: Candidates, n: int) -> Places:
        return _highest(-self._log_weights(pool), n)

    def _log_weights(self, pool: Candidates) -> NDArray[np.float64]:
        """Equation 1 in log space, where delays of days do not underflow."""
        utility = pool.losses if self._utility == "loss" else (1 - pool.margins) / 2
        return np.log(np.maximum(utility, _TINY)) - self._decay_per_s * pool.ages_s


class Edr(EdrTop):
    """Sampled without replacement in proportion to that weight, as the paper's text says."""

    def select(self, pool: Candidates, n: int) -> Places:
        # The top n after adding Gumbel noise, which is minus the log of an exponential, is such a sample.
        return _highest(self._log_weights(pool) - np.log(pool.rng.standard_exponential(len(pool))), n)


def built_in_strategies(settings: Settings) -> dict[str, Callable[[], Strategy]]:
    edr = (settings.seconds(settings.edr.half_life), settings.edr.utility)
    return {
        "edr": lambda: Edr(*edr),
        "edr-top": lambda: EdrTop(*edr),
        "er": Er,
        "er-2b": Er2b,
        "rer": Rer,
        "freshest": Freshest,
    }


def make_strategy(settings: Settings) -> Strategy:
    spec = parse_spec(settings.strategy, settings.strategy_options)
    strategy = build("strategy", spec, built_in_strategies(settings), Strategy)
    if strategy.offers not in ("labeled", "trained"):
        raise LookbackError(
            f'The strategy {spec.name!r} has offers = {strategy.offers!r}. Set it to "labeled" or "trained".'
        )
    if not isinstance(strategy.budget_factor, int) or strategy.budget_factor < 1:
        raise LookbackError(
            f"The strategy {spec.name!r} has budget_factor = {strategy.budget_factor!r}. "
            "Set it to a whole number, 1 or more; for fewer updates, lower --budget."
        )
    return strategy


def _highest(scores: NDArray[np.float64], n: int) -> Places:
    """The places of the n highest scores, best first. Of equals, the first come wins."""
    contenders = np.flatnonzero(scores >= np.partition(scores, -n)[-n])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:n]]
