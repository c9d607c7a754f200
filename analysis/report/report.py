"""Writes a report: one self-contained HTML page, and on request each figure and table as files."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from lookback.analysis.report import chart_style
from lookback.analysis.report.comparison import compare_runs
from lookback.analysis.report.page import Chart, Page, Table
from lookback.analysis.report.run_page import report_run
from lookback.analysis.report.sweep_page import report_sweep
from lookback.analysis.report.table_formats import FORMATS
from lookback.analysis.runs.run import Run
from lookback.analysis.sweeps.filter import select
from lookback.analysis.sweeps.sweep import Sweep
from lookback.analysis.text import printable
from lookback.core.errors import LookbackError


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
    _write(out, _html(page).encode())
    if export:
        _export(page, export)
    return [*page.answer, *page.warnings]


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
    templates.filters |= {"printable": printable, "data_url": _data_url}
    templates.tests["chart"] = lambda item: isinstance(item, Chart)
    return templates.get_template("report.html").render(page=page)


def _data_url(chart: Chart) -> str:
    # As an image, an SVG file can run nothing and shares no ids with the other charts.
    return "data:image/svg+xml;base64," + base64.b64encode(chart_style.render(chart, ["svg"])["svg"]).decode()


def _export(page: Page, folder: Path) -> None:
    for item in page.items():
        if isinstance(item, Chart):
            for kind, data in chart_style.render(item, ["svg", "png", "pdf"]).items():
                _write(folder / f"{item.name}.{kind}", data)
        elif isinstance(item, Table):
            table = replace(item, caption=f"{item.caption} {page.subtitle}".strip())
            for kind, write in FORMATS.items():
                _write(folder / f"{item.name}.{kind}", write(table).encode())
    for name, inner in page.folded.items():
        _export(inner, folder / name)


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise LookbackError(f"Cannot write {path}: {error.strerror}. Choose a place that you may write.") from None
