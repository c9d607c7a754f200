"""The files of a recording, which `lookback record` writes and `--data` replays."""

import contextlib
import json
import os
from pathlib import Path

FORMAT = 1
RECORDING_FILE, SETTINGS_FILE, GRID_FILE = "recording.json", "settings.toml", "what-if.toml"


def is_recording(folder: object) -> bool:
    return isinstance(folder, str | os.PathLike) and os.access(Path(folder, RECORDING_FILE).expanduser(), os.F_OK)


def recorded_edition(file: Path | None) -> int | None:
    """The edition of the defaults that a recording's settings or grid was written against. None for any other file."""
    if file and file.name in (SETTINGS_FILE, GRID_FILE):
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):  # Reading the data reports damage.
            return int(json.loads(file.with_name(RECORDING_FILE).read_bytes()).get("defaults", 0))
    return None
