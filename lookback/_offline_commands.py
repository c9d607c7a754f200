"""The commands that need no broker and read whole run folders."""

import json
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


def print_summary(folder: Path) -> None:
    from lookback.analysis.run import Run
    from lookback.analysis.terminal import describe

    typer.echo(describe(Run(folder)))


@commands.command()
def summary(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print a run's counts and accuracy."""
    from lookback.analysis.run import Run

    if as_json:
        typer.echo(json.dumps(Run(run).summary(), indent=2))
    else:
        print_summary(run)
