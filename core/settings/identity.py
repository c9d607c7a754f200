"""A run's identity: its data, and the settings that affect its results."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.core.plugins.loading import code_hash, parse_spec
from lookback.core.settings.defaults import added_settings, without_added
from lookback.core.settings.loading import departures, flatten
from lookback.core.settings.model import DecisionSettings, ModelSettings
from lookback.core.settings.schema import Settings

Identity = dict[str, Any]

_ALWAYS_FREE = {
    "preset", "data", "speed", "out", "broker", "name", "partitions", "threads", "log_level", "kafka",
    "output.checkpoint", "labels", "watch", "columns", "files", "serve", "device", "log_format", "monitor",
    "snapshots", "output.thumbnails", "output.keep", "alerts", "objects", "encoders", "overload",
}  # fmt: skip
_REPLAY_ONLY = {"limit", "holdout", "order", "delay", "delay_options", "tasks", "recurring", "wrong_labels"}
_DURATIONS = ("tick", "wait", "edr.half_life", "output.window", "recurring.every")

LIVE_CHANGES = (
    "budget",
    "strategy",
    "edr.half_life",
    "wait",
    "decision",
    "model.max_classes",
    "archive.size",
    "archive.passes",
)
"""The settings that may change when a live run restarts."""


def settings_identity(settings: Settings) -> Identity:
    """The settings that affect results. A duration is spelled one way; a delay's parameters count as written."""
    skipped = _ALWAYS_FREE | (_REPLAY_ONLY if settings.live else set())
    values = flatten(settings.without_secrets() | {"decision": _as_text(settings.decision)})
    if not settings.ask.share:  # The queue then changes no result.
        skipped |= {f"ask.{name}" for name in type(settings.ask).model_fields if name != "share"}
    if settings.live:
        values["wait"] = f"{settings.wait_length // 1000}ms"
    values |= {name: f"{settings.seconds(values[name]):.15g}s" for name in _DURATIONS if values[name] != "auto"}
    values["model.classifier"] = settings.model.chosen_classifier
    values["budget"] = f"{float(settings.updates_per_tick):.15g}"
    for name in ("delay", "strategy"):
        spec = parse_spec(values[name], getattr(settings, f"{name}_options"))
        parameters = [
            *map(str, spec.args),
            *(f"{key}={value}" for key, value in sorted(spec.options.items())),
        ]
        values[name] = ":".join(filter(None, [spec.name, ",".join(parameters)]))
        skipped.add(f"{name}_options")
    return {key: value for key, value in values.items() if not {key, key.partition(".")[0]} & skipped}


def replay_identity(settings: Settings, fingerprint: str) -> Identity:
    """The settings' identity, with hashes of what they point at: the data's bytes and any plug-in's code."""
    chooser = {"chooser's code": code_hash(parse_spec(settings.ask.choose, {}))} if settings.ask.share else {}
    return settings_identity(settings) | {
        **chooser,
        "data": fingerprint,
        "delay code": code_hash(parse_spec(settings.delay, {})),
        "strategy code": code_hash(parse_spec(settings.strategy, {})),
        "classifier's code": code_hash(parse_spec(settings.model.classifier, {})),
        "preprocessing code": code_hash(parse_spec(settings.model.preprocess or "", {})),
        "starting model's data": _starting_model(settings.model),
    }


def _starting_model(model: ModelSettings) -> str | None:
    if model.start:
        run = read_run_file(model.start)
        return identity_hash({"identity": without_added(run["identity"]), "started": run["started"]})
    if model.weights is None:
        return None
    try:
        with model.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise LookbackError(f"Cannot read {model.weights}: {error.strerror}. Check model.weights.") from None


def _as_text(decision: DecisionSettings) -> str:
    """The decision settings as one value, so that a class that is added or dropped shows as a difference too."""
    return json.dumps(without_added(decision.model_dump(), "decision."), sort_keys=True, ensure_ascii=False)


def identity_hash(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(without_added(identity), sort_keys=True).encode()).hexdigest()[:16]


def require_same(stored: Identity, given: Identity, place: str, remedy: str, free: Collection[str] = ()) -> None:
    """Refuse to continue the run in `place` under another identity, and name each difference."""
    if stored["live"] != given["live"]:
        kind, flag = ("a live run", "Add") if stored["live"] else ("a replay", "Drop")
        raise LookbackError(f"{place} holds {kind}. {flag} --live or --watch to continue it, or {remedy}.")
    stored = added_settings() | stored
    differences = [
        f"the {name} has changed" if name.endswith(("data", "code")) else f"{name} is {was} there and {value} here"
        for name, value in given.items()
        if name not in free and (was := stored.get(name, value)) != value
    ]
    if differences:
        same = "images, labels and settings" if stored.get("data") != given.get("data") else "settings"
        raise LookbackError(
            f"{place} holds another run: {'; '.join(differences)}. Use the same {same} to continue it, or {remedy}."
        )


def run_path(settings: Settings) -> Path:
    """The run folder. By default the same command finds the same folder, and another command another."""
    if settings.out:
        return settings.out
    data = Path(settings.data).resolve() if Path(settings.data).exists() else Path(settings.data)
    if settings.watch and settings.broker in (None, "local"):  # On a shared broker, topics identify the run.
        tag = identity_hash({"data": str(data), "broker": settings.broker})[:6]
        return Path("runs", re.sub(r"[^\w.-]", "_", f"{data.name}-watched-{tag}"))
    if settings.live:
        return Path("runs", f"{settings.name}-live")
    place = [settings.broker, settings.name, settings.partitions] if settings.broker else []
    files = departures(settings, 0, ("columns", "files"))
    files |= {"labels": str(settings.labels.resolve())} if settings.labels else {}
    tag = identity_hash(settings_identity(settings) | files | {"data": str(data), "place": place})[:6]
    strategy = parse_spec(settings.strategy, {}).name.rpartition(":")[2]
    return Path("runs", re.sub(r"[^\w.-]", "_", f"{data.name}-{strategy}-{tag}"))
