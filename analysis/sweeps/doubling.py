"""What twice the labels bought, in a sweep that varies the share of images that get one."""

from collections.abc import Iterator
from math import isclose
from typing import Any, NamedTuple

from lookback.analysis.sweeps.sweep import Sweep, as_text

ASKED, WITHHELD = "ask.share", "delay_options.never"


class Doubling(NamedTuple):
    others: dict[str, Any]
    """The values of the other axes."""
    axis: str
    before: float
    after: float
    """Two values of `axis`, of which the second gives twice the labels."""
    gain: float
    low: float | None
    high: float | None
    """The gain in online accuracy, paired by seed, with its 95% interval."""

    def points(self) -> str:
        """
        >>> Doubling({}, ASKED, 0.1, 0.2, 0.031, -0.002, 0.064).points()
        '+3.1 points (95% interval -0.2 to +6.4)'
        """
        if self.low is None or self.high is None:
            return f"{100 * self.gain:+.1f} points, on too few seeds for an interval"
        return f"{100 * self.gain:+.1f} points (95% interval {100 * self.low:+.1f} to {100 * self.high:+.1f})"


def doublings(sweep: Sweep) -> list[Doubling]:
    """Those from the fewest labels come first. Every run is scored against the truth, and so on the same images."""
    return [doubling for axis in (ASKED, WITHHELD) if axis in sweep.axes for doubling in _along(sweep, axis)]


def described(doubling: Doubling) -> str:
    where = "".join(f", {axis} = {as_text(value)}" for axis, value in doubling.others.items())
    return f"Twice the labels ({doubling.axis} {doubling.before:g} to {doubling.after:g}{where}): {doubling.points()}."


def _along(sweep: Sweep, axis: str) -> Iterator[Doubling]:
    values = {cell.values[axis] for cell in sweep.cells}
    if not all(type(value) in (int, float) for value in values):
        return
    shares = {value: value if axis == ASKED else 1 - value for value in values}
    for before in sorted(values, key=shares.__getitem__):
        for row in sweep.paired("online_accuracy", axis, before).to_pylist():
            if row["pairs"] and isclose(shares[row[axis]], 2 * shares[before]):
                others = {name: row[name] for name in sweep.axes if name != axis}
                yield Doubling(others, axis, before, row[axis], row["difference"], row["low"], row["high"])
