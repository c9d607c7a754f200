"""What `lookback record` prints: what it saved, and the commands that replay it."""

import shlex
from pathlib import Path

from lookback.analysis.text import counted, duration
from lookback.core.formats.recording import SETTINGS_FILE
from lookback.core.times import SECOND

_FEW_LABELS = 500


def describe(folder: Path, *, images: int, labeled: int, left_out: int, span: int, knows_settings: bool) -> str:
    """`span` is the microseconds from the first image to the last."""
    data, settings = shlex.quote(str(folder)), shlex.quote(str(folder / SETTINGS_FILE))
    lines = [
        f"Recorded {counted(images, 'image')} over {duration(span / SECOND)}, "
        f"{labeled:,} of them labeled, in {folder}.",
        f"Left out {counted(left_out, 'record')}: unreadable, repeated or superseded." * bool(left_out),
        f"{settings} has only default settings. Name the run's folder to get its own." * (not knows_settings),
        f"With under {_FEW_LABELS:,} labels, replays will say little." * (labeled < _FEW_LABELS),
        f"To replay it with its settings:    lookback run --data {data} --config {settings}",
        f"To try other delays and budgets:   lookback sweep {data} --out runs/what-if",
    ]
    return "\n".join(filter(None, lines))
