"""Logs what a person should know while the run goes on: new classes, a weak model, and a loss that diverges."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence

from lookback.core.accuracy import is_correct
from lookback.core.formats.tables import UpdateRow
from lookback.core.verdict import weak_run
from lookback.learner.labels import Effect, LabelChange
from lookback.learner.model.model import Model
from lookback.learner.prediction.predictions import Predictions
from lookback.learner.stream.ticks import Tick

logger = logging.getLogger(__name__)

_MOST_NAMED = 10
_JUDGED_AT_ONCE = 1000
_LOSSES = 20
_DIVERGED = 3
"""A loss is too high at this many times that of guessing among ten classes, or among more if the run has more."""


class Watchdog:
    def __init__(
        self, model: Model, is_live: bool, unlearned: Callable[[], int | None], labels_biased: Callable[[], bool]
    ) -> None:
        self._labels_biased = labels_biased
        self._model, self._is_live, self._unlearned = model, is_live, unlearned
        self._labels: Counter[str | None] = Counter()
        self._right = 0
        self._losses: deque[float] = deque(maxlen=_LOSSES)
        self._is_weak = self._has_diverged = False

    def on_predictions(self, tick: Tick, made: Predictions) -> None:
        pass

    def on_labels(self, tick: Tick, changes: Sequence[LabelChange]) -> None:
        if new := [change.pair.label for change in changes if change.is_new_class]:
            more = f" and {len(new) - _MOST_NAMED:,} more" if len(new) > _MOST_NAMED else ""
            names = ", ".join(map(repr, new[:_MOST_NAMED]))
            logger.info("New %s: %s%s", "class" if len(new) == 1 else "classes", names, more)
        if self._is_live:  # A replay is judged as a whole, in its summary.
            for change in changes:
                if change.effect is Effect.FIRST and change.predicted is not None:
                    self._labels[change.pair.label] += 1
                    self._right += is_correct(change.predicted, change.pair.label)
            if self._labels.total() >= _JUDGED_AT_ONCE:
                self._judge()

    def on_update(self, row: UpdateRow) -> None:
        if row.loss is None or not self._model.classifier.replays or self._has_diverged:
            return
        self._losses.append(row.loss)
        guessing = math.log(max(len(self._model.classes), 10))
        # The first few losses are noisy, so they count only if they would also lift the mean of a full set.
        if sum(self._losses) / _LOSSES > _DIVERGED * guessing:
            self._has_diverged = True
            logger.warning(
                "The loss diverges: it was %.3g over the last %d updates, where guessing gives %.1f. Start a run, or "
                "`lookback rebuild` this one, with a model.learning_rate well below %g.",
                sum(self._losses) / len(self._losses), len(self._losses), guessing, self._model.settings.learning_rate,
            )  # fmt: skip

    def _judge(self) -> None:
        settings, unlearned = self._model.settings, self._unlearned()
        warning = weak_run(
            self._labels.total(),
            self._right,
            0,  # The ledger does not keep the blind baseline's answers. The summary compares with those too.
            max(self._labels.values()),
            classifier=settings.classifier,
            backbone=settings.backbone,
            unlearned_share=(unlearned or 0) / max(self._model.classes.labels.total(), 1),
            has_archive=unlearned is not None,
        )
        if self._labels_biased():  # A good model, too, does badly on the images that the queue chose.
            warning = None
        if warning and not self._is_weak:
            logger.warning("%s", warning)
        self._is_weak, self._labels, self._right = bool(warning), Counter(), 0
