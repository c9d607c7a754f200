"""Spends the budget: keeps the pool, asks the strategy, and updates the model.

A run that learns from its archive leaves the rest of each update to the curriculum. Any other run is as in the paper:
it uses each label once, and replays from a reservoir.
"""

import logging
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookback.core.errors import BadRecordError, LookbackError
from lookback.core.events import digest
from lookback.core.formats.tables import SelectionRow, UpdateRow
from lookback.core.image_bytes import ImageBytes
from lookback.core.settings.schema import Settings
from lookback.core.times import SECOND
from lookback.learner.archive.archive import Archive
from lookback.learner.labels import LabelChange
from lookback.learner.model.model import Model
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.storage.rows import Rows
from lookback.learner.strategies.base import Candidates, Indices
from lookback.learner.strategies.built_in import make_strategy
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.budget import Budget
from lookback.learner.training.curriculum import Curriculum, Step
from lookback.learner.training.mean_delay import MeanDelay
from lookback.learner.training.pool import Example, Pool
from lookback.learner.training.reservoir import BalancedReservoir, Reservoir

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(self, settings: Settings, model: Model, archive: Archive, rows: Rows, metrics: Metrics) -> None:
        self.on_update: Callable[[UpdateRow], None] = lambda row: None
        self.curriculum = Curriculum(settings, model, archive) if settings.learns_from_archive else None
        self._archive = archive
        self._settings, self._model, self._rows, self._metrics = settings, model, rows, metrics
        self._strategy = make_strategy(settings)
        self._offers = self._strategy.offers if settings.reservoir.offer == "strategy" else settings.reservoir.offer
        self._rng = np.random.default_rng([settings.seed, *b"strategy"])
        self.reservoir = (BalancedReservoir if settings.reservoir.balanced else Reservoir)(
            settings.reservoir.size, np.random.default_rng([settings.seed, *b"reservoir"])
        )
        self._unlabeled: list[bytes] = []
        self._has_news = False
        """Whether an image has come since the last tick that made an update."""
        self._used: set[str] = set()
        """The examples that were trained on and stayed in the pool."""
        self._delay = MeanDelay()
        self._refusing = False
        self.pool = Pool()
        self.budget = Budget(settings.updates_per_tick * self._strategy.budget_factor, settings.carry_over)

    def see(self, inputs: Sequence[ImageBytes]) -> None:
        """Note the newest images, which a strategy may look at."""
        self._unlabeled = [*self._unlabeled, *map(bytes, inputs[-self._settings.batch :])][-self._settings.batch :]
        self._has_news = True

    def has_work(self) -> bool:
        return self._strategy_has_work() or (self.curriculum is not None and self.curriculum.has_work())

    def _strategy_has_work(self) -> bool:
        """A strategy that reuses examples never empties the pool, so it rests while no image comes."""
        return bool(self.pool) and (self._has_news or not self._strategy._reuses)

    def take(self, changes: Sequence[LabelChange], tick: Tick) -> None:
        """Correct the examples that are held, and add one to the pool for each other label that has its image."""
        new: dict[str, Example] = {}
        corrections: dict[str, LabelChange] = {}
        for change in changes:
            id_ = change.pair.id
            if change.revision:
                new.pop(id_, None)
                self._correct(change)
            if self.curriculum and change.slot is not None and (change.revision or not change.file):
                corrections[id_] = change
            elif change.class_index is not None and change.file and not (change.revision and id_ in self.pool):
                new |= self._example(change, change.class_index)
        if self.curriculum and corrections:
            records = self._archive.records(change.slot for change in corrections.values())
            due = [
                records[slot] for slot in sorted(records) if records[slot].label not in (None, records[slot].learned)
            ]
            self.pool.add([e._replace(margin=corrections[e.id].margin) for e in self.curriculum.examples(due)])
        self._keep_inputs(list(new.values()))
        self.add(list(new.values()), tick)

    def _example(self, change: LabelChange, class_index: int) -> dict[str, Example]:
        if (hashed := digest(file := bytes(change.file))) != change.digest:
            return {}  # Other bytes than were predicted come only with a conflict, which is already reported.
        try:
            id_, input_ = change.pair.id, self._model.encoder.encode_file(file, hashed)
        except BadRecordError:  # A model that was promoted since the prediction may fail on it. The curriculum says so.
            return {}
        return {id_: Example(id_, input_, class_index, change.image_time, change.loss, change.margin, change.slot)}

    def _keep_inputs(self, examples: Sequence[Example]) -> None:
        inputs = {example.slot: example.input for example in examples if self.curriculum}
        for record in self._archive.records(inputs).values():
            if self._model.encoder.is_worth_keeping(record.size):
                self._archive.add_input(record, inputs[record.slot])

    def correct_held(self, changes: Sequence[LabelChange]) -> None:
        for change in changes:
            if change.revision:
                self._correct(change)

    def add(self, examples: Sequence[Example], tick: Tick) -> None:
        for example in examples:  # The ledger may have forgotten an id that the pool still holds.
            if self.pool.take_id(example.id):
                self._count_evicted([example])
        self.pool.add(examples)
        self._delay.observe([max(tick.time - example.time, 0) / SECOND for example in examples])
        if examples and self._offers == "labeled" and not self.curriculum:
            self.reservoir.offer(examples)
        # A tick's updates choose before a full pool evicts, but a burst may overfill it only so far.
        self._shrink_pool(self._settings.pool.size + self._model.encoder.images_at_once, tick)

    def _correct(self, change: LabelChange) -> None:
        """Take the old example out of the pool. Without a curriculum, it joins anew if it is held and has a class."""
        id_, index = change.pair.id, change.class_index
        if index is not None and index >= len(self._model.classes):
            index = None
        pooled, kept = self.pool.take_id(id_), self.reservoir.relabel(id_, index)
        self._used.discard(id_)
        if (example := pooled or kept) and index is not None and not (self.curriculum and change.slot is not None):
            self.pool.add([example._replace(class_index=index, loss=change.loss, margin=change.margin)])

    def held(self) -> tuple[list[Example], set[str]]:
        """The examples in the pool and the reservoir, and the ids of those that were certainly learned."""
        pooled = self.pool.at(range(len(self.pool)))
        is_sure = self._offers == "trained" or not self._metrics.so_far()["evicted"]
        learned = {example.id for example in self.reservoir.examples if is_sure and example.id not in self.pool}
        return [*pooled, *self.reservoir.examples], learned | self._used

    def change_held(self, change: Callable[[Example], Example | None]) -> None:
        """Replace each example that is held, or drop it if `change` gives None."""
        self.pool.add(list(filter(None, map(change, self.pool.take_all()))))
        self.reservoir.examples = list(filter(None, map(change, self.reservoir.examples)))
        self._used = {id_ for id_ in self._used if id_ in self.pool}

    def let_go(self, ids: Sequence[str]) -> None:
        """The archive has dropped these images, so nothing could note that they were learned."""
        for id_ in ids if self.curriculum else ():
            self.pool.take_id(id_)
            self._used.discard(id_)

    def count_unused(self) -> int:
        return len(self.pool) - len(self._used)

    def forget_recent_images(self) -> None:
        self._unlabeled, self._has_news = [], False

    def held_ids(self) -> set[str]:
        return {example.id for example in self.held()[0]}

    def drop(self, ids: set[str]) -> None:
        indices = [index for index, example in enumerate(self.pool.at(range(len(self.pool)))) if example.id in ids]
        self._count_evicted(self.pool.take(indices))
        self.reservoir.examples = [example for example in self.reservoir.examples if example.id not in ids]

    def train(self, tick: Tick) -> None:
        made = 0
        for _ in range(self.budget.allowed(tick.index, tick.spans)):
            if not self.has_work() or (made and tick.pace and tick.pace.is_over()):
                break
            self.budget.spend()
            self._update(tick)
            made += 1
        self._has_news &= not made
        self._shrink_pool(self._settings.pool.size if self._settings.pool.keep else 0, tick)
        if tick.is_last and self.curriculum:
            self._model.settle()

    def _shrink_pool(self, size: int, tick: Tick) -> None:
        excess = len(self.pool) - size
        if excess > 0:
            indices = self._checked("evict", self._strategy.evict(self._candidates(tick), excess), excess, excess)
            self._count_evicted(self.pool.take(indices))

    def _count_evicted(self, examples: Sequence[Example]) -> None:
        ids = {example.id for example in examples}
        self._metrics.counts["evicted"] += len(ids - self._used)
        self._used -= ids

    def _update(self, tick: Tick) -> None:
        chosen: list[Example] = []
        pool_size, half_life_s = len(self.pool), None
        if has_chosen := self._strategy_has_work():
            chosen, half_life_s = self._choose(tick)
        if self.curriculum:
            step = self.curriculum.update(chosen, may_fill=not (has_chosen and self.pool))
        else:
            step = self._update_with_reservoir(chosen)
        if step.is_refused:
            self._refuse(tick)
        if step.loss is not None or step.retracted:
            self._refusing = step.is_refused
            self._record(tick, step, pool_size, half_life_s)

    def _choose(self, tick: Tick) -> tuple[list[Example], float | None]:
        n, candidates = min(self._settings.batch, len(self.pool)), self._candidates(tick)
        half_life_s = self._strategy.half_life_s(candidates)
        indices = self._checked("select", self._strategy.select(candidates, n), 1, n)
        if not self._strategy._reuses:
            return self.pool.take(indices), half_life_s
        chosen = self.pool.at(indices)
        self._used.update(example.id for example in chosen)
        return chosen, half_life_s

    def _update_with_reservoir(self, chosen: list[Example]) -> Step:
        batch = chosen + self.reservoir.draw(len(chosen)) if self._model.classifier.replays else chosen
        loss = self._model.update([example.input for example in batch], [example.class_index for example in batch])
        if loss is None:
            return Step(chosen, is_refused=True)
        if self._offers == "trained":
            self.reservoir.offer(chosen)
        for record in self._archive.records(example.slot for example in chosen).values():
            self._archive.note_learned(record, record.label, self._model.version)
        return Step(chosen, len(batch) - len(chosen), loss=loss)

    def _record(self, tick: Tick, step: Step, pool_size: int, half_life_s: float | None) -> None:
        version, chosen = self._model.version, [] if step.is_refused else step.chosen
        ages_s = [max(tick.time - example.time, 0) / SECOND for example in chosen]
        self._metrics.counts["updates"] += 1
        row = UpdateRow(
            tick.index, version, step.loss, pool_size, fmean(ages_s) if chosen else None, len(chosen), step.replayed,
            half_life_s, step.retracted,
        )  # fmt: skip
        self._rows.of(UpdateRow).append(row)
        self.on_update(row)
        if self._settings.output.selections:
            self._rows.of(SelectionRow).extend(
                SelectionRow(tick.index, version, example.id, age_s, example.loss)
                for example, age_s in zip(chosen, ages_s, strict=True)
            )

    def _refuse(self, tick: Tick) -> None:
        self._metrics.counts["refused_updates"] += 1
        if not self._refusing:
            logger.warning(
                "The update in tick %d gave a loss or weights that are not finite. It was undone, and model "
                "version %d stays. If this goes on, start a run, or `lookback rebuild` this one, with a lower "
                "model.learning_rate.",
                tick.index,
                self._model.version,
            )
        self._refusing = True

    def _candidates(self, tick: Tick) -> Candidates:
        return Candidates(self.pool, self._model, self._unlabeled, tick.time, self._rng, self._delay.seconds)

    def _checked(self, method: str, answer: Indices, least: int, most: int) -> NDArray[np.integer]:
        indices = np.asarray(answer)
        if (
            indices.ndim == 1
            and indices.dtype.kind in "iu"
            and least <= len(indices) == len(set(indices.tolist())) <= most
            and 0 <= indices.min() <= indices.max() < len(self.pool)
        ):
            return indices
        count = f"{least} to {most}" if least < most else most
        raise LookbackError(
            f"{self._settings.strategy}: {method}() must return {count} distinct whole numbers below "
            f"{len(self.pool)}, but returned {answer!r:.200}."
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "pool": self.pool.state_dict(),
            "reservoir": self.reservoir.state_dict(),
            "budget": self.budget.state_dict(),
            "delay": self._delay.state_dict(),
            "rng": self._rng.bit_generator.state,
            "unlabeled": [np.frombuffer(pixels, np.uint8) for pixels in self._unlabeled],
            "has_news": self._has_news,
            "used": sorted(self._used),
            "curriculum": self.curriculum and self.curriculum.state_dict(),
            "strategy": {type(self._strategy).__name__: self._strategy.state_dict()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pool.load_state_dict(state["pool"])
        self.reservoir.load_state_dict(state["reservoir"])
        self.budget.load_state_dict(state["budget"])
        self._delay = MeanDelay(**state["delay"])
        self._rng.bit_generator.state = state["rng"]
        self._unlabeled = [pixels.tobytes() for pixels in state["unlabeled"]]
        self._has_news, self._used = state["has_news"], set(state["used"])
        if self.curriculum and state["curriculum"]:
            self.curriculum.load_state_dict(state["curriculum"])
        if (name := type(self._strategy).__name__) in state["strategy"]:  # A live run may change its strategy.
            self._strategy.load_state_dict(state["strategy"][name])
