"""What all races share: taking turns, and what they find."""

import math
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Track(NamedTuple):
    scratch: Path
    rounds: int
    mnist: str
    photos: str | None

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def in_turns(self, *runners: Callable[[], T]) -> list[list[T]]:
        """Each runner's result in each round. Each round starts with another, so that none always runs warm."""
        results: list[list[T]] = [[] for _ in runners]
        for number in range(self.rounds):
            for turn in range(number, number + len(runners)):
                results[turn % len(runners)].append(runners[turn % len(runners)]())
        return results


class Finding(NamedTuple):
    measure: str
    values: Sequence[float]
    """One for each round."""
    detail: str
    least: float = 0
    most: float = math.inf
    aim: tuple[float, float] = (0, math.inf)
    """The least and the most that is hoped for. Missing it fails nothing."""

    @property
    def is_missed(self) -> bool:
        return not self.least <= median(self.values) <= self.most

    def __str__(self) -> str:
        figure = f"{median(self.values):.3g} ({min(self.values):.3g} to {max(self.values):.3g})"
        verdicts = filter(None, [self._verdict("", self.least, self.most), self._verdict("an aim of ", *self.aim)])
        return f"| {self.measure} | {figure} | {'; '.join(verdicts)} | {self.detail} |"

    def _verdict(self, kind: str, least: float, most: float) -> str:
        bound = f"at least {least:g}" if least else f"at most {most:.3g}" if most < math.inf else ""
        return bound and f"{'met' if least <= median(self.values) <= most else '**missed**'}: {kind}{bound}"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [one / other for one, other in zip(above, below, strict=True)]


def against(one: Iterable[float], other: Iterable[float], unit: str, digits: int = 1) -> str:
    return f"{median(one):,.{digits}f} against {median(other):,.{digits}f} {unit}"


def require(is_right: object, fault: str) -> None:
    """A time counts only if the work was done."""
    if not is_right:
        sys.exit(f"Wrong output: {fault}.")
