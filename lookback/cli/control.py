"""The commands that pause a live run's learning, or roll its model back after bad labels."""

from pathlib import Path
from typing import Annotated

import typer

from lookback._pipeline.control import carry_out, require_changeable
from lookback.core import times
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.learner.control.mailbox import Request
from lookback.learner.control.snapshots import Snapshot, choose_snapshot, list_snapshots

commands = typer.Typer()

_Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a live run, running or not.")]


@commands.command()
def snapshots(run: _Run) -> None:
    """List the earlier models that a live run has kept."""
    typer.echo(_listing(run, _snapshots(run)))


@commands.command()
def rollback(
    run: _Run,
    to: Annotated[
        str | None,
        typer.Option(metavar="SNAPSHOT|WHEN", help="Its number, or the last one by a time or a while ago, as in 2h."),
    ] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Also pause learning.")] = False,
    keep_labels: Annotated[
        bool, typer.Option("--keep-labels", help="The labels since then are right, so learn them again.")
    ] = False,
) -> None:
    """Bring back an earlier model. Predictions go on, and the tables keep every row."""
    held = _snapshots(run)
    if to is None:
        raise LookbackError(f"Say which snapshot to go back to, as in --to {held[0].version}.\n{_listing(run, held)}")
    if not (chosen := choose_snapshot(held, to, times.now())):
        raise LookbackError(f"No snapshot fits --to {to}. Choose one of these.\n{_listing(run, held)}")
    carry_out(run, Request(snapshot=chosen.version, paused=pause or None, keep_labels=keep_labels))
    from lookback.analysis.terminal.snapshots import describe_rollback

    typer.echo(describe_rollback(run, chosen, keep_labels))


@commands.command()
def pause(run: _Run) -> None:
    """Stop learning. Predictions go on, and labels that come meanwhile are learned after `resume`."""
    _require_live(run)
    carry_out(run, Request(paused=True))
    typer.echo("Learning is paused, and predictions go on. `lookback resume` ends that.")


@commands.command()
def resume(run: _Run) -> None:
    """Learn again after a pause."""
    _require_live(run)
    carry_out(run, Request(paused=False))
    typer.echo("Learning goes on.")


def _require_live(run: Path) -> None:
    if not read_run_file(run)["settings"]["live"]:
        raise LookbackError(
            f"{run} is a replay, whose results depend on its data and settings alone. Give the folder of a live run."
        )


def _snapshots(run: Path) -> list[Snapshot]:
    require_changeable(run)
    if not (held := list_snapshots(run)):
        raise LookbackError(f"{run} has no snapshot. One is taken after the first update, unless snapshots.keep is 0.")
    return held


def _listing(run: Path, held: list[Snapshot]) -> str:
    from lookback.analysis.terminal.snapshots import describe_snapshots

    return describe_snapshots(run, held)
