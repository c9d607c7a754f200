"""What a command sets up for its own process: logging, signals and the garbage collector."""

import gc
import logging
import signal
import sys
import threading

SUPERVISED = "_LOOKBACK_SUPERVISED"
"""A variable that `lookback run` sets for its stages. It prints the summary for them, and must tell a stage
that was stopped from one that is done."""
STOPPED_EARLY = 75


class _StandardError(logging.Handler):
    """Looks the stream up for each line, since a progress bar replaces it to keep lines above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(self.format(record) + "\n")


def set_up_logging(level: str, stage: str = "") -> None:
    form = f"%(asctime)s %(levelname)s {stage + ': ' if stage else ''}%(message)s"
    others = logging.DEBUG if level == "debug" else logging.ERROR
    logging.basicConfig(level=others, format=form, datefmt="%Y-%m-%d %H:%M:%S", handlers=[_StandardError()], force=True)
    logging.getLogger("lookback").setLevel(level.upper())


def stop_on_signals() -> threading.Event:
    """An event that SIGINT and SIGTERM set, so that the work can be saved."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From another thread: the signal may have interrupted this one while it held the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def collect_garbage_seldom() -> None:
    """Events are many, small and free of cycles. At its default pace the collector takes a quarter of a run."""
    gc.set_threshold(100_000, 50, 100)
