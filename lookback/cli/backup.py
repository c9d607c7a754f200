"""The command that copies a run folder."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from lookback.core.formats.run_file import read_run_file

commands = typer.Typer()


@commands.command()
def backup(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run, running or not.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the copy.")],
) -> None:
    """Make a copy of a run that resumes, even while the run is going."""
    from lookback.learner.storage.backup import PRIVATE_KAFKA, back_up

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the unfinished copy is deleted.
    has_kafka = back_up(run, out)
    stored = read_run_file(out)
    typer.echo(f"Copied {run} to {out}.")
    if stored["finished"]:
        return
    if (run / PRIVATE_KAFKA).is_dir() and not has_kafka:
        typer.echo(
            "The run's private Kafka is running, so its topics are not in the copy. The copy resumes only beside "
            f"{run / PRIVATE_KAFKA}: move that folder into it first. For a copy that stands alone, stop the run."
        )
    elif stored["settings"]["broker"] and not has_kafka:
        typer.echo(
            "Kafka's topics, with the images that wait for labels, are not in the copy. It resumes only while they "
            "still hold every record from now on."
        )
    if stored["settings"]["watch"]:
        typer.echo("The watched photos and label files are not in the copy.")
    typer.echo(f"To resume it, stop the run, and repeat its command with --out {out}.")
