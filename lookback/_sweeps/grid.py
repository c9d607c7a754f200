"""A grid: the settings that all runs share, the settings that vary, and the seeds."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lookback.analysis.sweeps.sweep import as_text
from lookback.core.errors import LookbackError
from lookback.core.formats.recording import GRID_FILE, is_recording, recorded_edition
from lookback.core.formats.run_file import RUN_FILE
from lookback.core.settings.defaults import latest_edition
from lookback.core.settings.loading import flatten, given_settings, read_toml
from lookback.core.settings.resuming import settings_in_edition
from lookback.core.settings.schema import Settings

_READY = Path(__file__).with_name("grids")
_MOST_RUNS = 100_000
_NOT_SWEPT = {
    "seed": "Give the seeds as `seeds = 5` or `seeds = [0, 3]` at the top of the grid, or with --seeds.",
    "out": "The sweep names each run's folder, inside its own --out.",
    "live": "A sweep replays data. Remove it.",
    "watch": "A sweep replays data. Remove it.",
    "broker": "A sweep's runs use no broker, and predict the same without one. Remove it.",
}

Seeds = int | str | Sequence[int]


@dataclass(frozen=True)
class Grid:
    shared: dict[str, Any]
    axes: dict[str, list[Any]]
    seeds: list[int]
    folders: dict[str, str] = field(default_factory=dict)
    """The folder to read for each of the grid's data names. Results still show the name."""
    edition: int = field(default_factory=latest_edition)
    """The edition of the defaults that fills in what the grid leaves out."""

    def __post_init__(self) -> None:
        for name, remedy in _NOT_SWEPT.items():
            if name in self.shared or name in self.axes:
                raise LookbackError(f"A sweep cannot set {name!r}. {remedy}")
        runs = len(self.seeds)
        for name, values in self.axes.items():
            if not isinstance(values, list) or not values:
                raise LookbackError(
                    f"The grid gives {name} as {values!r}. List its values in square brackets, "
                    "or move it to [settings] if it does not vary."
                )
            if name in self.shared:
                raise LookbackError(f"{name} is under both [settings] and [grid]. Keep one.")
            runs *= len(values)
        if runs > _MOST_RUNS:
            raise LookbackError(f"The grid has {runs:,} runs, and the limit is {_MOST_RUNS:,}. Split it up.")

    def fixing(self, settings: Mapping[str, Any]) -> "Grid":
        """A copy that gives every run these settings, in place of any axis of the same name."""
        fixed = plain_settings(settings)
        axes = {name: values for name, values in self.axes.items() if name not in fixed}
        return replace(self, shared=self.shared | fixed, axes=axes)

    def reading(self, folders: Mapping[str, str | os.PathLike[str]]) -> "Grid":
        names = list(map(as_text, self.axes.get("data", [self.shared.get("data", "sample")])))
        if unknown := [name for name in folders if name not in names]:
            raise LookbackError(f"The grid has no data named {unknown[0]!r}. It has: {', '.join(names)}.")
        return replace(self, folders={name: os.fspath(folder) for name, folder in folders.items()})

    def narrowed(self, only: Mapping[str, Sequence[Any]], seeds: Seeds | None) -> "Grid":
        """A copy with only these values on these axes, and with these seeds."""
        axes = dict(self.axes)
        for name, given in plain_settings(only).items():
            wanted = given if isinstance(given, list) else [given]
            if name not in axes:
                raise LookbackError(f"The grid does not vary {name!r}. It varies: {', '.join(axes) or 'nothing'}.")
            known, texts = list(map(as_text, axes[name])), list(map(as_text, wanted))
            if unknown := [text for text in texts if text not in known]:
                raise LookbackError(f"The grid has no {name} {unknown[0]!r}. It has: {'; '.join(known)}.")
            axes[name] = [value for value in axes[name] if as_text(value) in texts]
        return replace(self, axes=axes, seeds=self.seeds if seeds is None else parse_seeds(seeds))

    def combinations(self) -> list[dict[str, Any]]:
        return [dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values())]

    def data_label(self, values: Mapping[str, Any]) -> str:
        """The grid's name for one cell's data, whichever folder it is read from."""
        return as_text((self.shared | dict(values)).get("data", "sample"))

    def settings(self, values: Mapping[str, Any], seed: int) -> Settings:
        """One cell's settings. Variables are ignored, so that a grid means the same in every shell."""
        given = self.shared | dict(values) | {"seed": seed}
        if folder := self.folders.get(self.data_label(values)):
            given["data"] = folder
        return settings_in_edition(given_settings(given, variables=False), self.edition)


