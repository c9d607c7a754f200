"""A uniform sample of past examples, replayed so that the model forgets less."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lookback.learner.pool import Example, pack_examples, unpack_examples


class Reservoir:
    """Vitter's algorithm R: every example offered is equally likely to be held."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.examples: list[Example] = []
        self._size = size
        self._rng = rng
        self._offered = 0

    def offer(self, examples: Sequence[Example]) -> None:
        counts = self._offered + 1 + np.arange(len(examples))
        self._offered += len(examples)
        for example, place in zip(examples, self._rng.integers(counts).tolist(), strict=True):
            if len(self.examples) < self._size:
                self.examples.append(example)
            elif place < self._size:
                self.examples[place] = example

    def draw(self, count: int) -> list[Example]:
        """Uniformly, with replacement. Nothing while the reservoir is empty."""
        if not self.examples:
            return []
        return [self.examples[place] for place in self._rng.integers(len(self.examples), size=count).tolist()]

    def relabel(self, id_: str, output: int | None) -> Example | None:
        """Give a held example another class, or with None drop it. Returns the example, if it was held."""
        held = [example for example in self.examples if example.id == id_]
        if held and output is None:
            self.examples = [example for example in self.examples if example.id != id_]
        elif held and output is not None:
            self.examples = [e._replace(output=output) if e.id == id_ else e for e in self.examples]
        return held[0] if held else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "offered": self._offered,
            "rng": self._rng.bit_generator.state,
            **pack_examples(self.examples),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._offered, self._rng.bit_generator.state = state["offered"], state["rng"]
        self.examples = unpack_examples(state)
