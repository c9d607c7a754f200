"""Narrows a sweep to the runs that `--where` names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lookback.analysis.sweeps.sweep import Cell, Sweep, as_listed, as_text, narrowed, read_cells
from lookback.core.errors import LookbackError


class Selection(NamedTuple):
    sweep: Sweep
    """The sweep, with only the chosen cells."""
    fixed: dict[str, str]
    """The grid's axes that have one value in the whole sweep, as after `lookback sweep --only`."""
    every_value: dict[str, list[str]]
    """Each axis's values before filtering. Colours are assigned from these, so that filtering does not change them."""


def select(folder: Path, conditions: Sequence[str]) -> Selection:
    """Keep the cells that have, for each setting named, one of the values named."""
    sweep = Sweep(folder)
    every = {axis: list(dict.fromkeys(as_text(cell.values[axis]) for cell in sweep.cells)) for axis in sweep.axes}
    listed: dict[str, object] = next((cell["values"] for cell in read_cells(folder)), {})
    fixed = {axis: as_text(value) for axis, value in listed.items() if axis not in every}
    seeds = list(dict.fromkeys(str(cell.seed) for cell in sweep.cells))
    choices = every | {axis: [value] for axis, value in fixed.items()} | {"seed": seeds}

    wanted: dict[str, set[str]] = defaultdict(set)
    for condition in conditions:
        setting, _, text = (part.strip() for part in condition.partition("="))
        if not text:
            raise LookbackError(f"--where takes SETTING=VALUE, as in --where strategy=edr,rer, not {condition!r}.")
        if setting not in choices:
            raise LookbackError(f"{setting!r} is not an axis of {folder}. Choose one of: {', '.join(choices)}.")
        wanted[setting].update(_split(setting, text, choices[setting]))

    def is_wanted(cell: Cell) -> bool:
        found = fixed | cell.values | {"seed": cell.seed}
        return all(as_text(found[key]) in values for key, values in wanted.items())

    sweep = narrowed(sweep, is_wanted)
    if wanted and not sweep.cells:
        raise LookbackError(f"No run in {folder} meets every --where. Leave one out.")
    return Selection(sweep, fixed, every)


def _split(setting: str, text: str, choices: Sequence[str]) -> list[str]:
    """Split at commas, but not at those inside a value.

    >>> _split("delay", "none,paper:p=0.4,d=100", ["none", "paper:p=0.4", "paper:p=0.4,d=100"])
    ['none', 'paper:p=0.4,d=100']
    """
    values = []
    while text:
        first, comma, rest = text.partition(",")
        text = as_listed(first, choices) + comma + rest
        value = max((choice for choice in choices if f"{text},".startswith(f"{choice},")), key=len, default=None)
        if value is None:
            raise LookbackError(f"No run has {setting} {text!r}. Choose from: {', '.join(choices)}.")
        values.append(value)
        text = text[len(value) + 1 :].lstrip()
    return values
