"""`lookback serve`, with the flags of a live run and two of its own."""

import inspect
import json
import threading
from typing import Annotated, Any

import typer

from lookback.cli import reports
from lookback.cli.flags import with_settings
from lookback.core.errors import LookbackError
from lookback.core.settings.schema import Settings

commands = typer.Typer()

_REPLAY_FLAGS = ("order", "delay", "limit", "holdout", "speed", "live")


def serve(settings: Settings, stop: threading.Event) -> None:
    """Take images, labels and Label Studio's webhooks over HTTP, and answer with predictions.

    It also runs a private Kafka, the join and the learner, unless --broker HOST:PORT names a live run's cluster.
    """
    from lookback.producers.http.server import check_address, run_server

    check_address(settings.serve)
    if settings.broker not in (None, "local"):
        run_server(settings, stop)
        return

    from lookback._launch.supervisor import supervise

    if status := supervise(settings.model_copy(update={"broker": "local"}), stop, also=("serve",)):
        raise typer.Exit(status)
    reports.print_summary_if_started(settings)


_with_shared_flags = with_settings(serve)


def _command(
    host: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Default: 127.0.0.1. Any but loopback requires a token, in LOOKBACK_SERVE__TOKEN.",
            rich_help_panel="HTTP",
        ),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8000.", rich_help_panel="HTTP")] = None,
    **flags: Any,
) -> None:
    reads_files = flags["data"] or flags["labels"] or flags["watch"]
    if reads_files and not (flags["watch"] and flags["broker"] in (None, "local")):
        raise LookbackError(
            "`lookback serve` reads files only with --watch, and with no --broker. "
            "On a cluster, give --watch, --data and --labels to `lookback run`."
        )
    own = [
        f"serve.{name}={json.dumps(value)}" for name, value in {"host": host, "port": port}.items() if value is not None
    ]
    _with_shared_flags(**flags | {"live": True, "assignments": [*(flags["assignments"] or ()), *own]})


def _signature() -> inspect.Signature:
    *own, _ = inspect.signature(_command).parameters.values()
    shared = inspect.signature(_with_shared_flags).parameters.values()
    return inspect.Signature([*own, *(flag for flag in shared if flag.name not in _REPLAY_FLAGS)])


_command.__signature__ = _signature()  # type: ignore[attr-defined]
commands.command("serve", help=inspect.getdoc(serve))(_command)
