"""The commands that bring a live run back from bad labels."""

import contextlib
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from lookback.core import times
from lookback.core.clock import Clock
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.core.settings.loading import load_settings
from lookback.learner.control import mailbox
from lookback.learner.control.mailbox import Request
from lookback.learner.control.snapshots import Snapshot, list_snapshots
from lookback.learner.storage.ownership import BusyError

commands = typer.Typer()

_Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a live run, running or not.")]
_PATIENCE_S = 60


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
) -> None:
    """Bring back an earlier model. Predictions go on, and the tables keep every row."""
    held = _snapshots(run)
    if to is None:
        raise LookbackError(f"Say which snapshot to go back to, as in --to {held[0].version}.\n{_listing(run, held)}")
    if to.isdecimal():
        chosen = [snapshot for snapshot in held if str(snapshot.version) == to]
    else:
        moment = times.parse_when("--to", to, times.now()) or 0
        # Its time is cut to the second, so one from the second in question counts only if it is named as listed.
        chosen = [found for found in held if found.time == moment or found.time + times.SECOND <= moment]
    if not chosen:
        raise LookbackError(f"No snapshot fits --to {to}. Choose one of these.\n{_listing(run, held)}")
    _ask(run, Request(snapshot=chosen[-1].version, paused=pause or None))
    typer.echo(f"The model is back at snapshot {chosen[-1].version}, of {_time(chosen[-1])}.")
    actions = _actions(run)
    before = [row for row in actions if row["action"] == "rollback"][-1]["model_version"] - 1
    typer.echo(f"To undo that: lookback rollback {shlex.quote(str(run))} --to {before}")
    is_paused = [row["action"] for row in actions if row["action"] in ("pause", "resume")][-1:] == ["pause"]
    typer.echo("Learning is paused." if is_paused else "If wrong labels still come, `lookback pause` keeps them out.")


@commands.command()
def pause(run: _Run) -> None:
    """Stop learning. Predictions go on, and new labels that come meanwhile are scored but never learned."""
    _require_live(run)
    _ask(run, Request(paused=True))
    typer.echo("Learning is paused, and predictions go on. `lookback resume` ends that.")


@commands.command()
def resume(run: _Run) -> None:
    """Learn again after a pause."""
    _require_live(run)
    _ask(run, Request(paused=False))
    typer.echo("Learning goes on.")


def _require_live(run: Path) -> None:
    if not read_run_file(run)["settings"]["live"]:
        raise LookbackError(
            f"{run} is a replay, whose results depend on its data and settings alone. Give the folder of a live run."
        )


def _snapshots(run: Path) -> list[Snapshot]:
    _require_live(run)
    if not (held := list_snapshots(run)):
        raise LookbackError(f"{run} has no snapshot. One is taken after the first update, unless snapshots.keep is 0.")
    return held


def _actions(run: Path) -> list[dict[str, Any]]:
    import pyarrow.compute as pc

    from lookback.analysis.runs.run import Run

    return list(Run(run).table("actions").filter(pc.field("action") != "snapshot").to_pylist())


def _listing(run: Path, held: list[Snapshot]) -> str:
    from lookback.analysis.text import duration, percent

    form = "{:>10}  {:<22}{:>10}{:>14}{:>20}"
    lines = [form.format("Snapshot", "Taken", "Age", "Labels", "Last measured")]
    restored = {row["model_version"]: row["snapshot"] for row in _actions(run) if row["action"] == "rollback"}
    for snapshot in held:
        try:
            about = snapshot.about()
            then = f"{about['labels']:,}", percent(about["measured_accuracy"])
        except LookbackError:
            then = "", "unreadable"
        age = duration(max(times.now() - snapshot.time, 0) // times.SECOND)
        note = next(
            (f"undone by the rollback to {to}" for by, to in restored.items() if to < snapshot.version < by), ""
        )
        if snapshot.version in restored:  # What was measured then was the model before it.
            then, note = (then[0], ""), f"the same as {restored[snapshot.version]}"
        lines.append(f"{form.format(snapshot.version, _time(snapshot), age, *then)}   {note}".rstrip())
    return "\n".join(lines)


def _time(snapshot: Snapshot) -> str:
    return times.format_time(snapshot.time).replace(".000000", "")


def _ask(run: Path, request: Request) -> None:
    """Have the learner do it, or do it here if no learner has the folder."""
    from lookback.learner.storage.folder import is_locked

    path = mailbox.leave(run, request)
    deadline = time.monotonic() + _PATIENCE_S
    try:
        while path.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
            if not is_locked(run):
                with contextlib.suppress(BusyError):
                    _obey_here(run)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    if path.exists():
        raise LookbackError(
            f"The learner has not answered within {_PATIENCE_S} s. It will do this once it goes on, unless you "
            f"delete {path}. `lookback status {run}` says what holds it up."
        )
    mailbox.raise_if_refused(path)


def _obey_here(run: Path) -> None:
    from lookback._pipeline.learner_status import keep_views, show_stopped
    from lookback.learner.loop import Loop
    from lookback.learner.model.loading import saved_state, stored_settings
    from lookback.learner.model.model import Model
    from lookback.learner.storage.folder import open_store

    settings = load_settings(
        {k: v for k, v in stored_settings(run).items() if k != "kafka"} | {"device": "cpu"}, variables=False
    )
    if (settings.model.start or settings.model.weights) and not saved_state(run):
        raise LookbackError(f"{run} has not saved its model yet. Start the run, and ask again.")
    model = Model(settings)
    with open_store(run) as store:
        loop = Loop(settings, store, model, Clock())
        keep_views(settings, store, loop)
        loop.obey()
        show_stopped(settings, store, loop)
