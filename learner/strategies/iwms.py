"""Importance-weighted memory sampling, from "Label Delay in Online Continual Learning" (Csaba et al., NeurIPS 2024)."""

import numpy as np

from lookback.learner.strategies.base import Candidates, Indices, Strategy

_CONSIDERED = 64
_TINY = 1e-6
_LEAST_LOG_ODDS = -5
"""Else a model that rules out what it has not learned, as `lda` does, would never draw a new class."""


class Iwms(Strategy):
    """For each new image, draw a class from its prediction, then an example of that class by cosine similarity.

    The pool is its memory. The authors compare with features stored for every example. Here the current model
    computes them, for a random 64 of each class drawn.
    """

    offers = "labeled"
    _reuses = True

    def select(self, pool: Candidates, n: int) -> Indices:
        wanted, logits = pool._embed(pool.unlabeled()[-n:])
        labels = pool.labels
        stored = np.unique(labels)
        logits = np.pad(logits, ((0, 0), (0, max(stored[-1] + 1 - logits.shape[1], 0))), mode="mean")
        odds = np.maximum(logits[:, stored] - logits[:, stored].max(axis=1, keepdims=True), _LEAST_LOG_ODDS)
        drawn = stored[(odds + pool.rng.gumbel(size=(len(logits), len(stored)))).argmax(axis=1)]
        chosen = []
        for label in np.unique(drawn):
            indices = pool.rng.permutation(np.flatnonzero(labels == label))[:_CONSIDERED]
            cosines = np.nan_to_num(wanted[drawn == label] @ pool._embed(pool.inputs(indices))[0].T)
            scores = np.log(np.maximum(cosines, _TINY)) + pool.rng.gumbel(size=cosines.shape)
            for row in scores[: len(indices)]:
                chosen.append(indices[best := row.argmax()])
                scores[:, best] = -np.inf  # No example comes twice in a batch.
        return chosen
