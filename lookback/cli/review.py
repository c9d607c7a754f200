"""`lookback review`, for a run that exists or for a folder of photos."""

import inspect
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from lookback._launch.process_setup import set_up_logging, stop_on_signals
from lookback.cli.flags import assignment, with_settings
from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import RUN_FILE, read_run_file
from lookback.core.settings.identity import run_path
from lookback.core.settings.loading import given_settings, load_settings, settings_from
from lookback.core.settings.schema import Settings

commands = typer.Typer()

_RUN_FLAGS = (
    *("labels", "id_column", "label_column", "time_column", "shrink"),
    *("classifier", "backbone", "start", "device", "out", "preset", "assignments"),
)
_PAGE_FLAGS = ("config", "log_format")


def _command(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="The folder of a live run, running or not.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65_535, metavar="N", help="The port to listen on.")] = 8051,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback requires a token, in LOOKBACK_SERVE__TOKEN.")
    ] = "127.0.0.1",
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a RUN that has not started yet.")] = False,
    data: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A folder of photos to watch, in place of RUN.", rich_help_panel="Your files"),
    ] = None,
    **flags: Any,
) -> None:
    """Serve a page on which people label the images that the queue asks for.

    With --data it also runs `lookback run --watch` on those photos, by default with --preset photos.
    """
    if run and (data or any(flags[name] for name in _RUN_FLAGS)):
        raise LookbackError(
            f"{run} has its own data and settings, so drop the flags that give them. "
            f"Or, to run its learner too, use `lookback review --data PHOTOS --out {run}`."
        )
    if run:
        _review_run(run, host, port, wait, flags["config"], flags["log_format"])
    elif data:
        _review_photos(host, port, flags | {"data": data, "watch": True})
    else:
        raise LookbackError("Name a run folder, or a folder of photos as in `lookback review --data photos`.")


def _review_run(run: Path, host: str, port: int, wait: bool, config: Path | None, log_format: str | None) -> None:
    settings = load_settings({"log_format": log_format} if log_format else {}, config)
    set_up_logging("info", "review", settings.log_format == "json")
    stop = stop_on_signals()
    from lookback._review.folder import Folder
    from lookback._review.server import listen_for_people, serve

    if not wait or (run / RUN_FILE).exists():
        try:
            read_run_file(run)
        except LookbackError as error:
            hint = f" If it holds photos, use `lookback review --data {run}`." if not (run / RUN_FILE).exists() else ""
            raise LookbackError(f"{error}{hint}") from None
    with listen_for_people(host, port, _token(settings)) as listener:
        serve(Folder(run, awaits_learner=wait), listener, _token(settings), stop)


def _review_photos(host: str, port: int, flags: dict[str, Any]) -> None:
    def review(settings: Settings, stop: threading.Event) -> None:
        from lookback._review.own_learner import serve_with_learner
        from lookback._review.server import listen_for_people

        with listen_for_people(host, port, _token(settings)) as listener:
            if status := serve_with_learner(settings, listener, _token(settings), stop):
                raise typer.Exit(status)

    with_settings(review)(**flags | {"preset": _preset(flags)})


def _preset(flags: dict[str, Any]) -> str | None:
    """The preset that was given, or else that of the run which is resumed or started from, or else `photos`."""
    own = {name: flags[name] for name in ("data", "watch", "out", "preset") if flags[name]}
    given = given_settings(dict(map(assignment, flags["assignments"] or ())) | own, flags["config"])
    if preset := given.get("preset"):
        return str(preset)
    for folder in (run_path(settings_from(given | {"preset": "photos"})), flags["start"]):
        if folder and (folder / RUN_FILE).exists():
            stored: str | None = read_run_file(folder)["settings"]["preset"]
            return stored
    return "photos"


def _token(settings: Settings) -> str | None:
    return settings.serve.token.get_secret_value() if settings.serve.token else None


def _signature() -> inspect.Signature:
    *own, _ = inspect.signature(_command).parameters.values()
    shared = inspect.signature(with_settings(lambda settings, stop: None)).parameters
    return inspect.Signature([*own, *(shared[name] for name in (*_RUN_FLAGS, *_PAGE_FLAGS))])


_command.__signature__ = _signature()  # type: ignore[attr-defined]
commands.command("review")(_command)
