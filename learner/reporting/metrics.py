"""Sums each window of ticks into one row of the `metrics` table."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from lookback.core.times import SECOND, Ticks
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.pool import Pool


class Metrics:
    def __init__(self, rows: Rows, ticks: Ticks, window: int, estimate_error: Callable[[], float | None]) -> None:
        self.counts: Counter[str] = Counter()
        """Of the open window. `delay` is a sum of microseconds, and `estimate` one of millionths."""
        self.totals: Counter[str] = Counter()
        """Of all closed windows. Also, up to date: `rejected`, `expired`, `labeled` and `after_the_end`."""
        self._rows, self._ticks, self._estimate_error = rows, ticks, estimate_error
        self._width = max(1, round(window / ticks.length))
        self._first_tick = self._skew = 0
        self._pool: tuple[int, float | None] = (0, None)
        self._budget = 0.0

    def so_far(self) -> Counter[str]:
        return self.totals + self.counts

    def begin(self, tick: Tick) -> None:
        """Close the open window, if `tick` lies beyond it."""
        if tick.index >= self.window_end:
            self.close()
            self._first_tick = tick.index - tick.index % self._width
        if not self.counts:
            self._skew = tick.skew

    def end(self, pool: Pool, now: int, budget_per_tick: float) -> None:
        age_s = max(now - float(pool.times.mean()), 0) / SECOND if pool else None
        self._pool, self._budget = (len(pool), age_s), budget_per_tick * self._width

    @property
    def window_end(self) -> int:
        return self._first_tick - self._first_tick % self._width + self._width

    def cut(self, next_tick: int) -> None:
        """Close the open window early. If the run goes on, the rest of it is a row of its own."""
        self.close()
        self._first_tick = next_tick

    def close(self) -> None:
        counts = self.counts
        if any(counts.values()):
            labels = counts["labels"]
            self._rows["metrics"].append(
                (
                    self._first_tick,
                    self._ticks.start(self._first_tick) + self._skew,
                    counts["images"],
                    labels,
                    counts["correct"] / labels if labels else None,
                    counts["delay"] / labels / SECOND if labels else None,
                    counts["updates"],
                    counts["updates"] / self._budget if self._budget else None,
                    *self._pool,
                    counts["evicted"],
                    counts["repeated"],
                    counts["refused_updates"],
                    counts["estimate"] / counts["estimated"] / 1e6 if counts["estimated"] else None,
                    self._estimate_error(),
                )
            )
        self.totals.update(counts)
        counts.clear()

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": dict(self.counts),
            "totals": dict(self.totals),
            "window": [self._first_tick, self._pool, self._budget],
            "skew": self._skew,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts, self.totals = Counter(state["counts"]), Counter(state["totals"])
        self._first_tick, self._pool, self._budget = state["window"]
        self._skew = state["skew"]
