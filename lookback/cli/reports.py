"""The commands that need no broker and read whole run folders."""

import json
from pathlib import Path
from typing import Annotated

import typer

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE
from lookback.core.settings.identity import run_path
from lookback.core.settings.schema import Settings

commands = typer.Typer()


def print_summary_if_started(settings: Settings) -> None:
    """A run that was stopped before it wrote its folder has no summary."""
    if ((folder := run_path(settings)) / RUN_FILE).exists():
        print_summary(folder)


def print_summary(folder: Path) -> None:
    from lookback.analysis.runs.run import Run
    from lookback.analysis.terminal.run import describe

    typer.echo(describe(Run(folder)))


@commands.command()
def summary(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print a run's counts and accuracy."""
    from lookback.analysis.runs.run import Run
    from lookback.analysis.sweeps.sweep import Sweep

    if Sweep.is_sweep(run):
        raise LookbackError(
            f"{run} is a sweep, not one run. Use `lookback report {run}`, or name one of the runs in {run / 'runs'}."
        )
    if as_json:
        typer.echo(json.dumps(Run(run).summary(), indent=2))
    else:
        print_summary(run)


@commands.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="A run folder, several, or a sweep folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path("report.html"),
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Also write figures as PNG, SVG and PDF, and tables as CSV, Markdown and LaTeX."
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="SETTING=VALUE[,VALUE]", help="Keep only these runs of a sweep. May be repeated."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VALUE", help="What a sweep's differences are taken from. Default: the first.")
    ] = None,
) -> None:
    """Write one self-contained page about a run, several runs or a sweep."""
    from lookback.analysis.report.report import write_report
    from lookback.analysis.text import printable

    for line in write_report(runs, out, export, where or (), baseline):
        typer.echo(printable(line))
    typer.echo(printable(f"The report is in {out}" + (f", and its figures and tables in {export}" if export else "")))
