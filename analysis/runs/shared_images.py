"""Sets runs against each other on the images that all of them answered. Images are matched by their ids."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lookback.analysis.runs.assessment import Z_95
from lookback.analysis.runs.database import Database

_ANSWERS = """
SELECT key, position, hash(actual::TEXT) AS actual, predicted = actual AS correct,
    coalesce(blind = actual, false) AS blind_correct
FROM scored WHERE predicted IS NOT NULL AND actual IS NOT NULL
"""


class Answers(NamedTuple):
    """A run's images that have both an answer and a class. Ids and classes are hashes."""

    key: NDArray[np.uint64]
    position: NDArray[np.int64]
    actual: NDArray[np.uint64]
    correct: NDArray[np.bool_]
    blind_correct: NDArray[np.bool_]

    def take(self, rows: NDArray[np.intp]) -> "Answers":
        return Answers._make(column[rows] for column in self)


class Gap(NamedTuple):
    """A difference in accuracy, with its 95% interval."""

    gap: float
    low: float
    high: float


@dataclass(frozen=True)
class SharedImages:
    answers: dict[str, Answers]
    """For each run that has a scored answer, the same images in the same order: that of the first run."""
    disputed: int
    """Images that all those runs answered, but that are left out because the runs give them different classes."""

    @property
    def count(self) -> int:
        return next((len(found.key) for found in self.answers.values()), 0)

    @property
    def can_rank(self) -> bool:
        """If most classes differ, the ids most likely name other images, as in two data sets that number theirs."""
        return len(self.answers) > 1 and self.count > self.disputed

    def accuracy(self, run: str) -> float:
        return float(self.answers[run].correct.mean())

    def gap(self, run: str, other: str) -> Gap:
        """The accuracy of `run` less that of `other`, with Agresti and Min's (2005) interval for matched pairs."""
        ours, theirs = self.answers[run].correct, self.answers[other].correct
        wins, losses, total = int((ours & ~theirs).sum()), int((theirs & ~ours).sum()), self.count + 2
        centre = (wins - losses) / total
        margin = Z_95 * math.sqrt(wins + losses + 1 - (wins - losses) ** 2 / total) / total
        return Gap((wins - losses) / self.count, max(centre - margin, -1), min(centre + margin, 1))


def read_answers(database: Database) -> Answers:
    table = database.arrow(_ANSWERS)
    return Answers._make(table[name].to_numpy() for name in Answers._fields)


def shared_images(runs: Mapping[str, Answers]) -> SharedImages:
    runs = {name: found for name, found in runs.items() if len(found.key)}
    if not runs:
        return SharedImages({}, 0)
    keys = reduce(np.intersect1d, (found.key for found in runs.values()))
    # A live run may use an id again, once it has forgotten the first image. Only one of the two is compared.
    runs = {name: found.take(np.intersect1d(found.key, keys, return_indices=True)[1]) for name, found in runs.items()}
    first = next(iter(runs.values()))
    is_agreed = np.all([found.actual == first.actual for found in runs.values()], axis=0)
    rows = np.flatnonzero(is_agreed)[np.argsort(first.position[is_agreed])]
    return SharedImages({name: found.take(rows) for name, found in runs.items()}, int((~is_agreed).sum()))
