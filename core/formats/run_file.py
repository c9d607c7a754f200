"""`run.json`, which says what a run folder holds."""

import json
from pathlib import Path
from typing import Any

from lookback.core.atomic_write import replacing
from lookback.core.errors import DamagedRunError, LookbackError
from lookback.core.settings.defaults import added_settings, latest_edition

FORMAT = 2
"""The version of the run folder: `run.json`, the tables and the checkpoint."""

RUN_FILE = "run.json"
STAGING = ".staging"
"""Where a part is written before it appears in its table."""


def read_run_file(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    try:
        run: dict[str, Any] = json.loads(path.read_bytes())
        version = int(run["format"])
    except (FileNotFoundError, NotADirectoryError):
        inside = sorted(str(found.parent) for found in folder.glob(f"*/{RUN_FILE}"))
        remedy = f"Name one inside it, such as {inside[0]}." if inside else "Give the --out folder of a run."
        raise LookbackError(f"{folder} is not a run folder: it has no {RUN_FILE}. {remedy}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRunError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None
    require_known_format(version, path)
    return _with_added_settings({"defaults": 0} | run)


def _with_added_settings(run: dict[str, Any]) -> dict[str, Any]:
    """Give a run that is older than a setting the value under which it behaves as it did."""
    for name, value in added_settings().items():
        run.get("identity", {}).setdefault(name, value)
        section, _, key = name.rpartition(".")
        settings = run.get("settings", {})
        (settings.setdefault(section, {}) if section else settings).setdefault(key, value)
    return run


def require_known_format(version: int, path: Path, latest: int = FORMAT) -> None:
    if version > latest:
        raise LookbackError(
            f"{path} is in format {version}, and this Lookback reads up to format {latest}. Upgrade Lookback."
        )


def write_run_file(folder: Path, run: dict[str, Any]) -> None:
    """Write `run.json`, always in the present format. A new run gets the latest edition of the defaults."""
    run = {"format": FORMAT, "defaults": latest_edition()} | run | {"format": FORMAT}
    with replacing(folder / RUN_FILE) as file:
        file.write(json.dumps(run, indent=2).encode())
