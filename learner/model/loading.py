"""Reads the model in a run folder, which may still be running. A running learner is first asked to save it."""

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file
from lookback.core.settings.loading import load_settings
from lookback.core.settings.model import RANDOM, ModelSettings
from lookback.core.settings.schema import Settings
from lookback.learner.control.fresh_model import freshen_model
from lookback.learner.model.model import Model, model_settings
from lookback.learner.storage.checkpoint import CHECKPOINT
from lookback.learner.storage.reading import read_only, saved_outline
from lookback.learner.storage.states import read_state

logger = logging.getLogger(__name__)

_ARCHITECTURE = (
    "classifier", "backbone", "finetune", "quantize", "hidden", "outputs", "side", "color", "range", "preprocess",
    "classes",
)  # fmt: skip


def saved_learner(folder: Path) -> dict[str, Any]:
    """The learner's state at the last checkpoint. Empty if there is none yet."""
    if not (folder / CHECKPOINT).exists():
        return {}
    with read_only(folder) as database:
        return dict(read_state(database).get("learner", {}))


def saved_state(folder: Path) -> dict[str, Any]:
    """The model's part of that."""
    return dict(saved_learner(folder).get("model", {}))


def saved_kind(folder: Path) -> dict[str, Any] | None:
    """The settings of a promoted model. None while the run has the kind of model that it began with."""
    kind: dict[str, Any] | None = saved_outline(folder).get("model", {}).get("kind")
    return kind


def present_settings(folder: Path, settings: Settings) -> ModelSettings:
    return model_settings(settings, saved_kind(folder))


def run_settings(folder: Path, device: str) -> Settings:
    """The run's settings but for Kafka's, with its files found from the directory in which it ran."""
    run = read_run_file(folder)
    settings, directory = run["settings"], Path(run["directory"])
    found = {
        "strategy": _found(settings["strategy"], directory),
        "model": with_found_files(settings["model"], directory),
    }
    return load_settings(
        {k: v for k, v in settings.items() if k != "kafka"} | found | {"device": device}, variables=False
    )


def with_found_files(model: dict[str, Any], directory: Path) -> dict[str, Any]:
    """A model's settings, with each file that they name as a whole path if it is in `directory`."""
    found = {name: _found(model[name], directory) for name in ("classifier", "preprocess")}
    for name in ("backbone", "weights"):
        if model[name] not in (None, RANDOM) and os.access(path := directory / model[name], os.R_OK):
            found[name] = str(path)
    return model | found


def _found(spec: str | None, directory: Path) -> str | None:
    file, is_code, rest = (spec or "").partition(".py:")
    return f"{path}:{rest}" if is_code and os.access(path := directory / f"{file}.py", os.R_OK) else spec


def open_model(folder: Path, device: str) -> tuple[Model, Settings]:
    """The run's present model, and settings that describe it."""
    return open_learner(folder, device)[:2]


def open_learner(folder: Path, device: str) -> tuple[Model, Settings, dict[str, Any]]:
    """As `open_model`, with the learner's whole state from the same checkpoint."""
    settings, learner = run_settings(folder, device), _trained_learner(folder)
    state = learner["model"]
    model = Model(settings, kind=state["kind"])
    model.load_state_dict(state)
    if settings.learns_from_archive:
        model.settle()
    decision = model.classes.under_new_names(settings.decision)
    return model, settings.model_copy(update={"model": model.settings, "decision": decision}), learner


def begin(model: Model, settings: Settings) -> dict[str, Any]:
    """Give a new run's model the weights that the settings name. Returns the state of the learner that had them."""
    if (folder := settings.model.start) is None:
        model.load_weights()
        return {}
    stored = model_settings(settings, saved_kind(folder) or read_run_file(folder)["settings"]["model"])
    theirs, ours = (one.model_dump() | {"classifier": one.chosen_classifier} for one in (stored, settings.model))
    differing = [name for name in (*_ARCHITECTURE, "temperature") if theirs[name] != ours[name]]
    if differing == ["temperature"]:
        logger.warning("%s has a model.temperature of %g, so its probabilities differ", folder, theirs["temperature"])
    elif differing:
        flags = " ".join(f"--set {shlex.quote(f'model.{name}={_typed(theirs[name])}')}" for name in differing)
        raise LookbackError(f"The model in {folder} is of another kind. To start from it, add: {flags}")
    model.load_state_dict((learner := _trained_learner(folder))["model"] | {"version": 0, "kind": None})
    model.classes.inherit(keep_renames=settings.live)  # A replay is scored against its data's own names.
    return learner


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _trained_learner(folder: Path) -> dict[str, Any]:
    freshen_model(folder)
    state = (learner := saved_learner(folder)).get("model", {})
    if not state.get("classes") or not (state["inherited"] or any(count for _, count in state["labels"])):
        raise LookbackError(f"{folder} has saved no model that knows a class. Let that run take in some labels first.")
    return learner
