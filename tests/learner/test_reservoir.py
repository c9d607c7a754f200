from collections import Counter

import numpy as np
import pytest

from lookback.learner.pool import Example
from lookback.learner.reservoir import Reservoir


def test_every_example_offered_is_equally_likely_to_be_held():
    rng, held = np.random.default_rng(0), Counter()
    examples = [Example(str(n), b"", 0, 0, 0, 0) for n in range(12)]
    for _ in range(3000):
        reservoir = Reservoir(3, rng)
        reservoir.offer(examples[:5])
        reservoir.offer(examples[5:])
        held.update(example.id for example in reservoir.examples)
    assert [count / 3000 for count in held.values()] == pytest.approx([0.25] * 12, abs=0.025)
