"""The injector's rule: hold each true label, and let it go when its delay is over."""

import heapq
import itertools
from typing import Protocol

from lookback.core.events import Label
from lookback.producers.injector.delays import Delays


class PendingLabels(Protocol):
    """Where labels wait, ordered by their time."""

    def put(self, label: Label) -> None: ...

    def take(self, before: int, most: int) -> list[Label]:
        """Remove and return up to `most` of the earliest labels with a time before `before`."""

    def earliest(self) -> int | None:
        """The time of the next label, if any waits."""


class PendingInMemory:
    """For the embedded replay, which already holds every id and label in memory."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Label]] = []
        self._arrivals = itertools.count()

    def put(self, label: Label) -> None:
        heapq.heappush(self._heap, (label.time, next(self._arrivals), label))

    def take(self, before: int, most: int) -> list[Label]:
        taken: list[Label] = []
        while self._heap and self._heap[0][0] < before and len(taken) < most:
            taken.append(heapq.heappop(self._heap)[2])
        return taken

    def earliest(self) -> int | None:
        return self._heap[0][0] if self._heap else None


class Injector:
    def __init__(self, delays: Delays, pending: PendingLabels) -> None:
        self._delays = delays
        self._pending = pending

    def hold(self, truth: Label, released_before: int | None = None) -> None:
        """Shelve a label under its delayed time and without its task, unless an earlier life sent it."""
        due = self._delays.due(truth)
        if due is not None and (released_before is None or due >= released_before):
            self._pending.put(Label(truth.id, due, truth.label, None, truth.origin))

    def release(self, before: int, most: int = 5000) -> tuple[list[Label], int]:
        """The next labels due before `before`, and the time before which all have now been released.

        Call it again until that time is `before`.
        """
        labels = self._pending.take(before, most)
        earliest = self._pending.earliest()
        return labels, before if earliest is None else min(earliest, before)
