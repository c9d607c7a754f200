"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import contextlib
import gc
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from lookback import _offline_commands, _sweep_command
from lookback._process import STOPPED_EARLY, SUPERVISED, collect_garbage_seldom, set_up_logging, stop_on_signals
from lookback.core.config import PRESETS, flatten, load_settings, parse_value, unused_settings
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.identity import run_path
from lookback.core.run_file import RUN_FILE
from lookback.core.settings import Settings

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Keep an image classifier learning when its labels arrive late.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Stage = Callable[[Settings, threading.Event], None]
_SECRET_WORDS = ("password", "secret", "token", "jaas", "key.pem")


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def _with_settings(stage: Stage) -> Stage:
    """Register a command that takes the settings. Every stage takes the same flags."""

    def command(
        data: Annotated[
            str | None,
            _option("Stream", "NAME|DIR", "sample (default), mnist, fashion-mnist, cifar10, or a folder."),
        ] = None,
        order: Annotated[str | None, _option("Stream", "ORDER", "shuffled (default), tasks or recorded.")] = None,
        delay: Annotated[
            str | None,
            _option(
                "Stream",
                "MODEL",
                "none, fixed:100, uniform:low=1s,high=9s, exponential:mean=2s (default), "
                "lognormal:median=2h,sigma=1, burst:every=1h, paper:p=0.4,d=100 or queue:p=0.4,d=100. "
                "Add never=0.1 to lose a tenth of the labels.",
            ),
        ] = None,
        limit: Annotated[int | None, _option("Stream", "N", "Replay only this many images.")] = None,
        holdout: Annotated[
            float | None, _option("Stream", "SHARE", "The share to set aside, if the data has no test split.")
        ] = None,
        speed: Annotated[
            float | None, _option("Stream", "X", "Pace a replay at X times real time. Default: full speed.")
        ] = None,
        live: Annotated[
            bool | None, _option("Stream", None, "Follow the wall clock and outside producers.", "--live")
        ] = None,
        strategy: Annotated[
            str | None,
            _option("Learning", "NAME", "edr (default), edr-top, er, er-2b, rer, freshest, or file.py:Class."),
        ] = None,
        budget: Annotated[
            str | None, _option("Learning", "RATE", "Updates per tick (default 1) or per time (20/s).")
        ] = None,
        batch: Annotated[int | None, _option("Learning", "N", "Images per tick and per update. Default: 32.")] = None,
        seed: Annotated[int | None, _option("Learning", "N", "Fixes all randomness. Default: 0.")] = None,
        broker: Annotated[
            str | None, _option("Kafka", "local|HOST:PORT", "The cluster; local starts a private one.")
        ] = None,
        name: Annotated[
            str | None, _option("Kafka", "PREFIX", "The prefix of topics and groups. Default: lookback.")
        ] = None,
        partitions: Annotated[int | None, _option("Kafka", "N", "Partitions of each new topic. Default: 4.")] = None,
        out: Annotated[
            Path | None,
            _option("Settings", "DIR", "The run folder; running again resumes it. Default: under runs."),
        ] = None,
        preset: Annotated[str | None, _option("Settings", "NAME", f"One of: {', '.join(PRESETS)}.")] = None,
        config: Annotated[Path | None, _option("Settings", "FILE", "A TOML file of settings.")] = None,
        assignments: Annotated[
            list[str] | None, _option("Settings", "KEY=VALUE", "Any setting, as in pool.size=512.", "--set")
        ] = None,
    ) -> None:
        flags = {key: value for key, value in locals().items() if key in Settings.model_fields and value is not None}
        settings = load_settings(dict(map(_assignment, assignments or ())) | flags, config)
        set_up_logging(settings.log_level, stage.__name__)
        stop = stop_on_signals()
        with contextlib.suppress(StoppedError):
            stage(settings, stop)
        if stop.is_set() and SUPERVISED in os.environ:
            raise typer.Exit(STOPPED_EARLY)

    app.command(stage.__name__, help=inspect.getdoc(stage))(command)
    return stage


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise LookbackError(f"--set takes KEY=VALUE, as in --set pool.size=512, not {text!r}.")
    for name in flatten({key: parse_value(value)}):
        if name.startswith("kafka.") and any(word in name for word in _SECRET_WORDS):
            raise LookbackError(
                f"Other users can read a command line, so {name} is not accepted there. "
                "Put it in the --config file, or in a variable such as LOOKBACK_KAFKA__PASSWORD."
            )
    return key, parse_value(value)


@_with_settings
def run(settings: Settings, stop: threading.Event) -> None:
    """Run the whole pipeline: in one process, or with --broker in one process per stage."""
    if unused := unused_settings(settings):
        logger.warning("This kind of run does not use: %s", ", ".join(unused))
    if settings.broker:
        from lookback._supervisor import supervise

        if status := supervise(settings, stop):
            raise typer.Exit(status)
    else:
        from lookback import _learning

        _learning.learn(settings, stop, progress=True)
    _close(settings)


@_with_settings
def produce(settings: Settings, stop: threading.Event) -> None:
    """Send a data set's images, and its true labels for the injector."""
    from lookback.producers.kafka_producer import run_producer

    run_producer(_on_cluster(settings), stop)


@_with_settings
def inject(settings: Settings, stop: threading.Event) -> None:
    """Publish each true label after its delay."""
    from lookback.producers.kafka_injector import run_injector

    run_injector(_on_cluster(settings), stop)


@_with_settings
def join(settings: Settings, stop: threading.Event) -> None:
    """Join images and labels. Start more to share the partitions."""
    from lookback.processors.worker import run_worker

    run_worker(_on_cluster(settings), stop)


@_with_settings
def learn(settings: Settings, stop: threading.Event) -> None:
    """Predict, learn from the labels that come, and write the run folder."""
    from lookback.core.cluster import Cluster

    Cluster(_on_cluster(settings), stop)  # A wrong address should not wait for torch and the data to load.
    from lookback import _learning

    _learning.learn(settings, stop, progress=True)
    if SUPERVISED not in os.environ:
        _close(settings)


def _close(settings: Settings) -> None:
    if ((folder := run_path(settings)) / RUN_FILE).exists():
        _offline_commands.print_summary(folder)


def _on_cluster(settings: Settings) -> Settings:
    if settings.broker in (None, "local"):
        raise LookbackError(
            "A single stage needs --broker HOST:PORT. Start a broker with `lookback broker`, "
            "or use `lookback run` for the whole pipeline."
        )
    return settings


@app.command()
def broker(
    port: Annotated[int, typer.Option(min=1, max=65_535, help="The port, on loopback.")] = 9092,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where it keeps its data.")] = Path("runs/kafka"),
) -> None:
    """Run a local Apache Kafka, until stopped. Needs Java 17, and KAFKA_HOME or Maven."""
    from lookback._broker import serve

    set_up_logging("info", "broker")
    with contextlib.suppress(StoppedError):
        serve(out, port, stop_on_signals())


@app.command()
def compact(run: Annotated[Path, typer.Argument(help="The folder of a stopped run.")]) -> None:
    """Merge a run's small Parquet parts. The run can go on afterwards."""
    from lookback.learner import compaction

    before, after = compaction.compact(run)
    typer.echo(f"{run}: {before:,} parts are now {after:,}.")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(version("lookback-stream"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.add_typer(_offline_commands.commands)
app.add_typer(_sweep_command.commands)


def main() -> None:
    collect_garbage_seldom()
    try:
        app(prog_name="lookback")
    except LookbackError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Else Python spends a second of its exit walking torch's objects.
