"""The commands that need no broker and read or make whole run folders."""

import json
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


def print_summary(folder: Path) -> None:
    from lookback.analysis.summary import summarize

    for name, value in summarize(folder).items():
        if value is not None:
            typer.echo(f"{name.replace('_', ' '):<20}{value:.2%}" if isinstance(value, float) else f"{name:<20}{value}")
    typer.echo(f"Results are in {folder}")


@commands.command()
def summary(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print a run's counts and accuracy."""
    from lookback.analysis.summary import summarize

    if as_json:
        typer.echo(json.dumps(summarize(run), indent=2))
    else:
        print_summary(run)
