"""The archive's index in memory: which slots need what, by class. It takes eight bytes an image.

Each shelf is sorted, so a draw depends only on what the archive holds, and not on when it was last loaded.
"""

from array import array
from bisect import bisect_left, insort
from collections import Counter
from enum import IntEnum
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from lookback.learner.archive.records import UNDONE


class State(IntEnum):
    LEARNED = 0
    DUE = 1
    """No update has used the standing label yet."""
    STALE = 2
    """The model has learned the image under a label that no longer stands."""
    UNDONE = 3
    WITHDRAWN = 4
    FAILED = 5


STANDING = State.LEARNED, State.DUE, State.STALE, State.FAILED
"""The states of the labels that a new model may learn."""


def state_of(label: str | None, learned: str | None, hold: int) -> State:
    """
    >>> [state_of(*facts, 0).name for facts in (("cat", None), ("cat", "cat"), (None, "cat"), (None, None))]
    ['DUE', 'LEARNED', 'STALE', 'WITHDRAWN']
    """
    if label == learned:
        return State.WITHDRAWN if label is None else State.LEARNED
    if hold:
        return State.UNDONE if hold == UNDONE else State.FAILED
    return State.DUE if learned is None else State.STALE


class Shelves:
    def __init__(self) -> None:
        self._shelves: list[dict[str, array[int]]] = [{} for _ in State]
        """For each state, the slots by their standing label, or under "" if they have none."""
        self.counts = [0 for _ in State]
        self.taught: Counter[str | None] = Counter()
        """How many images the model has learned as each class."""
        self.unlearned = 0

    def __len__(self) -> int:
        return sum(self.counts)

    def is_taught(self, name: str) -> bool:
        return self.taught[name] > 0

    def add(self, slot: int, label: str | None, learned: str | None, hold: int) -> None:
        shelves = self._shelves[state := state_of(label, learned, hold)]
        if (shelf := shelves.get(label or "")) is None:
            shelf = shelves[label or ""] = array("q")
        insort(shelf, slot)
        self.counts[state] += 1
        self.taught[learned] += 1
        self.unlearned += label is not None and label != learned

    def remove(self, slot: int, label: str | None, learned: str | None, hold: int) -> None:
        shelves = self._shelves[state := state_of(label, learned, hold)]
        shelf = shelves[label or ""]
        del shelf[bisect_left(shelf, slot)]
        if not shelf:
            del shelves[label or ""]
        self.counts[state] -= 1
        self.taught[learned] -= 1
        self.unlearned -= label is not None and label != learned

    def by_class(self, *states: State) -> dict[str, NDArray[np.int64]]:
        """A copy of the slots that are in these states, oldest first, for each standing label."""
        names = sorted({name for state in states for name in self._shelves[state]} - {""})
        return {
            name: np.sort(np.concatenate([np.array(self._shelves[state].get(name, ()), np.int64) for state in states]))
            for name in names
        }

    def sample(self, state: State, count: int, rng: np.random.Generator) -> list[int]:
        """Up to `count` distinct slots, each as likely as any other."""
        if not (total := self.counts[state]):
            return []
        shelves = self._in_order(state)
        starts = np.array([0, *accumulate(map(len, shelves))])
        picks = rng.choice(total, min(count, total), replace=False)
        owners = np.searchsorted(starts, picks, side="right") - 1
        return [
            shelves[at][place] for at, place in zip(owners.tolist(), (picks - starts[owners]).tolist(), strict=True)
        ]

    def draw_learned(self, count: int, rng: np.random.Generator, balanced: bool) -> list[tuple[int, str]]:
        """Learned slots with their classes, drawn with replacement. If `balanced`, every class is as likely."""
        if not (shelves := self._shelves[State.LEARNED]) or not count:
            return []
        names = sorted(shelves)
        sizes = np.array([len(shelves[name]) for name in names])
        owners = rng.choice(len(names), count, p=None if balanced else sizes / sizes.sum())
        places = rng.integers(sizes[owners]).tolist()
        return [(shelves[names[at]][place], names[at]) for at, place in zip(owners.tolist(), places, strict=True)]

    def next_to_drop(self, rng: np.random.Generator) -> int | None:
        """The slot to drop from a full archive: one of the older half of the largest class.

        Images with no label go before those, and a class's learned images go before its others.
        """
        if unlabeled := self._shelves[State.WITHDRAWN].get(""):
            return unlabeled[0]
        states = State.LEARNED, State.UNDONE, State.FAILED, State.DUE
        sizes: Counter[str] = Counter()
        for state in states:
            sizes.update({name: len(shelf) for name, shelf in self._shelves[state].items()})
        if not sizes:
            return None
        largest = max(sorted(sizes), key=sizes.__getitem__)
        shelf = next(self._shelves[state][largest] for state in states if largest in self._shelves[state])
        return shelf[rng.integers((len(shelf) + 1) // 2)]

    def _in_order(self, state: State) -> "list[array[int]]":
        return [shelf for _, shelf in sorted(self._shelves[state].items())]
