"""The strategies of "Look Back to Move Forward: Delay-Aware Instance Selection for Online Continual Learning"."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import LookbackError
from lookback.core.plugins.loading import build, parse_spec
from lookback.core.settings.schema import PAPER_HALF_LIFE, Settings
from lookback.learner.strategies.base import Candidates, Indices, Strategy
from lookback.learner.strategies.iwms import Iwms

_AUTO_MEAN_DELAYS = 1.0
"""The automatic half-life, in mean delays. It is never shorter than the paper's. docs/learning.md compares others."""

_TINY = 1e-30  # A utility of zero keeps a finite score, so that such examples still rank by age.


class Er(Strategy):
    """First come, first served."""

    def select(self, pool: Candidates, n: int) -> Indices:
        return np.arange(n)


class Er2b(Er):
    """As `er`, with twice the updates."""

    budget_factor = 2


class Rer(Strategy):
    """Uniformly at random."""

    def select(self, pool: Candidates, n: int) -> Indices:
        return pool.rng.choice(len(pool), n, replace=False)


class Freshest(Strategy):
    """The newest images first."""

    def select(self, pool: Candidates, n: int) -> Indices:
        return _highest(-pool.ages_s, n)

    def evict(self, pool: Candidates, n: int) -> Indices:
        return _highest(pool.ages_s, n)


class EdrTop(Strategy):
    """The highest utility times exp(-k age), as the authors' code does."""

    offers = "labeled"

    def __init__(self, shortest_s: float, mean_delays: float, utility: str) -> None:
        self._shortest_s, self._mean_delays = shortest_s, mean_delays
        self._utility = utility

    def half_life_s(self, pool: Candidates) -> float:
        return max(self._shortest_s, self._mean_delays * pool.mean_delay_s)

    def select(self, pool: Candidates, n: int) -> Indices:
        return _highest(self._log_weights(pool), n)

    def evict(self, pool: Candidates, n: int) -> Indices:
        return _highest(-self._log_weights(pool), n)

    def _log_weights(self, pool: Candidates) -> NDArray[np.float64]:
        """Equation 1 in log space, where delays of days do not underflow."""
        utility = pool.losses if self._utility == "loss" else (1 - pool.margins) / 2
        return np.log(np.maximum(utility, _TINY)) - math.log(2) / self.half_life_s(pool) * pool.ages_s


class Edr(EdrTop):
    """Sampled without replacement in proportion to that weight, as the paper's text says."""

    def select(self, pool: Candidates, n: int) -> Indices:
        # The top n after adding Gumbel noise, which is minus the log of an exponential, is such a sample.
        return _highest(self._log_weights(pool) - np.log(pool.rng.standard_exponential(len(pool))), n)


def built_in_strategies(settings: Settings) -> dict[str, Callable[[], Strategy]]:
    given = settings.edr.half_life
    shortest, mean_delays = (PAPER_HALF_LIFE, _AUTO_MEAN_DELAYS) if given == "auto" else (given, 0.0)
    edr = (settings.seconds(shortest), mean_delays, settings.edr.utility)
    return {
        "edr": lambda: Edr(*edr),
        "edr-top": lambda: EdrTop(*edr),
        "er": Er,
        "er-2b": Er2b,
        "rer": Rer,
        "freshest": Freshest,
        "iwms": Iwms,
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


def _highest(scores: NDArray[np.float64], n: int) -> Indices:
    """The indices of the n highest scores, best first. Of equals, the first come wins."""
    # The nth highest of a sample is no higher than that of all, and in a large pool is far quicker to find.
    sample = scores[:: max(len(scores) // (64 * n), 1)]
    contenders = np.flatnonzero(scores >= np.partition(sample, -n)[-n])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:n]]
