"""Applies the rule in `labels` to the ledger, the classes and the archive."""

import math

from lookback.core.errors import BadRecordError
from lookback.core.events import Labeled, Rejection
from lookback.core.image_bytes import ABSENT, ImageBytes
from lookback.learner.archive.archive import Archive
from lookback.learner.archive.keeper import Keeper
from lookback.learner.labels import Effect, LabelChange, Rejected, effect_of
from lookback.learner.model.model import Model
from lookback.learner.reporting.metrics import Metrics
from lookback.learner.reporting.rejections import Rejections
from lookback.learner.storage.ledger import Entry, Ledger
from lookback.learner.stream.ticks import Tick
from lookback.learner.training.label_loss import score_label


class Intake:
    def __init__(
        self,
        model: Model,
        ledger: Ledger,
        archive: Archive,
        keeper: Keeper,
        rejections: Rejections,
        metrics: Metrics,
        retracts: bool,
    ) -> None:
        """`retracts` says whether old labels are taken back through the archive."""
        self._model, self._ledger, self._archive, self._keeper = model, ledger, archive, keeper
        self._rejections, self._metrics, self._retracts = rejections, metrics, retracts

    def rescue(self, rejections: list[Rejection]) -> tuple[list[Labeled], list[Rejection]]:
        """The labels that the join let expire but whose image the archive knows, and the other rejections."""
        entries = self._ledger.find(one.late_label.id for one in rejections if one.late_label)
        records = self._archive.records(entry.slot for entry in entries.values())
        pairs, others = [], []
        for rejection in rejections:
            if (label := rejection.late_label) and (entry := entries.get(label.id)) and entry.slot is not None:
                image_time = records[entry.slot].time if entry.slot in records else label.time
                pairs.append(Labeled(label.id, image_time, label.time, label.label, ABSENT))
            else:
                others.append(rejection)
        return pairs, others

    def take(self, tick: Tick, pairs: list[Labeled], files: dict[str, ImageBytes], paused: bool) -> list[LabelChange]:
        """Returns the labels that came to stand."""
        entries, changes, classes = self._ledger.find([pair.id for pair in pairs]), [], self._model.classes
        for given in pairs:
            pair = given._replace(label=classes.resolve(given.label)) if classes.renames and given.label else given
            entry, file = entries.get(pair.id), files.get(pair.id, ABSENT)
            if pair is not given and entry and entry.has_seen(given.label_time, given.label):
                continue  # It came before its class was renamed, and is only delivered again.
            effect = effect_of(entry, pair.label_time, pair.label)
            try:
                if isinstance(effect, Rejected):
                    raise effect.error()
                assert entry
                if effect is Effect.REPEATED:
                    entry.set_label(pair.label_time, pair.label)
                    self._keeper.confirm(entry, tick.time)
                    self._metrics.counts["repeated"] += 1
                elif effect is not Effect.REDELIVERED:
                    changes.append(self._let_stand(tick, effect, pair, entry, file, paused))
            except BadRecordError as error:
                if entry:
                    entry.remember(pair.label_time, pair.label)
                    entry.settled = tick.time
                    # The join sends the file only this once.
                    if entry.slot is None and entry.label is None and entry.scores and file:
                        self._keeper.keep(pair, entry, file, None, tick.time)
                self._rejections.reject(pair, error)
        self._ledger.put(entries)
        return changes

    def _let_stand(
        self, tick: Tick, effect: Effect, pair: Labeled, entry: Entry, file: ImageBytes, paused: bool
    ) -> LabelChange:
        """Raises `BadRecordError` if the label's class is one too many."""
        model, index, loss, margin = self._model, None, math.nan, math.nan
        if pair.label is not None:
            assert entry.scores
            model.classes.require_room(pair.label, entry.label)
            index = (
                model.classes.index(pair.label) if paused else model.place(pair.label, self._archive.shelves.is_taught)
            )
            loss, margin = score_label(entry.scores, index)
            file, entry.file = entry.file or file, None
        replaces, revision = entry.label, entry.revisions
        if effect is Effect.FIRST and entry.settled is not None and entry.earlier is None:
            self._metrics.totals["revived"] += 1  # The image had been counted as expired.
        is_new_class = pair.label is not None and not model.classes.is_active(pair.label)
        replaced_index = None if replaces is None else model.classes.index(replaces)
        emptied = model.classes.relabel(replaces, pair.label)
        if emptied is not None and tick.learn and not (self._retracts and model.classifier.is_exact):
            model.classifier.forget(emptied)
        entry.set_label(pair.label_time, pair.label)
        entry.revisions, entry.settled = revision + 1, tick.time
        self._keeper.keep(pair, entry, file, None if pair.label is None else loss, tick.time, replaces)
        image_time = pair.image_time if entry.time is None else entry.time  # Format 1 kept no time.
        return LabelChange(
            effect, pair, revision, replaces, entry.answer, entry.guess, index, loss, margin,
            file, entry.digest, image_time, entry.slot, is_new_class, entry.source, replaced_index, entry.excess,
        )  # fmt: skip
