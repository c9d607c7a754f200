"""What `run.json` says of the stream that a replay was given."""

from collections.abc import Mapping
from typing import Any


def replays_history(run_file: Mapping[str, Any]) -> bool:
    """Whether corrections and withdrawals are sent too. Any other delay model sends only each image's last label."""
    return bool(run_file.get("settings", {}).get("delay", "").partition(":")[0] == "recorded")


def has_real_times(run_file: Mapping[str, Any]) -> bool:
    """In any other replay, the dates are made up."""
    settings = run_file.get("settings", {})
    return bool(settings.get("live") or settings.get("order") == "recorded")
