"""Predicts image files with a saved model, outside any run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lookback.core import times
from lookback.core.errors import BadRecordError
from lookback.core.events import Prediction, digest
from lookback.core.settings.model import DecisionSettings
from lookback.learner.model.model import Model
from lookback.learner.novelty.novelty import Novelty
from lookback.learner.prediction.decision import novelties_and_unknown, top_classes

_FILES_AT_ONCE = 32


class Unreadable(NamedTuple):
    name: str
    cause: str


def predict_files(
    model: Model, novelty: Novelty, decision: DecisionSettings, files: Sequence[tuple[str, Path]]
) -> Iterator[Prediction | Unreadable]:
    """Yield one outcome for each name and path. A bad file does not stop the others, and may be reported early."""
    for start in range(0, len(files), _FILES_AT_ONCE):
        names, decoded = [], []
        for name, path in files[start : start + _FILES_AT_ONCE]:
            try:
                decoded.append(model.encoder.decode(data := path.read_bytes(), digest(data)))
                names.append(name)
            except BadRecordError as error:
                yield Unreadable(name, str(error))
            except OSError as error:
                yield Unreadable(name, f"{error.strerror}. Check the path.")
        if names:
            scores, features = model.perceive(model.encoder.encode(decoded))
            tops, measured = top_classes(scores, model.classes.answers, decision), novelty.measure(features)
            (novelties, unknown), similar = (
                novelties_and_unknown(measured, len(names), decision),
                novelty.similar(measured),
            )
            for at, (name, top) in enumerate(zip(names, tops, strict=True)):
                yield Prediction(name, times.now(), top, model.version, None, novelties[at], unknown[at], similar(at))
