"""`lookback check`, which says how the data is read."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from lookback.cli.flags import with_settings
from lookback.core.settings.schema import Settings

commands = typer.Typer()


@commands.command()
@with_settings
def check(
    settings: Settings,
    stop: threading.Event,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a PNG of some images of each class, as the model will see them."),
    ] = None,
) -> None:
    """Say how a run would read --data and --labels: the images, classes and splits, and what is left out."""
    from lookback._pipeline.data_report import check_data

    typer.echo(check_data(settings, stop, sheet))
