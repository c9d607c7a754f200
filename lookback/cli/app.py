"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import contextlib
import gc
import logging
import os
import sys
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from lookback._launch.process_setup import SUPERVISED, logs_json, prepare_process, set_up_logging, stop_on_signals
from lookback.cli import (
    archive,
    backup,
    check,
    control,
    inspect_run,
    model,
    predictions,
    queue,
    rebuild,
    reports,
    review,
    serve,
    sweep,
)
from lookback.cli.flags import with_settings
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.settings.loading import unused_settings
from lookback.core.settings.schema import Settings

logger = logging.getLogger(__name__)

app = typer.Typer(
    help="Keep an image classifier learning when its labels arrive late.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@with_settings
def run(settings: Settings, stop: threading.Event) -> None:
    """Run the whole pipeline: in one process, or with --broker in one process per stage."""
    if unused := unused_settings(settings):
        logger.warning("This kind of run does not use: %s", ", ".join(unused))
    if settings.broker:
        from lookback._launch.supervisor import supervise

        if status := supervise(settings, stop):
            raise typer.Exit(status)
    else:
        from lookback._pipeline import run_learner

        run_learner.learn(settings, stop, progress=True)
    reports.print_summary_if_started(settings)


@app.command()
@with_settings
def produce(settings: Settings, stop: threading.Event) -> None:
    """Send a data set's images, and its true labels for the injector. With --watch, send files as they come."""
    from lookback.producers.replay.stage import run_producer
    from lookback.producers.watch.stage import run_watcher

    (run_watcher if settings.watch else run_producer)(_on_cluster(settings), stop)


@app.command()
@with_settings
def inject(settings: Settings, stop: threading.Event) -> None:
    """Publish each true label after its delay."""
    from lookback.producers.injector.stage import run_injector

    run_injector(_on_cluster(settings), stop)


@app.command()
@with_settings
def join(settings: Settings, stop: threading.Event) -> None:
    """Join images and labels. Start more to share the partitions."""
    from lookback.processors.kafka.worker import run_worker

    run_worker(_on_cluster(settings), stop)


@app.command()
@with_settings
def encode(settings: Settings, stop: threading.Event) -> None:
    """Decode and embed images for the learner, with its model. Start more, on any machine, to share the partitions."""
    from lookback.core.kafka.cluster import Cluster

    Cluster(_on_cluster(settings), stop)  # Report a wrong address before torch loads.
    from lookback.learner.workers.worker import run_encoder

    run_encoder(settings, stop)


@app.command()
@with_settings
def learn(settings: Settings, stop: threading.Event) -> None:
    """Predict, learn from the labels that come, and write the run folder."""
    from lookback.core.kafka.cluster import Cluster

    Cluster(_on_cluster(settings), stop)  # Report a wrong address before torch and the data load.
    from lookback._pipeline import run_learner

    run_learner.learn(settings, stop, progress=True)
    if SUPERVISED not in os.environ:
        reports.print_summary_if_started(settings)


def _on_cluster(settings: Settings) -> Settings:
    if settings.broker in (None, "local"):
        raise LookbackError(
            "A single stage needs --broker HOST:PORT. Start a broker with `lookback broker`, "
            "or use `lookback run` for the whole pipeline."
        )
    return settings


@app.command()
def broker(
    port: Annotated[int, typer.Option(min=1, max=65_535, metavar="N", help="The port, on loopback.")] = 9092,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where it keeps its data.")] = Path("runs/kafka"),
) -> None:
    """Run a local Apache Kafka, until stopped. Needs Java 17, and KAFKA_HOME or Maven."""
    from lookback._launch.local_broker import serve

    set_up_logging("info", "broker")
    with contextlib.suppress(StoppedError):
        serve(out, port, stop_on_signals())


@app.command()
def compact(run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a stopped run.")]) -> None:
    """Merge a run's small Parquet parts. The run can go on afterwards."""
    from lookback.learner.storage import compaction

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


app.add_typer(check.commands)
app.add_typer(serve.commands)
app.add_typer(inspect_run.commands)
app.add_typer(queue.commands)
app.add_typer(review.commands)
app.add_typer(control.commands)
app.add_typer(archive.commands)
app.add_typer(backup.commands)
app.add_typer(rebuild.commands)
app.add_typer(model.commands)
app.add_typer(predictions.commands)
app.add_typer(reports.commands)
app.add_typer(sweep.commands)


def main() -> None:
    prepare_process()
    status = 1

    @atexit.register
    def leave_before_python_is_torn_down() -> None:
        """A Kafka client's threads may still call into Python then, which can crash a stage that has ended well."""
        if "confluent_kafka" in sys.modules:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(status)

    try:
        app(prog_name="lookback")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise
    except LookbackError as error:
        if logs_json():
            logger.error("%s", error)
        else:
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(status := 2)
    finally:
        # Freezing saves the second that the collector spends on torch's objects at exit.
        # Triton, which Transformers and ONNX load, would report its frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
