"""Reads a sweep folder: its cells, their means, and differences paired by seed.

`sweep.json` lists the cells. A cell named N has its run in `runs/N`. When that run ends, its summary or its error
is saved in `results/N.json`. A cell without a result is pending.
"""

import contextlib
import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Literal

import pyarrow as pa

from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.intervals import margin_95
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.formats.run_file import require_known_format

FORMAT = 1
SWEEP_FILE = "sweep.json"
UNEVEN_SEEDS = "Not all means are over the same seeds, so compare by the paired differences."

_INTERVAL = {"low": pa.float64(), "high": pa.float64()}


def run_folder(sweep: Path, name: str) -> Path:
    return sweep / "runs" / name


def result_file(sweep: Path, name: str) -> Path:
    return sweep / "results" / f"{name}.json"


def as_text(value: Any) -> str:
    """An axis value as a person types it.

    >>> [as_text(value) for value in ("edr", 0.25, 1.0, True)]
    ['edr', '0.25', '1', 'true']
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value)


def as_listed(text: str, choices: Sequence[str]) -> str:
    """A value that the user typed, spelled as the sweep spells it.

    >>> as_listed("1.0", ["0.5", "1"]), as_listed(".50", ["0.5", "1"]), as_listed("er", ["edr"])
    ('1', '0.5', 'er')
    """
    with contextlib.suppress(ValueError):
        if text not in choices and (number := as_text(float(text))) in choices:
            return number
    return text


def with_repair(error: LookbackError, run: Path) -> str:
    """The message of an error about one of a sweep's runs. For a damaged run, it adds how to redo it."""
    remedy = f" Or delete {run} and run the sweep again, which makes that run anew."
    return f"{error}{remedy if isinstance(error, DamagedRunError) else ''}"


def as_assignments(values: Mapping[str, Any]) -> str:
    """
    >>> as_assignments({"budget": 1.0, "strategy": "er"})
    'budget=1 strategy=er'
    """
    return " ".join(f"{name}={as_text(value)}" for name, value in values.items())


def compared_axis(axes: Sequence[str]) -> str | None:
    """The axis whose values are set against each other: the strategy, else the way of choosing, else the last."""
    return next((axis for axis in ("strategy", "ask.choose", *axes[-1:]) if axis in axes), None)


