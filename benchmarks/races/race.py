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
    is_aim: bool = False
    """Missing an aim fails nothing."""

    @property
    def is_missed(self) -> bool:
        return not self.is_aim and not self._is_met

    @property
    def _is_met(self) -> bool:
        return self.least <= median(self.values) <= self.most

    def __str__(self) -> str:
        figure = f"{median(self.values):.3g} ({min(self.values):.3g} to {max(self.values):.3g})"
        bound = f"at least {self.least:g}" if self.least else f"at most {self.most:.3g}"
        target = f"{'met' if self._is_met else '**missed**'}: {'an aim of ' * self.is_aim}{bound}"
        return f"| {self.measure} | {figure} | {target} | {self.detail} |"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    return [one / other for one, other in zip(above, below, strict=True)]


def against(one: Iterable[float], other: Iterable[float], unit: str, digits: int = 1) -> str:
    return f"{median(one):,.{digits}f} against {median(other):,.{digits}f} {unit}"


def require(is_right: object, fault: str) -> None:
    """A time counts only if the work was done."""
    if not is_right:
        sys.exit(f"Wrong output: {fault}.")
