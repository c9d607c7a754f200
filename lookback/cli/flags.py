"""The flags that every stage takes, and how they become settings."""

import contextlib
import inspect
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from lookback._launch.process_setup import STOPPED_EARLY, SUPERVISED, set_up_logging, stop_on_signals
from lookback.core.errors import LookbackError, StoppedError
from lookback.core.formats.recording import recorded_edition
from lookback.core.settings.identity import Identity
from lookback.core.settings.loading import PRESETS, flatten, given_settings, parse_value, settings_from
from lookback.core.settings.resuming import resumed_settings
from lookback.core.settings.schema import Group, Settings

_SETTING_OF_FLAG = {
    "id_column": "columns.id",
    "label_column": "columns.label",
    "time_column": "columns.time",
    "ask_share": "ask.share",
    "shrink": "files.shrink",
    "classifier": "model.classifier",
    "backbone": "model.backbone",
    "start": "model.start",
    "encoder_count": "encoders.count",
    "metrics_port": "monitor.port",
}
_CONSUMER_GROUPS: dict[str, Group] = {"produce": "injector", "inject": "injector", "join": "join"}
_SECRET_WORDS = ("password", "secret", "token", "jaas", "key.pem")


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def with_settings(stage: Callable[..., None]) -> Callable[..., None]:
    """The command that calls `stage(settings, stop)` with what its flags give. Further parameters become flags too."""

    def command(
        data: Annotated[
            str | None,
            _option(
                "Stream",
                "NAME|PATH",
                "sample (default), mnist, fashion-mnist, cifar10, a folder of photos, class folders, "
                "s3://bucket/prefix, a manifest, or file.py:function.",
            ),
        ] = None,
        labels: Annotated[
            Path | None, _option("Your files", "FILE", "A label file, joined to the images by id.")
        ] = None,
        watch: Annotated[
            bool | None, _option("Your files", None, "Keep reading --data and --labels as they change.", "--watch")
        ] = None,
        id_column: Annotated[
            str | None, _option("Your files", "NAME", "The column that names the image. Default: a usual name.")
        ] = None,
        label_column: Annotated[str | None, _option("Your files", "NAME", "The column that holds the class.")] = None,
        time_column: Annotated[str | None, _option("Your files", "NAME", "The column that holds the time.")] = None,
        shrink: Annotated[
            int | None, _option("Your files", "PIXELS", "Shrink each photo at its source, to at most this side.")
        ] = None,
        order: Annotated[
            str | None, _option("Stream", "ORDER", "shuffled (default), tasks, recurring or recorded.")
        ] = None,
        delay: Annotated[
            str | None,
            _option(
                "Stream",
                "MODEL",
                "none, fixed:100, uniform:low=1s,high=9s, exponential:mean=2s (default), "
                "lognormal:median=2h,sigma=1, burst:every=1h, paper:p=0.4,d=100, queue:p=0.4,d=100, "
                "or recorded, the labels' own times. "
                "Add never=0.1 to lose a tenth of the labels.",
            ),
        ] = None,
        ask_share: Annotated[
            float | None,
            _option(
                "Stream", "SHARE", "Label only this share of a replay: the images that the queue asks for.", "--ask"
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
            _option("Learning", "NAME", "edr (default), edr-top, er, er-2b, rer, freshest, iwms, or file.py:Class."),
        ] = None,
        budget: Annotated[
            str | None, _option("Learning", "RATE", "Updates per tick (default 1) or per time (20/s).")
        ] = None,
        batch: Annotated[int | None, _option("Learning", "N", "Images per tick and per update. Default: 32.")] = None,
        seed: Annotated[int | None, _option("Learning", "N", "Fixes all randomness. Default: 0.")] = None,
        classifier: Annotated[
            str | None, _option("Model", "NAME", "convnet (default), kernel, lda, mlp, cnn, linear, or file.py:name.")
        ] = None,
        backbone: Annotated[
            str | None, _option("Model", "NAME|DIR", "random, or a pretrained network from timm or Hugging Face.")
        ] = None,
        start: Annotated[Path | None, _option("Model", "RUN", "Start from this run's model.")] = None,
        device: Annotated[str | None, _option("Model", "DEVICE", "auto (default), cpu, cuda or mps.")] = None,
        broker: Annotated[
            str | None, _option("Kafka", "local|HOST:PORT", "The cluster; local starts a private one.")
        ] = None,
        name: Annotated[
            str | None, _option("Kafka", "PREFIX", "The prefix of topics and groups. Default: lookback.")
        ] = None,
        partitions: Annotated[int | None, _option("Kafka", "N", "Partitions of each new topic. Default: 4.")] = None,
        encoder_count: Annotated[
            int | None, _option("Kafka", "N", "Start this many workers to decode and embed the images.", "--encoders")
        ] = None,
        metrics_port: Annotated[
            int | None, _option("Monitoring", "N", "Serve /metrics and /health on this port, on loopback.")
        ] = None,
        log_format: Annotated[str | None, _option("Monitoring", "FORMAT", "text (default) or json.")] = None,
        out: Annotated[
            Path | None,
            _option("Settings", "DIR", "The run folder; running again resumes it. Default: under runs."),
        ] = None,
        preset: Annotated[str | None, _option("Settings", "NAME", f"One of: {', '.join(PRESETS)}.")] = None,
        config: Annotated[Path | None, _option("Settings", "FILE", "A TOML file of settings.")] = None,
        assignments: Annotated[
            list[str] | None, _option("Settings", "KEY=VALUE", "Any setting, as in pool.size=512.", "--set")
        ] = None,
        **own: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if value is not None}
        flags = {name: value for name, value in given.items() if name in Settings.model_fields}
        flags |= {key: given[name] for name, key in _SETTING_OF_FLAG.items() if name in given}
        values = given_settings(dict(map(assignment, assignments or ())) | flags, config)
        logs = settings_from({name: values[name] for name in ("log_level", "log_format") if name in values})
        set_up_logging(logs.log_level, stage.__name__, logs.log_format == "json")
        stop = stop_on_signals()
        with contextlib.suppress(StoppedError):
            ask_topics = partial(_identity_on_topics, _CONSUMER_GROUPS.get(stage.__name__, "learner"), stop)
            # The first two must work while the broker is down, and a worker takes its model from the learner.
            asks = stage.__name__ not in ("serve", "check", "encode")
            stage(resumed_settings(values, recorded_edition(config), ask_topics if asks else None), stop, **own)
        if stop.is_set() and SUPERVISED in os.environ:
            raise typer.Exit(STOPPED_EARLY)

    command.__name__, command.__doc__ = stage.__name__, inspect.getdoc(stage)
    shared, of_stage = (list(inspect.signature(function).parameters.values()) for function in (command, stage))
    command.__signature__ = inspect.Signature([*shared[:-1], *of_stage[2:]])  # type: ignore[attr-defined]
    command.__annotations__ |= {parameter.name: parameter.annotation for parameter in of_stage[2:]}
    return command


def _identity_on_topics(group: Group, stop: threading.Event, settings: Settings) -> Identity:
    if settings.broker in (None, "local"):
        return {}
    from lookback.core.kafka.topic_identity import topic_identity

    return topic_identity(settings, group, stop)


def assignment(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise LookbackError(f"--set takes KEY=VALUE, as in --set pool.size=512, not {text!r}.")
    for name in flatten({key: parse_value(value)}):
        if name.startswith(("kafka.", "serve.")) and any(word in name for word in _SECRET_WORDS):
            variable = "LOOKBACK_SERVE__TOKEN" if name.startswith("serve.") else "LOOKBACK_KAFKA__PASSWORD"
            raise LookbackError(
                f"Other users can read a command line, so {name} is not accepted there. "
                f"Put it in the --config file, or in a variable such as {variable}."
            )
    return key, parse_value(value)
