"""Draws a random sample of the stream, of a size that is not known beforehand. This is a rule with no I/O.

The stream is cut into *stretches*. Each image gets a random lot, and a stretch gives up its images in the order of
their lots. So however many are drawn from it, each of its images had the same chance. The next audit comes from the
stretch in which one audit stands for the most images.
"""

import heapq
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_intdigest

_MOST_DRAWN_STRETCHES = 8


@dataclass
class _Stretch:
    start: int
    limit: float
    """Every image whose lot is below this is in `lots`, unless it has been drawn."""
    size: int = 0
    drawn: int = 0
    lots: list[tuple[float, int, str]] = field(default_factory=list)
    """In order: each image's lot, its number in the stream and its id."""

    @property
    def end(self) -> int:
        return self.start + self.size

    def part(self, start: int, end: int) -> "_Stretch":
        return _Stretch(start, self.limit, end - start, 0, [lot for lot in self.lots if start <= lot[1] < end])


class Audits:
    def __init__(self, seed: int, most: float, most_lots: int) -> None:
        """At most the share `most` of a stretch can be drawn, and no more than `most_lots` of its images."""
        self._seed, self._most, self._most_lots = xxh3_64_intdigest(b"audit", seed), most, most_lots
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
        if len(stretch.lots) > self._most_lots:
            stretch.limit = stretch.lots.pop()[0]
        return lot < stretch.limit

    def ids(self) -> set[str]:
        """The images that may yet be drawn."""
        return {id_ for stretch in self._stretches for *_, id_ in stretch.lots}

    def cut(self, until: int) -> None:
        """Make the first `until` images of the stream ready to be drawn from, as far as earlier cuts allow."""
        stretches = self._stretches
        if (last := stretches[-1]).size:
            is_idle = len(stretches) > 1 and not (before := stretches[-2]).drawn and len(before.lots) == self._most_lots
            stretches.append(_Stretch(last.end, before.limit if is_idle else self._most))
        merged = stretches[:1]
        for stretch in stretches[1:-1]:
            previous = merged[-1]
            if previous.drawn or stretch.drawn or stretch.end > until or previous.end != stretch.start:
                merged.append(stretch)
            else:
                merged[-1] = self._joined([previous, stretch])
        stale = [stretch.start for stretch in merged if stretch.drawn][:-_MOST_DRAWN_STRETCHES]
        self._stretches = [stretch for stretch in merged if stretch.start not in stale] + stretches[1:][-1:]

    def upcoming(self, until: int) -> Iterator[tuple[str, tuple[int, int, float]]]:
        """The next audits among the first `until` images, each with its stretch's start and size, and its chance."""
        turns = (
            [((one.drawn + at + 0.5) / one.size, one.start, one.size, lot[2]) for at, lot in enumerate(one.lots)]
            for one in self._stretches[:-1]
            if one.end <= until
        )
        return ((id_, (start, size, turn + 0.5 / size)) for turn, start, size, id_ in heapq.merge(*turns))

    def note_drawn(self, id_: str, start: int, size: int) -> None:
        """The stretch becomes the one from which the audit was offered, even if a merge or a restart came between."""
        end, stretches = start + size, self._stretches
        if not (places := [at for at, one in enumerate(stretches) if one.start < end and start < one.end]):
            return
        first, last = stretches[places[0]], stretches[places[-1]]
        drawn = self._joined([stretches[at] for at in places]).part(start, end)
        drawn.drawn = 1 + sum(stretches[at].drawn for at in places if stretches[at].start >= start)
        drawn.lots = [lot for lot in drawn.lots if lot[2] != id_]
        before = [first.part(first.start, start)] if first.start < start else []
        after = [last.part(end, max(last.end, end))] if last.end > end or last is stretches[-1] else []
        stretches[places[0] : places[-1] + 1] = [*before, drawn, *after]

    def _joined(self, stretches: list[_Stretch]) -> _Stretch:
        lots = sorted(lot for one in stretches for lot in one.lots)
        limit = min([one.limit for one in stretches] + [lot[0] for lot in lots[self._most_lots :][:1]])
        size = stretches[-1].end - stretches[0].start
        return _Stretch(stretches[0].start, limit, size, 0, [lot for lot in lots if lot[0] < limit])

    def state_dict(self) -> list[dict[str, Any]]:
        return [vars(stretch) | {"lots": list(stretch.lots)} for stretch in self._stretches]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self._stretches = [_Stretch(**one) for one in state]
        for stretch in self._stretches:
            stretch.lots = [(lot, number, id_) for lot, number, id_ in stretch.lots]

    def begin_at(self, images: int) -> None:
        """The run has had this many images, none of which can be drawn."""
        self._stretches = [_Stretch(images, self._most)]