def read_cells(folder: Path) -> list[dict[str, Any]]:
    """The cells as `sweep.json` lists them."""
    path = folder / SWEEP_FILE
    try:
        listing = json.loads(path.read_bytes())
        require_known_format(listing["format"], path, FORMAT)
        return [{key: cell[key] for key in ("name", "values", "seed", "request")} for cell in listing["cells"]]
    except (FileNotFoundError, NotADirectoryError):
        raise LookbackError(
            f"{folder} is not a sweep folder: it has no {SWEEP_FILE}. Give the --out folder of a sweep."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise LookbackError(
            f"{path} is damaged ({error!r}). Delete it and run the sweep again; finished runs are reused."
        ) from None


def read_result(folder: Path, name: str) -> tuple[dict[str, Any], str | None]:
    """A cell's summary and its error. A pending cell has an empty summary and no error."""
    path = result_file(folder, name)
    try:
        result = json.loads(path.read_bytes())
        return dict(result["summary"]), result["error"]
    except FileNotFoundError:
        return {}, None
    except (ValueError, KeyError, TypeError) as error:
        return {}, f"{path} is damaged ({error!r}). Run the sweep again to rewrite it."


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    values: dict[str, Any]
    """The run's value on each axis."""
    seed: int
    path: Path
    summary: dict[str, Any] = field(repr=False)
    """What `Run.summary()` returned when the run ended. Empty unless the cell is done."""
    error: str | None

    @property
    def status(self) -> Literal["done", "failed", "pending"]:
        return "failed" if self.error else "done" if self.summary else "pending"

    @cached_property
    def run(self) -> Run:
        """Raises `LookbackError` if the run has not started."""
        return Run(self.path)


class Sweep:
    """A sweep folder, as it was when opened. It may be unfinished."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder)
        listed = read_cells(self.path)
        self.axes: list[str] = [
            axis
            for axis in (listed[0]["values"] if listed else ())
            if len({as_text(cell["values"][axis]) for cell in listed}) > 1
        ]
        """The settings that vary, other than the seed."""
        self.cells: list[Cell] = [
            Cell(
                {axis: cell["values"][axis] for axis in self.axes},
                cell["seed"],
                run_folder(self.path, cell["name"]),
                *read_result(self.path, cell["name"]),
            )
            for cell in listed
        ]

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r})"

    @staticmethod
    def is_sweep(folder: str | os.PathLike[str]) -> bool:
        return Path(folder, SWEEP_FILE).is_file()

    def table(self) -> pa.Table:
        """One row per run: the axes, `seed`, `status`, `error`, `path`, and each number of the summary."""
        columns = self._measures()
        rows = [
            cell.values
            | {"seed": cell.seed, "status": cell.status, "error": cell.error, "path": str(cell.path)}
            | {measure: cell.summary.get(measure) for measure in columns}
            for cell in self.cells
        ]
        kinds = {"seed": pa.int64(), "status": pa.string(), "error": pa.string(), "path": pa.string()}
        return self._arrow(rows, kinds | {measure: self._measure_type(measure) for measure in columns})

    def means(self, measure: str = "online_accuracy") -> pa.Table:
        """One row per combination: the axes, `runs`, `mean`, `sd`, and the mean's 95% interval, `low` to `high`."""
        rows = [
            values | mean_with_interval(list(by_seed.values())) for values, by_seed in self._groups(measure).values()
        ]
        kinds = {"runs": pa.int64(), "mean": pa.float64(), "sd": pa.float64()}
        return self._arrow(rows, kinds | _INTERVAL)

    def paired(self, measure: str = "online_accuracy", axis: str = "strategy", baseline: Any = None) -> pa.Table:
        """Each value of `axis` less `baseline` (by default its first value), between runs of the same seed.

        Columns: the axes, `baseline`, `pairs`, the mean `difference`, and its 95% interval, `low` to `high`.
        """
        baseline = self._baseline(axis, baseline)
        groups, rows = self._groups(measure), []
        for values, by_seed in groups.values():
            if as_text(values[axis]) != baseline:
                _, other = groups.get(_key(values | {axis: baseline}), ({}, {}))
                found = mean_with_interval([value - other[seed] for seed, value in by_seed.items() if seed in other])
                rows.append(
                    values | found | {"baseline": baseline, "pairs": found["runs"], "difference": found["mean"]}
                )
        kinds = {"baseline": pa.string(), "pairs": pa.int64(), "difference": pa.float64()}
        return self._arrow(rows, kinds | _INTERVAL)

    def _baseline(self, axis: str, baseline: Any) -> str:
        if axis not in self.axes:
            varied = f"Choose one of: {', '.join(self.axes)}." if self.axes else "Only the seed does."
            raise LookbackError(f"{axis!r} does not vary in {self.path}. {varied}")
        choices = list(dict.fromkeys(as_text(cell.values[axis]) for cell in self.cells))
        if baseline is not None and as_text(baseline) not in choices:
            raise LookbackError(f"No run in {self.path} has {axis} {baseline!r}. Choose one of: {', '.join(choices)}.")
        return choices[0] if baseline is None else as_text(baseline)

    def _measures(self) -> list[str]:
        names = {name: None for cell in self.cells for name, value in cell.summary.items() if _is_measure(value)}
        return list(names)

    def _measure_type(self, measure: str) -> pa.DataType:
        kinds = {type(cell.summary.get(measure)) for cell in self.cells} - {type(None)}
        return pa.int64() if kinds == {int} else pa.float64()

    def _groups(self, measure: str) -> dict[tuple[str, ...], tuple[dict[str, Any], dict[int, float]]]:
        """Each combination of axis values, with the measure of each seed that has it."""
        if (known := self._measures()) and measure not in known:
            raise LookbackError(f"There is no measure {measure!r}. Choose one of: {', '.join(known)}.")
        groups: dict[tuple[str, ...], tuple[dict[str, Any], dict[int, float]]] = {}
        for cell in self.cells:
            _, by_seed = groups.setdefault(_key(cell.values), (cell.values, {}))
            if (value := cell.summary.get(measure)) is not None:
                by_seed[cell.seed] = value
        return groups

    def _arrow(self, rows: Sequence[Mapping[str, Any]], kinds: Mapping[str, pa.DataType]) -> pa.Table:
        columns = {}
        for axis in self.axes:
            kind = _axis_type(cell.values[axis] for cell in self.cells)
            columns[axis] = pa.array([as_text(row[axis]) if kind == pa.string() else row[axis] for row in rows], kind)
        return pa.table(columns | {name: pa.array([row[name] for row in rows], kind) for name, kind in kinds.items()})


def narrowed(sweep: Sweep, keep: Callable[[Cell], bool]) -> Sweep:
    """A copy with only some cells. It keeps every axis, so that its tables have the same columns."""
    part = copy.copy(sweep)
    part.cells = list(filter(keep, sweep.cells))
    return part


def asks(sweep: Sweep) -> bool:
    """Whether the queue decided which labels came, in any finished run."""
    return any(cell.summary.get("audits") or cell.summary.get("chosen_labels") for cell in sweep.cells)


def has_uneven_seeds(sweep: Sweep) -> bool:
    """Whether the combinations that have results have them for different seeds."""
    seeds: dict[tuple[str, ...], set[int]] = {}
    for cell in sweep.cells:
        if cell.status == "done":
            seeds.setdefault(_key(cell.values), set()).add(cell.seed)
    return len(set(map(frozenset, seeds.values()))) > 1


def _key(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(as_text, values.values()))


def _is_measure(value: Any) -> bool:
    return value is None or type(value) in (int, float)


def _axis_type(values: Iterable[Any]) -> pa.DataType:
    """An axis's column type: text, unless all values are numbers or all are booleans.

    For example, a budget axis may hold both 0.25 and `20/s`.
    """
    kinds = set(map(type, values))
    if kinds == {bool}:
        return pa.bool_()
    return pa.int64() if kinds == {int} else pa.float64() if kinds <= {int, float} else pa.string()


def mean_with_interval(values: Sequence[float]) -> dict[str, Any]:
    """The mean with Student's 95% interval. One value has no spread, and so no interval."""
    count = len(values)
    if count < 2:
        return {"runs": count, "mean": fmean(values) if values else None, "sd": None, "low": None, "high": None}
    mean, spread = fmean(values), stdev(values)
    margin = float(margin_95(spread, count))
    return {"runs": count, "mean": mean, "sd": spread, "low": mean - margin, "high": mean + margin}
