"""Draws a random sample of the stream, of a size that is not known beforehand. This is a rule with no I/O.

The stream is cut into *stretches*. Each image gets a random lot, and a stretch gives up its images in the order of
their lots. So however many are drawn from it, each of its images had the same chance. The next audit comes from the
stretch in which one audit stands for the most images.
"""

import heapq
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from xxhash import xxh3_64_intdigest

_MOST_LOTS, _MOST_DRAWN_STRETCHES = 128, 8


@dataclass
class _Stretch:
    start: int
    limit: float
    """Every image whose lot is below this is in `lots`, unless it has been drawn."""
    size: int = 0
    drawn: int = 0
    lots: list[tuple[float, int, str]] = field(default_factory=list)
    """In order: each image's lot, its number in the stream and its id."""

    def trim(self) -> None:
        if len(self.lots) > _MOST_LOTS:
            self.limit = min(self.limit, self.lots[_MOST_LOTS][0])
        self.lots = list(takewhile(lambda lot: lot[0] < self.limit, self.lots))


class Audits:
    def __init__(self, seed: int, most: float) -> None:
        """At most the share `most` of a stretch can be drawn."""
        self._seed, self._most = xxh3_64_intdigest(b"audit", seed), most
        self._stretches = [_Stretch(0, most)]
        """The oldest first. The last takes the new images, and is never drawn from."""

    def lot(self, id_: str) -> float:
        return xxh3_64_intdigest(id_.encode(), self._seed) / 2**64

    def add(self, id_: str, lot: float) -> bool:
        """Take the stream's next image. Returns whether it may be drawn."""
        stretch = self._stretches[-1]
        stretch.size += 1
        if lot >= stretch.limit:
            return False
        insort(stretch.lots, (lot, stretch.start + stretch.size - 1, id_))
        if len(stretch.lots) > _MOST_LOTS:
            stretch.limit = stretch.lots.pop()[0]
        return lot < stretch.limit

    def ids(self) -> set[str]:
        """The images that may yet be drawn."""
        return {id_ for stretch in self._stretches for *_, id_ in stretch.lots}

    def cut(self, until: int) -> None:
        """Make the first `until` images of the stream ready to be drawn from, as far as earlier cuts allow."""
        stretches = self._stretches
        if (last := stretches[-1]).size:
            is_idle = len(stretches) > 1 and not (before := stretches[-2]).drawn and len(before.lots) == _MOST_LOTS
            stretches.append(_Stretch(last.start + last.size, before.limit if is_idle else self._most))
        merged = stretches[:1]
        for stretch in stretches[1:-1]:
            previous = merged[-1]
            is_ready, was_ready = (one.start + one.size <= until for one in (stretch, previous))
            if previous.drawn or stretch.drawn or not (is_ready and was_ready):
                merged.append(stretch)
                continue
            previous.size, previous.limit = previous.size + stretch.size, min(previous.limit, stretch.limit)
            previous.lots = sorted(previous.lots + stretch.lots)
            previous.trim()
        stale = [stretch.start for stretch in merged if stretch.drawn][:-_MOST_DRAWN_STRETCHES]
        self._stretches = [stretch for stretch in merged if stretch.start not in stale] + stretches[1:][-1:]

    def upcoming(self, until: int) -> Iterator[tuple[str, tuple[int, int, float]]]:
        """The next audits among the first `until` images, each with its stretch's start and size, and its chance."""
        turns = (
            [((one.drawn + at + 0.5) / one.size, one.start, one.size, lot[2]) for at, lot in enumerate(one.lots)]
            for one in self._stretches[:-1]
            if one.start + one.size <= until
        )
        return ((id_, (start, size, turn + 0.5 / size)) for turn, start, size, id_ in heapq.merge(*turns))

    def note_drawn(self, id_: str, start: int, size: int) -> None:
        for at, stretch in enumerate(self._stretches[:-1]):
            if stretch.start != start:
                continue
            if stretch.size > size:  # Later images were merged in after this audit was offered.
                later = [lot for lot in stretch.lots if lot[1] >= start + size]
                self._stretches.insert(at + 1, _Stretch(start + size, stretch.limit, stretch.size - size, 0, later))
                stretch.size = size
            stretch.drawn += 1
            stretch.lots = [lot for lot in stretch.lots if lot[2] != id_ and lot[1] < start + size]

    def state_dict(self) -> list[dict[str, Any]]:
        return [vars(stretch) | {"lots": list(stretch.lots)} for stretch in self._stretches]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._stretches = [_Stretch(**one) for one in state]
        for stretch in self._stretches:
            stretch.lots = [(lot, number, id_) for lot, number, id_ in stretch.lots]

    def begin_at(self, images: int) -> None:
        """The run has had this many images, none of which can be drawn."""
        self._stretches = [_Stretch(images, self._most)]
