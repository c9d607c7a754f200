"""Says when the accuracy estimate cannot be trusted, and how much less a novel image's answer is then worth."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lookback.core.events import UNFAMILIAR
from lookback.learner.alerts.board import Board
from lookback.learner.alerts.sources import Source

MOST_ERROR = 0.1
"""An estimate that has lately been further off is not trusted either."""
RECENT, _LEAST_RECENT, _TOO_MANY = 256, 192, 0.105
"""Among the run's recent images, twice the usual share of unfamiliar ones is too many."""
SOURCE_RECENT, _SOURCE_TOO_MANY = 30, 10
_MOST_REASONS = 3
_EDGES = np.array([0.8, UNFAMILIAR])
_USUAL_SHARES = np.diff([0, *_EDGES, 1])


def doubt(board: Board, sources: Iterable[Source], recent: NDArray[np.float64]) -> str:
    """`sources` are those of the `recent` images, which are given by their novelty. Empty if there is no doubt."""
    if reasons := [reason for source in sources if (reason := _doubt_of(source, board, bool(len(recent))))]:
        return " ".join(reasons[:_MOST_REASONS]) + " Other sources have changed too." * (len(reasons) > _MOST_REASONS)
    if has_excess(recent):
        return f"{np.count_nonzero(recent > UNFAMILIAR)} of the last {len(recent)} images are unfamiliar."
    return "Many images are unlike all that has been labeled." if (None, "unfamiliar") in board.open else ""


def _doubt_of(source: Source, board: Board, heeds_novelty: bool) -> str:
    of = "" if source.name is None else f" of {source.name!r}"
    if (kind := source.picture.trouble) and (source.name, kind) in board.open:
        return f"The pictures{of} are {kind}."
    if heeds_novelty and (count := source.unfamiliar.bit_count()) >= _SOURCE_TOO_MANY:
        return f"{count} of the last {SOURCE_RECENT} images{of} are unfamiliar."
    return f"Many images{of} are unlike all that has been labeled." if (source.name, "unfamiliar") in board.open else ""


def has_excess(recent: NDArray[np.float64]) -> bool:
    return bool(np.count_nonzero(recent > UNFAMILIAR) > _TOO_MANY * max(len(recent), _LEAST_RECENT))


def familiar_chances(novelty: NDArray[np.float64], recent: NDArray[np.float64]) -> NDArray[np.float64]:
    """The chance that each image is of a familiar kind: the usual share of its novelty, over the recent share.

    The least novel images are taken to be all familiar.

    >>> recent = np.repeat([0.5, 0.9, 1], [80, 15, 25])
    >>> familiar_chances(np.array([0.5, 0.9, 1]), recent).round(2).tolist()
    [1.0, 1.0, 0.2]
    """
    counts = np.bincount(_EDGES.searchsorted(recent), minlength=len(_USUAL_SHARES))
    chances = np.minimum(_USUAL_SHARES / _USUAL_SHARES[0] * counts[0] / np.maximum(counts, 1), 1)
    chances[0] = 1
    found: NDArray[np.float64] = chances[_EDGES.searchsorted(novelty)]
    return found
