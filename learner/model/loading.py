"""Reads the model in a run folder, which may still be running. It writes nothing there."""

import contextlib
import json
import logging
import os
import shlex
import sqlite3
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError
from lookback.core.formats.run_file import read_run_file, require_known_format
from lookback.core.settings.loading import load_settings
from lookback.core.settings.model import RANDOM
from lookback.core.settings.schema import Settings
from lookback.learner.model.model import Model
from lookback.learner.storage.checkpoint import CHECKPOINT
from lookback.learner.storage.migrations import upgrade_checkpoint
from lookback.learner.storage.packing import unpack

logger = logging.getLogger(__name__)

_ARCHITECTURE = ("classifier", "backbone", "finetune", "hidden", "outputs", "side", "color", "preprocess", "classes")


def saved_state(folder: Path) -> dict[str, Any]:
    """The model's state at the last checkpoint. Empty if there is none yet."""
    path = folder / CHECKPOINT
    if not path.exists():
        return {}
    # Without a log there is no writer, and then SQLite needs no right to make one.
    mode = "mode=ro" if path.with_name(f"{CHECKPOINT}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as database:
            require_known_format(version := database.execute("PRAGMA user_version").fetchone()[0], path)
            row = database.execute("SELECT state, arrays FROM checkpoint").fetchone() if version else None
    except sqlite3.Error as error:
        raise LookbackError(f"Cannot read {path}: {error}. If it is damaged, restore it from a copy.") from None
    return dict(upgrade_checkpoint(unpack(*row))["learner"]["model"]) if row else {}


def stored_settings(folder: Path) -> dict[str, Any]:
    """The run's settings, with the files that they name found from the directory in which it ran, if they are there."""
    run = read_run_file(folder)
    settings: dict[str, Any] = run["settings"]
    model = settings["model"]
    for section, name in ((settings, "strategy"), (model, "classifier"), (model, "preprocess"), (model, "backbone")):
        file, is_code, rest = (section[name] or "").partition(".py:")
        path = Path(run["directory"], f"{file}.py" if is_code else file)
        if (is_code or (name == "backbone" and file not in ("", RANDOM))) and os.access(path, os.R_OK):
            section[name] = f"{path}:{rest}" if is_code else str(path)
    return settings


def open_model(folder: Path, device: str) -> tuple[Model, Settings]:
    stored = stored_settings(folder)
    kept = {name: stored[name] for name in ("model", "decision", "seed", "pool", "reservoir")}
    settings = load_settings(kept | {"device": device}, variables=False)
    state = _trained_state(folder)
    model = Model(settings)
    model.load_state_dict(state)
    return model, settings


def begin(model: Model, settings: Settings) -> None:
    """Give a new run's model the weights that the settings name."""
    if (folder := settings.model.start) is None:
        model.load_weights()
        return
    theirs = read_run_file(folder)["settings"]["model"]
    differing = [name for name in (*_ARCHITECTURE, "temperature") if theirs[name] != getattr(settings.model, name)]
    if differing == ["temperature"]:
        logger.warning("%s has a model.temperature of %g, so its probabilities differ", folder, theirs["temperature"])
    elif differing:
        flags = " ".join(f"--set {shlex.quote(f'model.{name}={_typed(theirs[name])}')}" for name in differing)
        raise LookbackError(f"The model in {folder} is of another kind. To start from it, add: {flags}")
    model.load_state_dict(_trained_state(folder) | {"version": 0})


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _trained_state(folder: Path) -> dict[str, Any]:
    state = saved_state(folder)
    if not state.get("classes"):
        raise LookbackError(f"{folder} has saved no model that knows a class. Let that run take in some labels first.")
    return state
