"""The injector's rule: hold each true label, and let it go when its delay is over."""

import heapq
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
        self._by_time: dict[int, list[Label]] = {}
        """The labels of a tick are often due together, and are then handled as one list."""
        self._times: list[int] = []

    def put(self, label: Label) -> None:
        if label.time in self._by_time:
            self._by_time[label.time].append(label)
        else:
            self._by_time[label.time] = [label]
            heapq.heappush(self._times, label.time)

    def take(self, before: int, most: int) -> list[Label]:
        taken: list[Label] = []
        while self._times and self._times[0] < before and (room := most - len(taken)):
            labels = self._by_time[self._times[0]]
            if len(labels) <= room:
                taken += self._by_time.pop(heapq.heappop(self._times))
            else:
                taken += labels[:room]
                del labels[:room]
        return taken

    def earliest(self) -> int | None:
        return self._times[0] if self._times else None


class Injector:
    def __init__(self, delays: Delays, pending: PendingLabels) -> None:
        self._delays = delays
        self._pending = pending

    def hold(self, truth: Label, released_before: int | None = None) -> None:
        """Hold a label with its delayed time and no task. One due before `released_before` has been sent already."""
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
