"""Writes a report: one self-contained HTML page, and on request each figure and table as files."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from lookback.analysis.report import chart_style
from lookback.analysis.report.comparison import compare_runs
from lookback.analysis.report.export import export_page, write_file
from lookback.analysis.report.page import Chart, HeatMap, Page
from lookback.analysis.report.run_page import report_run
from lookback.analysis.report.sweep_page import report_sweep
from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.filter import select
from lookback.analysis.sweeps.sweep import Sweep
from lookback.analysis.text import printable, told_apart
from lookback.core.errors import LookbackError

_MOST_ROWS = 10_000
"""The rows of one table that a page holds. A run has no more classes than this."""


def write_report(
    folders: Sequence[Path],
    out: Path,
    export: Path | None = None,
    where: Sequence[str] = (),
    baseline: str | None = None,
) -> Sequence[str]:
    """Report on one run, several runs or one sweep, and return the answer that leads the page."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise LookbackError(f"--out names the page to write, as in --out report.html, not {out}.")
    page = _build(folders, where, baseline)
    write_file(out, _html(page).encode())
    return [*page.answer, *page.warnings, *(export_page(page, export) if export else ())]


def _build(folders: Sequence[Path], where: Sequence[str], baseline: str | None) -> Page:
    folders = list({folder.resolve(): folder for folder in folders}.values())
    if sweep := next(filter(Sweep.is_sweep, folders), None):
        if len(folders) > 1:
            raise LookbackError(f"{sweep} is a sweep, which takes a page of its own. Name it alone.")
        return report_sweep(select(sweep, where), baseline)
    runs = [Run(folder) for folder in folders]
    if where or baseline:
        raise LookbackError(f"--where and --baseline choose among a sweep's runs, and {folders[0]} is not a sweep.")
    return compare_runs(runs) if len(runs) > 1 else report_run(runs[0], f"Run {folders[0].resolve().name}").page


def _html(page: Page) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "told_apart": told_apart, "data_url": _data_url}
    templates.tests["chart"] = lambda item: isinstance(item, Chart)
    templates.tests["heat_map"] = lambda item: isinstance(item, HeatMap)
    return templates.get_template("report.html").render(page=page, most_rows=_MOST_ROWS)


def _data_url(chart: Chart, narrow: bool = False) -> str:
    # As an image, an SVG file can run nothing and shares no ids with the other charts.
    return "data:image/svg+xml;base64," + base64.b64encode(chart_style.render(chart, ["svg"], narrow)["svg"]).decode()
