"""The files of a recording, which `lookback record` writes and `--data` replays."""

import os
from pathlib import Path

FORMAT = 1
RECORDING_FILE, SETTINGS_FILE, GRID_FILE = "recording.json", "settings.toml", "what-if.toml"


def is_recording(folder: object) -> bool:
    return isinstance(folder, str | os.PathLike) and os.access(Path(folder, RECORDING_FILE).expanduser(), os.F_OK)
