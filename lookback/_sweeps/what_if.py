"""The second sweep of a recording: the run as it was, with all, half and a quarter of its labels."""

from dataclasses import replace

from lookback._sweeps.grid import Grid
from lookback.analysis.sweeps.doubling import ASKED, WITHHELD

FOLDER = "fewer-labels"
"""It lies in the folder of the first sweep."""


def fewer_labels(grid: Grid, budget: float) -> Grid | None:
    """`budget` is the recorded run's. None if the grid itself withholds labels."""
    if grid.shared.keys() & {ASKED, WITHHELD}:
        return None
    return replace(grid, shared=grid.shared | {"budget": budget}, axes={WITHHELD: [0, 0.5, 0.75]})
