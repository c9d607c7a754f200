"""`run.json`, which says what a run folder holds."""

import json
import os
from pathlib import Path
from typing import Any

from lookback.core.errors import LookbackError

FORMAT = 1
"""The version of the run folder: `run.json`, the tables and the checkpoint."""

RUN_FILE = "run.json"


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
        raise LookbackError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None
    require_known_format(version, path)
    return run


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise LookbackError(
            f"{path} is in format {version}, and this Lookback reads up to format {FORMAT}. Upgrade Lookback."
        )


def write_run_file(folder: Path, run: dict[str, Any]) -> None:
    """Replace the file in one step, so that a reader never sees half of it."""
    draft = folder / f".{RUN_FILE}"
    with draft.open("w", encoding="utf-8") as file:
        json.dump({"format": FORMAT} | run, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / RUN_FILE)
