"""A sweep's progress: a bar on a terminal, and a log line per run anywhere else."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

_ESTIMATE_FROM_S = 600


@contextlib.contextmanager
def show_progress(done: int, total: int) -> Iterator[Callable[[str, str | None], None]]:
    """Yields a function to call with each run that ends, and its error if it failed."""
    on_terminal = sys.stderr.isatty()
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("runs in"),
        TimeElapsedColumn(),
        TextColumn("with"),
        TimeRemainingColumn(),
        TextColumn("to go"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=_ESTIMATE_FROM_S,
    )
    task = bar.add_task("", total=total, completed=done)

    def report(run: str, error: str | None) -> None:
        bar.advance(task)
        ended = bar.tasks[task].completed
        if error:
            logger.error("%d of %d failed: %s: %s", ended, total, run, error)
        elif not on_terminal:
            logger.info("%d of %d done: %s", ended, total, run)

    with bar if on_terminal else contextlib.nullcontext():
        yield report
