"""A progress bar on a terminal, and plain log lines anywhere else."""

import contextlib
import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from lookback._launch.process_setup import logs_json

logger = logging.getLogger(__name__)

_REDRAW_S = 0.2
_LOG_S = 5


@contextlib.contextmanager
def show_progress(
    totals: Callable[[], Counter[str]], images: int | None, labels_biased: Callable[[], bool]
) -> Iterator[Callable[[], None]]:
    """Yields a function to call often. It reports when a report is due and something has changed."""
    on_terminal = sys.stderr.isatty() and not logs_json()
    columns = BarColumn(bar_width=None), TextColumn("{task.description}"), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("", total=images)
    interval_s = _REDRAW_S if on_terminal else _LOG_S
    due, shown = time.monotonic() + interval_s, totals()

    def report() -> None:
        nonlocal due, shown
        if time.monotonic() < due:
            return
        due, counts = time.monotonic() + interval_s, totals()
        if counts == shown:
            return
        shown, text = counts, f"{counts['images']:,}" + (f" of {images:,}" if images else "")
        text += f" images, {counts['labels']:,} labels, {counts['updates']:,} updates"
        if counts["correct"] and not labels_biased():  # None is right if all came before any class was known.
            text += f", {counts['correct'] / counts['labels']:.1%} right" + " before corrections" * bool(
                counts["revised"]
            )
        if counts["rejected"]:
            text += f", {counts['rejected']:,} rejected"
        if on_terminal:
            bar.update(task, completed=counts["images"], description=text, refresh=True)
        else:
            logger.info("%s", text)

    with bar if on_terminal else contextlib.nullcontext():
        yield report
