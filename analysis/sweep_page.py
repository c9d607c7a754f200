"""The page of a sweep: means and paired differences, then curves for each combination of the other axes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any

from lookback.analysis import drawing
from lookback.analysis.comparison import COMPARED, compare_curves
from lookback.analysis.curves import Curve, read_curve
from lookback.analysis.database import open_database
from lookback.analysis.page import MEASURES, Column, Item, Page, Section, Table, known_measures
from lookback.analysis.sweep import Cell, as_text, compared_axis
from lookback.analysis.sweep_filter import Selection
from lookback.analysis.text import counted, mean_and_sd, percent, slugs
from lookback.core.errors import LookbackError

_MOST_DRAWN = 16
_MOST_ANSWERS = 9
_MOST_ROWS = 200
_SPREAD = "online_accuracy blind_accuracy final_accuracy seen_average all_average anytime_average forgetting"
_READERS = 3  # A small run leaves DuckDB's own threads mostly idle.

Row = dict[str, Any]
Values = tuple[str, ...]


def report_sweep(selection: Selection, baseline: str | None) -> Page:
    return _SweepPage(selection, baseline).page()


class _SweepPage:
    """A line is one value of `axis`. A panel is one combination of the other axes."""

    def __init__(self, selection: Selection, baseline: str | None) -> None:
        self._sweep = sweep = selection.sweep
        self._fixed = selection.fixed
        self._axis = compared_axis(sweep.axes)
        self._others = [axis for axis in sweep.axes if axis != self._axis]
        self._names = list(dict.fromkeys(self._line(cell.values) for cell in sweep.cells))
        if baseline is not None and baseline not in self._names:
            raise LookbackError(f"--baseline {baseline} is not among the runs compared: {', '.join(self._names)}.")
        self._baseline = baseline
        self._pens = drawing.pens(selection.every_value.get(self._axis or "", self._names))
        self._done = [cell for cell in sweep.cells if cell.status == "done"]
        self._panels: dict[Values, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
        with ThreadPoolExecutor(_READERS) as readers:
            for cell, curve in zip(self._done, readers.map(_read_curve, self._done), strict=True):
                self._panels[self._panel(cell.values)][self._line(cell.values)].append(curve)

    def page(self) -> Page:
        means = self._means()
        sections = [
            Section("Means over seeds", list(self._mean_tables(means))),
            Section("Paired differences", list(self._paired_tables())),
            Section("Failed runs", list(self._failures())),
            *self._curve_sections(),
        ]
        title = f"Sweep {self._sweep.path.resolve().name}"
        return Page(title, list(self._answer(means)), [s for s in sections if s.items], list(self._warnings()))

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
        for measure in COMPARED.split() & self._done[0].summary.keys():
            for row, found in zip(rows, self._sweep.means(measure).to_pylist(), strict=True):
                row |= {measure: found["mean"], f"{measure}_spread": mean_and_sd(found["mean"], found["sd"])}
        for row in rows:
            curves = self._panels.get(self._panel(row), {}).get(self._line(row), [])
            shares = [share for curve in curves if (share := curve.past_task_share) is not None]
            row |= {"online_accuracy": row["mean"], "online_accuracy_spread": mean_and_sd(row["mean"], row["sd"])}
            row["past_task_share"] = fmean(shares) if shares else None
        return rows

    def _mean_tables(self, means: list[Row]) -> Iterator[Item]:
        if not means:
            return
        interval = [MEASURES["online_accuracy"], Column("low", "95% from", "share"), Column("high", "to", "share")]
        columns = [*self._axis_columns(), Column("runs", "Runs", "count"), *interval, *known_measures(means, COMPARED)]
        caption = "Online accuracy with its 95% interval, beside the blind baseline and the holdout measures."
        yield Table("means", caption, columns, means, _MOST_ROWS)
        spreads = [Column(f"{column.key}_spread", column.title) for column in known_measures(means, _SPREAD)]
        columns = [*self._axis_columns(), Column("runs", "Runs", "count"), *spreads]
        yield Table("mean-and-sd", "Mean ± standard deviation, in percent.", columns, means, shown=0)
        runs = self._with_text_axes(self._sweep.table().to_pylist())
        columns = [Column("seed", "Seed"), Column("status", "Status"), *known_measures(runs, " ".join(MEASURES))]
        yield Table("runs", "Every run.", [*self._axis_columns(), *columns], runs, shown=0)

    def _paired_tables(self) -> Iterator[Item]:
        if not self._axis or len(self._names) < 2 or not self._done:
            return
        yield "Runs with one seed are compared pair by pair. An interval that leaves out zero is unlikely to be chance."
        columns = [*self._axis_columns(), Column("baseline", "Baseline"), Column("pairs", "Pairs", "count")]
        columns += [
            Column(key, title, "difference")
            for key, title in (("difference", "Points"), ("low", "95% from"), ("high", "to"))
        ]
        for measure, name in (("online_accuracy", "online accuracy"), ("final_accuracy", "final holdout accuracy")):
            rows = self._with_text_axes(self._sweep.paired(measure, self._axis, self._baseline).to_pylist())
            if any(row["pairs"] for row in rows):
                stem = f"paired-{measure.replace('_', '-')}"
                yield Table(stem, f"Difference from the baseline in {name}, in points.", columns, rows, _MOST_ROWS)

    def _failures(self) -> Iterator[Item]:
        if failed := [cell for cell in self._sweep.cells if cell.status == "failed"]:
            rows = self._with_text_axes([cell.values | {"seed": cell.seed, "error": cell.error} for cell in failed])
            columns = [*self._axis_columns(), Column("seed", "Seed"), Column("error", "Error")]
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
        if len(self._panels) > _MOST_DRAWN:
            yield f"Curves are drawn for {_MOST_DRAWN} of {len(self._panels)} combinations. Choose others with --where."

    def _answer(self, means: list[Row]) -> Iterator[str]:
        if not self._panels:
            yield "No run of this sweep has finished."
        for panel in list(self._panels)[:_MOST_ANSWERS]:
            rows = [row for row in means if self._panel(row) == panel and row["mean"] is not None]
            if rows:
                rows.sort(key=lambda row: -row["mean"])
                verdict = self._verdict(panel, rows)
                if (blind := rows[0].get("blind_accuracy")) is not None and blind >= rows[0]["mean"]:
                    verdict += f" Nothing here beats the blind baseline's {percent(blind)}."
                yield f"{title}: {verdict}" if (title := self._title(panel)) else verdict
        if len(self._panels) > _MOST_ANSWERS:
            yield f"The table has {counted(len(self._panels) - _MOST_ANSWERS, 'more combination')}."

    def _verdict(self, panel: Values, ranked: list[Row]) -> str:
        best, leader = percent(ranked[0]["mean"]), self._line(ranked[0])
        if not self._axis or len(ranked) == 1:
            whose = f" of {leader}" if self._axis else ""
            return f"Mean online accuracy{whose} is {best}, over {counted(ranked[0]['runs'], 'run')}."
        second, named = self._line(ranked[1]), "" if self._axis == "strategy" else f"{self._axis} "
        pair = next(
            row
            for row in self._sweep.paired("online_accuracy", self._axis, second).to_pylist()
            if self._panel(row) == panel and self._line(row) == leader
        )
        if pair["low"] is None:
            lead = f"ahead of {second} at {percent(ranked[1]['mean'])}, on too few seeds for an interval"
        else:
            doubt = "" if pair["low"] > 0 or pair["high"] < 0 else ", which may be chance"
            interval = f"95% interval {pair['low'] * 100:.1f} to {pair['high'] * 100:.1f}"
            shared = "" if pair["pairs"] == ranked[0]["runs"] == ranked[1]["runs"] else " on the seeds they share"
            lead = f"{pair['difference'] * 100:.1f} points above {second}{shared} ({interval}){doubt}"
        last = f" {self._line(ranked[-1])} is last, at {percent(ranked[-1]['mean'])}." if len(ranked) > 2 else ""
        return f"{named}{leader} leads with {best} online accuracy, {lead}.{last}"


def _read_curve(cell: Cell) -> Curve:
    with open_database(cell.run.path, finished=True) as database:
        return read_curve(database)
