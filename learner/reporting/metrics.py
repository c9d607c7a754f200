"""Sums each window of ticks into one row of the `metrics` table."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lookback.core.accuracy import accuracy, is_correct
from lookback.core.formats.tables import MetricsRow
from lookback.core.times import SECOND, Ticks
from lookback.learner.alerts.trust import MOST_ERROR
from lookback.learner.labels import Effect, LabelChange
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.storage.rows import Rows
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.pool import Pool


class Metrics:
    def __init__(self, rows: Rows, ticks: Ticks, window: int, estimate_error: Callable[[], float | None]) -> None:
        self.counts: Counter[str] = Counter()
        """The counts of the open window. `delay` is a sum of microseconds, and `estimate` one of millionths."""
        self.totals: Counter[str] = Counter()
        """The sums of all closed windows, and the counts that have no window, such as `rejected` and `labeled`."""
        self._rows, self._ticks, self._estimate_error = rows, ticks, estimate_error
        self._width = max(1, round(window / ticks.length))
        self._first_tick = self._skew = 0
        self._pool: tuple[int, float | None] = (0, None)
        self._budget = 0.0
        self._archive: tuple[int | None, int] = (None, 0)

    def so_far(self) -> Counter[str]:
        return self.totals + self.counts

    def begin(self, tick: Tick) -> None:
        """Close the open window, if `tick` lies beyond it."""
        if tick.index >= self.window_end:
            self.close()
            self._first_tick = tick.index - tick.index % self._width
        if not self.counts:
            self._skew = tick.skew
        if tick.skipped:
            self.counts["skipped"] += tick.skipped

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        self.counts["images"] += len(made.images)
        if made.is_trusted is not None:
            self.counts["trusted" if made.is_trusted else "distrusted"] += 1
        if estimates := [estimate for estimate in made.estimates if estimate is not None]:
            self.counts["estimated"] += len(estimates)
            self.counts["estimate"] += round(1e6 * sum(estimates))

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        """A window counts first labels only. Its row is written once, so a later correction cannot change it."""
        if firsts := [change for change in changes if change.effect is Effect.FIRST]:
            self.counts["labels"] += len(firsts)
            self.counts["correct"] += sum([is_correct(change.predicted, change.pair.label) for change in firsts])
            self.counts["delay"] += sum([change.pair.delay for change in firsts])
        self.totals["labeled"] += sum([(c.pair.label is not None) - (c.replaces is not None) for c in changes])
        self.totals["revised"] += sum([change.revision > 0 for change in changes])
        if not tick.learn:
            self.totals["after_the_end"] += sum(not change.revision for change in changes)

    def end(self, pool: Pool, now: int, budget_per_tick: float) -> None:
        age_s = max(now - float(pool.times.mean()), 0) / SECOND if pool else None
        self._pool, self._budget = (len(pool), age_s), budget_per_tick * self._width

    def note_archive(self, unlearned: int | None, archived: int) -> None:
        """A change in the archive gives its window a row, even if nothing else happened in it."""
        if (archived or self._archive[1]) and (unlearned, archived) != self._archive:
            self.counts["archive_changes"] += 1
        self._archive = unlearned, archived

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
            row = MetricsRow(
                tick=self._first_tick,
                time=self._ticks.start(self._first_tick) + self._skew,
                images=counts["images"],
                labels=labels,
                observed_accuracy=accuracy(counts["correct"], labels),
                mean_delay_s=counts["delay"] / labels / SECOND if labels else None,
                updates=counts["updates"],
                budget_used=counts["updates"] / self._budget if self._budget else None,
                pool_size=self._pool[0],
                pool_age_s=self._pool[1],
                evicted=counts["evicted"],
                repeated=counts["repeated"],
                refused_updates=counts["refused_updates"],
                estimated_accuracy=counts["estimate"] / counts["estimated"] / 1e6 if counts["estimated"] else None,
                estimate_error=(error := self._estimate_error()),
                unlearned=self._archive[0],
                archived=self._archive[1],
                let_go=counts["let_go"],
                estimate_trusted=(not counts["distrusted"] and (error or 0) <= MOST_ERROR)
                if counts["trusted"] or counts["distrusted"]
                else None,
                skipped=counts["skipped"],
            )
            self._rows.of(MetricsRow).append(row)
        self.totals.update(counts)
        counts.clear()

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": dict(self.counts),
            "totals": dict(self.totals),
            "window": [self._first_tick, self._pool, self._budget],
            "skew": self._skew,
            "archive": self._archive,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts, self.totals = Counter(state["counts"]), Counter(state["totals"])
        self._first_tick, self._pool, self._budget = state["window"]
        self._skew, self._archive = state["skew"], tuple(state["archive"])
