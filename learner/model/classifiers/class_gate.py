"""Holds back a class that the model cannot tell from the rest, as when its only labels are mistakes.

The mean of such a class lies amid the others, and a balanced model would give it every doubtful image.
"""

import torch
from torch import Tensor

_MEMORY = 32
"""About how many of a class's own examples its statistics remember."""
_MEMORY_OF_OTHERS = 256
_BENEFIT_OF_DOUBT = 0.5
"""A new class starts as though this many of its examples had been recognized."""
_NEW = (_BENEFIT_OF_DOUBT, _BENEFIT_OF_DOUBT, 0, 1)
_ENOUGH = 0.2
_PROOF = 0.4
"""A class that has reached this is never held back: once it is gone from the stream, only mistakes name it."""
_MOST_HELD_BACK = 12
"""The largest penalty, in logits."""


class ClassGate:
    """Youden's index for each class: its mean probability on its own examples, less that on the others."""

    def __init__(self) -> None:
        self.sums = torch.zeros(4, 0)
        """Decayed sums for each class: its probability on its own examples, their count, and the same two on others."""
        self.proven = torch.zeros(0, dtype=torch.bool)

    def make_room(self, classes: int) -> None:
        new = torch.tensor(_NEW)[:, None]
        self.sums = torch.cat([self.sums, new.expand(4, classes - self.sums.shape[1])], dim=1)
        self.proven = torch.nn.functional.pad(self.proven, (0, classes - len(self.proven)))

    def restart(self, class_index: int) -> None:
        """Drop a class's statistics, which describe labels that no longer stand."""
        self.sums[:, class_index] = torch.tensor(_NEW)

    def penalties(self) -> Tensor:
        return -_MOST_HELD_BACK * (1 - self._index() / _ENOUGH).clamp(0, 1) * ~self.proven

    def _index(self) -> Tensor:
        return self.sums[0] / self.sums[1] - self.sums[2] / self.sums[3]

    def observe(self, logits: Tensor, class_indices: Tensor) -> None:
        """`logits` hold no penalties, and come from before these examples were learned."""
        penalized = logits + self.penalties()
        whole = penalized.logsumexp(dim=1, keepdim=True)
        rivals = whole + (-(penalized - whole).exp()).log1p().clamp(min=-30)
        chances = (logits - rivals).sigmoid()  # As if each class alone were not held back.
        own = torch.nn.functional.one_hot(class_indices, logits.shape[1]).float()
        for row, among, memory in ((0, own, _MEMORY), (2, 1 - own, _MEMORY_OF_OTHERS)):
            counts = among.sum(dim=0)
            added = torch.stack([(chances * among).sum(dim=0), counts])
            self.sums[row : row + 2] = self.sums[row : row + 2] * (-counts / memory).exp() + added
        self.proven |= (self._index() >= _PROOF) & (self.sums[1] >= _MEMORY / 2)
