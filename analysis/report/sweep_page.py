"""The page of a sweep: means and paired differences, then curves for each combination of the other axes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from lookback.analysis.report import chart_style
from lookback.analysis.report.comparison import COMPARED, compare_curves
from lookback.analysis.report.page import MEASURES, Column, Item, Page, Section, Table, known_measures
from lookback.analysis.report.run_page import IRRELEVANT, MAIN_SETTINGS, flat_settings, settings_table
from lookback.analysis.report.sweep_answer import verdict
from lookback.analysis.report.sweep_trends import trends
from lookback.analysis.runs.curves import Curve, read_curve
from lookback.analysis.runs.database import open_database
from lookback.analysis.sweeps.doubling import described, doublings
from lookback.analysis.sweeps.filter import Selection
from lookback.analysis.sweeps.sweep import (
    UNEVEN_SEEDS,
    Cell,
    as_listed,
    as_text,
    asks,
    compared_axis,
    has_uneven_seeds,
    result_file,
    with_repair,
)
from lookback.analysis.text import counted, mean_and_sd, slugs
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE

_MOST_DRAWN = 16
_MOST_ANSWERS = 9
_MOST_ROWS = 200
_SPREAD = "online_accuracy blind_accuracy final_accuracy seen_average all_average anytime_average forgetting"
_MEAN_SD = "_percent_mean_and_sd"
_READERS = 3  # Read several runs at once, because a small run leaves DuckDB's own threads mostly idle.

Row = dict[str, Any]
Values = tuple[str, ...]


def report_sweep(selection: Selection, baseline: str | None) -> Page:
    return _SweepPage(selection, baseline).page()


class _SweepPage:
    """Each value of the compared axis is drawn as a line. Each combination of the other axes gets a panel."""

    def __init__(self, selection: Selection, baseline: str | None) -> None:
        self._sweep = sweep = selection.sweep
        self._selection, self._fixed = selection, selection.fixed
        self._axis = compared_axis(sweep.axes)
        self._others = [axis for axis in sweep.axes if axis != self._axis]
        self._names = list(dict.fromkeys(self._line(cell.values) for cell in sweep.cells))
        if baseline is not None and (baseline := as_listed(baseline, self._names)) not in self._names:
            raise LookbackError(f"--baseline {baseline} is not among the runs compared: {', '.join(self._names)}.")
        self._baseline = baseline
        self._pens = chart_style.pens(selection.every_value.get(self._axis or "", self._names))
        self._done = [cell for cell in sweep.cells if cell.status == "done"]
        self._compared = COMPARED + " labeled balanced_accuracy audit_accuracy" * asks(sweep)
        self._panels: dict[Values, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
        with ThreadPoolExecutor(_READERS) as readers:
            for cell, curve in zip(self._done, readers.map(_read_curve, self._done), strict=True):
                self._panels[self._panel(cell.values)][self._line(cell.values)].append(curve)

    def page(self) -> Page:
        means, shared = self._means(), self._shared_settings()
        main = [name for name in shared if name.partition("_options.")[0] in MAIN_SETTINGS]
        reference = settings_table(shared, main, "The settings that all these runs share. The main ones come first.")
        sections = [
            Section("Means over seeds", list(self._mean_tables(means))),
            Section("Paired differences", list(self._paired_tables())),
            Section("More labels", list(map(described, doublings(self._sweep)))),
            Section("Failed runs", list(self._failures())),
            Section("Accuracy against a setting", trends(self._selection, means)),
            *self._curve_sections(),
            Section("Settings", [reference] if shared else []),
        ]
        title = f"Sweep {self._sweep.path.resolve().name}"
        subtitle = f"All runs have {'; '.join(f'{name} = {shared[name]}' for name in main)}." if main else ""
        sections = [section for section in sections if section.items]
        return Page(title, list(self._answer()), sections, list(self._warnings()), subtitle=subtitle)

    def _line(self, values: Row) -> str:
        return as_text(values[self._axis]) if self._axis else "Mean"

    def _panel(self, values: Row) -> Values:
        return tuple(as_text(values[axis]) for axis in self._others)

    def _describe(self, panel: Values) -> dict[str, str]:
        return self._fixed | dict(zip(self._others, panel, strict=True))

    def _title(self, panel: Values) -> str:
        return ", ".join(f"{axis} = {value}" for axis, value in self._describe(panel).items())

    def _with_text_axes(self, rows: Sequence[Row]) -> list[Row]:
        return [row | {axis: as_text(row[axis]) for axis in self._sweep.axes} for row in rows]

    def _axis_columns(self) -> list[Column]:
        return [Column(axis, axis) for axis in (*self._others, self._axis) if axis]

    def _means(self) -> list[Row]:
        if not self._done:
            return []
        rows = self._with_text_axes(self._sweep.means("online_accuracy").to_pylist())
        for measure in self._compared.split() & self._done[0].summary.keys():
            for row, found in zip(rows, self._sweep.means(measure).to_pylist(), strict=True):
                row |= {measure: found["mean"], measure + _MEAN_SD: mean_and_sd(found["mean"], found["sd"])}
        for row in rows:
            curves = self._panels.get(self._panel(row), {}).get(self._line(row), [])
            shares = [share for curve in curves if (share := curve.past_task_share) is not None]
            row |= {"online_accuracy": row["mean"], "online_accuracy" + _MEAN_SD: mean_and_sd(row["mean"], row["sd"])}
            row["past_task_share"] = fmean(shares) if shares else None
        return rows

    def _mean_tables(self, means: list[Row]) -> Iterator[Item]:
        if not means:
            return
        interval = [MEASURES["online_accuracy"], Column("low", "95% interval", "share", until="high")]
        columns = [
            *self._axis_columns(),
            Column("runs", "Runs", "count"),
            *interval,
            *known_measures(means, self._compared),
        ]
        caption = "Online accuracy with its 95% interval, beside the blind baseline and the holdout measures."
        yield Table("means", caption, columns, means, _MOST_ROWS, in_one_piece=True)
        spreads = [
            Column(column.key + _MEAN_SD, f"{column.title} (%)", "spread") for column in known_measures(means, _SPREAD)
        ]
        columns = [*self._axis_columns(), Column("runs", "Runs", "count"), *spreads]
        yield Table(
            "mean-and-sd", "Mean ± standard deviation, in percent.", columns, means, shown=None, in_one_piece=True
        )
        runs = self._with_text_axes(self._sweep.table().to_pylist())
        columns = [Column("seed", "Seed"), Column("status", "Status"), *known_measures(runs, " ".join(MEASURES))]
        yield Table("runs", "Every run.", [*self._axis_columns(), *columns], runs, shown=None)

    def _paired_tables(self) -> Iterator[Item]:
        if not self._axis or len(self._names) < 2 or not self._done:
            return
        baseline = self._baseline or self._names[0]
        paired = {(self._panel(cell.values), cell.seed) for cell in self._done if self._line(cell.values) == baseline}
        if alone := sum((self._panel(cell.values), cell.seed) not in paired for cell in self._done):
            yield (
                f"No pair for {counted(alone, 'run')}, as the baseline's run ({self._axis} = {baseline}) failed or "
                "has not run. Run the sweep again, or choose another with --baseline."
            )
        yield "Runs with one seed are compared pair by pair. An interval that leaves out zero is unlikely to be chance."
        columns = [*self._axis_columns(), Column("baseline", "Baseline"), Column("pairs", "Pairs", "count")]
        columns += [Column("difference", "Points", "difference"), Column("low", "95% interval", "difference", "high")]
        for measure, name in (("online_accuracy", "online accuracy"), ("final_accuracy", "final holdout accuracy")):
            rows = self._with_text_axes(self._sweep.paired(measure, self._axis, self._baseline).to_pylist())
            if any(row["pairs"] for row in rows):
                stem = f"paired-{measure.replace('_', '-')}"
                yield Table(
                    stem, f"Difference from the baseline in {name}, in percentage points.", columns, rows, _MOST_ROWS
                )

    def _failures(self) -> Iterator[Item]:
        if failed := [cell for cell in self._sweep.cells if cell.status == "failed"]:
            rows = self._with_text_axes(
                [
                    cell.values
                    | {"seed": cell.seed, "error": cell.error, "details": str(result_file(Path(), cell.path.name))}
                    for cell in failed
                ]
            )
            columns = [
                *self._axis_columns(),
                Column("seed", "Seed"),
                Column("error", "Error"),
                Column("details", "Details in"),
            ]
            yield Table("failed", "Running the sweep again retries them.", columns, rows, _MOST_ROWS)

    def _curve_sections(self) -> Iterator[Section]:
        drawn = list(self._panels)[:_MOST_DRAWN]
        stems = slugs(["_".join(f"{axis}-{value}" for axis, value in sorted(self._describe(p).items())) for p in drawn])
        for panel, stem in zip(drawn, stems, strict=True):
            title = self._title(panel)
            items = compare_curves(self._panels[panel], self._pens, f"_{stem}" if title else "", title, self._axis)
            yield Section(title or "Accuracy over time", list(items))

    def _warnings(self) -> Iterator[str]:
        cells = self._sweep.cells
        for status, remedy in (
            ("failed", "They are named below"),
            ("pending", "Running the sweep again finishes them"),
        ):
            if count := sum(cell.status == status for cell in cells):
                yield f"{status.capitalize()}, and left out: {count:,} of {counted(len(cells), 'run')}. {remedy}."
        if has_uneven_seeds(self._sweep):
            yield UNEVEN_SEEDS
        if len(self._panels) > _MOST_DRAWN:
            yield f"Curves are drawn for {_MOST_DRAWN} of {len(self._panels)} combinations. Choose others with --where."

    def _answer(self) -> Iterator[str]:
        if not self._panels:
            yield "No run of this sweep has finished."
        for panel in list(self._panels)[:_MOST_ANSWERS]:
            results: dict[str, dict[int, Row]] = {}
            for cell in self._sweep.cells:
                if self._panel(cell.values) == panel:
                    by_seed = results.setdefault(self._line(cell.values), {})
                    if cell.summary.get("online_accuracy") is not None:
                        by_seed[cell.seed] = cell.summary
            if any(results.values()):
                said = verdict(self._axis, results)
                yield f"{title}: {said}" if (title := self._title(panel)) else said
        if len(self._panels) > _MOST_ANSWERS:
            yield f"The table has {counted(len(self._panels) - _MOST_ANSWERS, 'more combination')}."

    def _shared_settings(self) -> dict[str, str]:
        """The settings that all finished runs share. An axis is left out even if only one of its values has run."""
        cells, every = self._sweep.cells, [flat_settings(cell.run.settings) for cell in self._done]
        varied = {axis for axis in self._sweep.axes if len({as_text(cell.values[axis]) for cell in cells}) > 1}
        return {
            name: self._fixed.get(name, value)
            for name, value in (every[0] if every else {}).items()
            if name not in (*varied, *IRRELEVANT, "seed") and all(found.get(name) == value for found in every)
        }


def _read_curve(cell: Cell) -> Curve:
    if not (cell.path / RUN_FILE).exists():
        raise LookbackError(f"The run in {cell.path} is gone. Delete what is left of it and run the sweep again.")
    try:
        with open_database(cell.run.path, finished=True) as database:
            return read_curve(database)
    except LookbackError as error:
        raise LookbackError(with_repair(error, cell.path)) from None
