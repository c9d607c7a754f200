"""A sample of past examples, replayed so that the model forgets less."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lookback.learner.training.pool import Example, pack_examples, unpack_examples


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
        for example, index in zip(examples, self._rng.integers(counts).tolist(), strict=True):
            if len(self.examples) < self._size:
                self.examples.append(example)
            elif index < self._size:
                self.examples[index] = example

    def draw(self, count: int) -> list[Example]:
        """Uniformly, with replacement. Nothing while the reservoir is empty."""
        if not self.examples:
            return []
        return [self.examples[index] for index in self._rng.integers(len(self.examples), size=count).tolist()]

    def relabel(self, id_: str, class_index: int | None) -> Example | None:
        """Give a held example another class, or with None drop it. Returns the example, if it was held."""
        held = [example for example in self.examples if example.id == id_]
        if held and class_index is None:
            self.examples = [example for example in self.examples if example.id != id_]
        elif held and class_index is not None:
            self.examples = [e._replace(class_index=class_index) if e.id == id_ else e for e in self.examples]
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


class BalancedReservoir(Reservoir):
    """Every class gets an equal part, and a uniform sample in it (Chrysakis and Moens, ICML 2020)."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        super().__init__(size, rng)
        self._offered_of: Counter[int] = Counter()

    def offer(self, examples: Sequence[Example]) -> None:
        held = Counter(example.class_index for example in self.examples)
        for example, chance in zip(examples, self._rng.random(len(examples)).tolist(), strict=True):
            own = example.class_index
            self._offered_of[own] += 1
            if len(self.examples) < self._size:
                self.examples.append(example)
                held[own] += 1
            elif self._size:
                most = max(held.values())
                if held[own] + 1 < most or not held[own]:
                    self._replace([other for other in held if held[other] == most], example, held)
                elif chance * self._offered_of[own] < held[own]:
                    self._replace([own], example, held)

    def _replace(self, class_indices: list[int], example: Example, held: Counter[int]) -> None:
        among = set(class_indices)
        indices = [index for index, kept in enumerate(self.examples) if kept.class_index in among]
        index = indices[self._rng.integers(len(indices))]
        held[self.examples[index].class_index] -= 1
        held[example.class_index] += 1
        self.examples[index] = example

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"offered_of": list(self._offered_of.items())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._offered_of = Counter(dict(state["offered_of"]))