def load_grid(source: str | os.PathLike[str] | Mapping[str, Any]) -> Grid:
    """Read a ready grid by its name, a TOML file, a mapping shaped like one, or the one in a recording."""
    if not isinstance(source, Mapping) and is_recording(source):
        return load_grid(Path(source, GRID_FILE)).fixing({"data": source})
    document, place = (source, "The grid") if isinstance(source, Mapping) else (read_toml(_find(source)), source)
    for key, value in document.items():
        if key not in ("seeds", "settings", "grid"):
            raise LookbackError(
                f"{place} has {key!r} at its top, where only seeds, [settings] and [grid] belong. "
                "Put a setting that varies under [grid] and any other under [settings]."
            )
        if key != "seeds" and not isinstance(value, Mapping):
            raise LookbackError(f"{place} gives {key} a single value. Write [{key}], and settings on the lines below.")
    shared, axes = plain_settings(document.get("settings", {})), plain_settings(document.get("grid", {}))
    if "seeds" in shared or "seeds" in axes:
        raise LookbackError(
            f"{place} has seeds inside a section. Move that line to the top, above [settings] and [grid]."
        )
    if not document:
        raise LookbackError(f'{place} is empty. Give it a [grid] section with a line such as strategy = ["edr", "er"].')
    grid = Grid(shared, axes, parse_seeds(document.get("seeds", 1)))
    edition = None if isinstance(source, Mapping) else recorded_edition(Path(source))
    return grid if edition is None else replace(grid, edition=edition)


def parse_seeds(seeds: Seeds) -> list[int]:
    """The seeds that a count or a list stands for.

    >>> parse_seeds(3), parse_seeds("3"), parse_seeds([3]), parse_seeds("3-5,9")
    ([0, 1, 2], [0, 1, 2], [3], [3, 4, 5, 9])
    """
    spans: list[range] = []
    if type(seeds) is int or (isinstance(seeds, str) and seeds.strip().isdecimal()):
        spans = [range(int(seeds))]
    elif isinstance(seeds, str):
        parts = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in seeds.split(",")]
        spans = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    elif isinstance(seeds, Sequence):
        spans = [range(seed, seed + 1) if type(seed) is int and seed >= 0 else range(0) for seed in seeds]
    if not spans or not all(0 < span.stop - span.start <= _MOST_RUNS for span in spans):
        raise LookbackError(
            f"The seeds cannot be {seeds!r}. Give a count from 1 to {_MOST_RUNS:,}, or the seeds themselves: "
            "[0, 3] in a grid, 0,3 or 5-9 after --seeds."
        )
    return sorted(set(itertools.chain(*spans)))


def _find(source: str | os.PathLike[str]) -> Path:
    ready = {path.stem: path for path in sorted(_READY.glob("*.toml"))}
    if isinstance(source, str) and source in ready:
        return ready[source]
    if Path(source, RUN_FILE).exists():
        raise LookbackError(
            f"{source} is a run. To ask what if, save its stream with `lookback record`, and give that."
        )
    if not Path(source).exists():
        raise LookbackError(f"There is no grid {os.fspath(source)!r}. Give a TOML file, or one of: {', '.join(ready)}.")
    return Path(source)


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert settings from TOML or from Python to dotted keys and JSON values."""
    return flatten(to_jsonable_python(dict(settings), fallback=_from_array))


def _from_array(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise LookbackError(
        f"A setting cannot be {value!r}. Use text, numbers, truth values and lists of them; "
        'name a plug-in as "file.py:Class" or "module:Class".'
    )
