"""Adds two files to a recording: the settings that replay it as it ran, and a grid of other delays and budgets."""

import json
from pathlib import Path
from typing import Any

import tomli_w

from lookback.core.formats.recording import GRID_FILE, RECORDING_FILE, SETTINGS_FILE
from lookback.core.settings.defaults import latest_edition
from lookback.core.settings.identity import settings_identity
from lookback.core.settings.loading import departures, flatten
from lookback.core.settings.schema import Settings
from lookback.producers.recorder import Stretch

_SCALES = [0, 0.25, 0.5, 1, 2]
_BUDGET_SHARES = (0.25, 1, 4)
"""Multiples of the smallest budget that uses every label, in full batches."""
_GRID_NOTE = """\
# What would faster labels or another budget buy? `delay_options.scale` multiplies every recorded delay.
# The budgets, in updates per tick, lie around the one that just uses every label, and include the run's own.
"""


def write_what_if(folder: Path, settings: Settings, stretch: Stretch) -> None:
    edition, own = _learning_settings(settings)
    about = json.loads((folder / RECORDING_FILE).read_bytes()) | {"defaults": edition}
    (folder / RECORDING_FILE).write_text(json.dumps(about, indent=2), encoding="utf-8")
    (folder / SETTINGS_FILE).write_text(tomli_w.dumps(own), encoding="utf-8")
    ticks = (stretch.last - stretch.first) / settings.tick_length + 1
    enough = stretch.labeled / settings.batch / ticks
    budgets = {float(f"{enough * share:.2g}") for share in _BUDGET_SHARES} | {float(settings.updates_per_tick)}
    grid = {
        "seeds": 3,
        "settings": {name: value for name, value in own.items() if name != "budget"},
        "grid": {"delay_options": {"scale": _SCALES}, "budget": sorted(budgets)},
    }
    (folder / GRID_FILE).write_text(_GRID_NOTE + tomli_w.dumps(grid), encoding="utf-8")


def _learning_settings(settings: Settings) -> tuple[int, dict[str, Any]]:
    """The edition of the defaults nearest to these settings, and the differences from it that affect results."""
    matter = {*settings_identity(settings), "strategy_options"} - {"live"}
    own = {edition: departures(settings, edition, matter) for edition in range(latest_edition(), -1, -1)}
    return min(own.items(), key=lambda item: _distance(flatten(item[1])))


def _distance(values: dict[str, Any]) -> tuple[bool, int]:
    """TOML has no null, so an edition that needs one is the last choice."""
    return None in values.values(), len(values)
