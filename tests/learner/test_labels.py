"""The rule for what a label does, with no learner around it."""

import pytest

from lookback.learner.labels import Effect, Rejected, effect_of
from lookback.learner.storage.ledger import Entry


def entry(*labels, **fields):
    made = Entry(1, **{"scores": b"scores"} | fields)
    for label in labels:
        made.set_label(*label)
    return made


@pytest.mark.parametrize(
    ("known", "label", "outcome"),
    [
        (entry(), (1, "cat"), Effect.FIRST),
        (entry(), (1, None), Effect.WITHDRAWN),
        (entry((1, "cat")), (2, "dog"), Effect.CORRECTED),
        (entry((1, "dog")), (1, "cat"), Effect.CORRECTED),
        (entry((1, "cat"), (2, None)), (3, "cat"), Effect.CORRECTED),
        (entry((1, "cat")), (2, None), Effect.WITHDRAWN),
        (entry((1, "cat")), (2, "cat"), Effect.REPEATED),
        (entry((1, "cat"), (2, "dog")), (1, "cat"), Effect.REDELIVERED),
        (entry((2, "cat")), (1, "dog"), "superseded"),
        (entry((1, "cat")), (1, "dog"), "superseded"),
        (entry(reused=5), (4, "cat"), Effect.FIRST),
        (entry(reused=5), (5, "cat"), "ambiguous"),
        (entry(reused=5, reused_until=7), (7, "cat"), Effect.FIRST),
        (entry(scores=None), (1, "cat"), "image_rejected"),
        (None, (1, "cat"), "unknown_image"),
    ],
)
def test_each_effect(known, label, outcome):
    before = repr(known)
    effect = effect_of(known, *label)
    assert (effect.reason if isinstance(effect, Rejected) else effect) == outcome
    assert repr(known) == before
