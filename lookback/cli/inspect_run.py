"""The commands that look at a running pipeline, and change nothing in it."""

import json
from pathlib import Path
from typing import Annotated

import typer

from lookback._launch.process_setup import set_up_logging, stop_on_signals
from lookback.core import times
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.formats.run_file import read_run_file
from lookback.core.settings.loading import load_settings
from lookback.core.settings.schema import Settings

commands = typer.Typer()

_Run = Annotated[Path | None, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
_Broker = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The run's cluster.", show_default=False)]
_Name = Annotated[str | None, typer.Option(metavar="PREFIX", help="The prefix of its topics.", show_default=False)]
_Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Its TOML file of settings.", show_default=False)]
_WHEN = "a time with its zone, or how long ago, as in 2h"


@commands.command()
def dashboard(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, running or not.")],
    port: Annotated[int, typer.Option(min=1, max=65_535, metavar="N", help="The port to listen on.")] = 8050,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The page has no login.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also answer to this host name. May be repeated.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a run that has not started yet.")] = False,
    log_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="text (default) or json.")] = None,
) -> None:
    """Serve a live, read-only page about a run."""
    settings = load_settings({"log_format": log_format} if log_format else {})
    set_up_logging("info", "dashboard", settings.log_format == "json")
    stop = stop_on_signals()
    from lookback.analysis.dashboard.server import serve

    serve(run, host, port, allow_host or (), wait, stop)


@commands.command()
def status(
    run: _Run = None,
    broker: _Broker = None,
    name: _Name = None,
    config: _Config = None,
    out: Annotated[Path | None, typer.Option(hidden=True)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print each stage's state, counts, rates and lag, from a run folder or from Kafka."""
    from lookback.analysis.dashboard.health import folder_health
    from lookback.analysis.terminal.health import describe

    folder = run or out
    settings = None if folder and not broker else _settings(folder, broker, name, config)
    if settings and settings.broker not in (None, "local"):
        from lookback.analysis.dashboard.cluster_health import cluster_health

        health = cluster_health(settings)
    elif folder := folder or (settings.out if settings else None):
        health = folder_health(folder)
    else:
        raise LookbackError("Name a run folder, or give the run's --broker HOST:PORT and --name.")
    typer.echo(json.dumps(health, indent=2) if as_json else describe(health))


@commands.command()
def record(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the recording.")],
    run: _Run = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Images from then: {_WHEN}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Images up to then. Default: now.")] = None,
    broker: _Broker = None,
    name: _Name = None,
    config: _Config = None,
) -> None:
    """Save a stretch of a live run's images, and all their labels so far, as data to replay."""
    settings = _settings(run, broker, name, config)
    if run and not settings.live:
        raise LookbackError(f"{run} is a replay, whose data is on file already. Give the folder of a live run.")
    if settings.broker in (None, "local"):
        raise LookbackError(
            "Name the folder of a live run on Kafka, or give its --broker HOST:PORT and --name. "
            "Watched files need no recording: replay them with --order recorded --delay recorded."
        )
    set_up_logging("info", "record")
    stop, now = stop_on_signals(), times.now()
    start, end = (times.parse_when(flag, text, now) for flag, text in (("--since", since), ("--until", until)))
    from lookback.analysis.terminal.recording import describe
    from lookback.producers.recorder import recording
    from lookback.producers.what_if import write_what_if

    try:
        with recording(settings, out, start, end, stop) as (draft, stretch):
            write_what_if(draft, settings, stretch)
    except StoppedError:
        typer.echo("Stopped. Nothing was saved.")
        return
    counts = {"images": stretch.images, "labeled": stretch.labeled, "left_out": stretch.left_out}
    typer.echo(describe(out, **counts, span=stretch.last - stretch.first, knows_settings=bool(run or config)))


def _settings(run: Path | None, broker: str | None, name: str | None, config: Path | None) -> Settings:
    """The run's stored settings. A run stores no secrets, so those come from `config` or from variables."""
    flags = {key: value for key, value in {"broker": broker, "name": name}.items() if value}
    if run is None:
        return load_settings(flags, config)
    stored = read_run_file(run)["settings"]
    return load_settings({"name": stored["name"]} | flags, config, base=stored)
