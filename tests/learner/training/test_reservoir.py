from collections import Counter

import numpy as np
import pytest

from lookback.learner.training.pool import Example
from lookback.learner.training.reservoir import BalancedReservoir, Reservoir


@pytest.mark.parametrize("kind", [Reservoir, BalancedReservoir])
def test_every_example_of_a_class_is_equally_likely_to_be_held(kind):
    rng, held = np.random.default_rng(0), Counter()
    examples = [Example(str(n), b"", 0, 0, 0, 0) for n in range(12)]
    for _ in range(3000):
        reservoir = kind(3, rng)
        reservoir.offer(examples[:5])
        reservoir.offer(examples[5:])
        held.update(example.id for example in reservoir.examples)
    assert [count / 3000 for count in held.values()] == pytest.approx([0.25] * 12, abs=0.025)


def test_a_balanced_reservoir_keeps_all_of_a_rare_class_and_shares_the_rest():
    reservoir = BalancedReservoir(12, np.random.default_rng(0))
    for output, count in enumerate([500, 2, 40]):
        reservoir.offer([Example(f"{output}-{n}", b"", output, 0, 0, 0) for n in range(count)])
    assert Counter(example.class_index for example in reservoir.examples) == {0: 5, 1: 2, 2: 5}
