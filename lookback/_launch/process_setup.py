"""What a command sets up for its own process: logging, signals and memory."""

import ctypes
import gc
import json
import logging
import platform
import signal
import sys
import threading

from lookback.core.times import SECOND, format_time

SUPERVISED = "_LOOKBACK_SUPERVISED"
"""The variable that `lookback run` sets for its stages. Such a stage leaves the summary to `lookback run`."""
STOPPED_EARLY = 75
"""A supervised stage's exit status if it was stopped before its work was done."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, since a progress bar replaces it to keep log lines above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(self.format(record) + "\n")


class _JsonLines(logging.Formatter):
    def __init__(self, stage: str) -> None:
        super().__init__()
        self._stage = stage

    def format(self, record: logging.LogRecord) -> str:
        time = format_time(round(record.created * SECOND))
        fields = {"time": time, "level": record.levelname.lower(), "stage": self._stage, "message": record.getMessage()}
        return json.dumps(fields | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


def set_up_logging(level: str, stage: str, as_json: bool = False) -> None:
    handler, text = _StandardError(), f"%(asctime)s %(levelname)s {stage}: %(message)s"
    handler.setFormatter(_JsonLines(stage) if as_json else logging.Formatter(text, "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.DEBUG if level == "debug" else logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("lookback").setLevel(level.upper())
    if as_json:
        logging.captureWarnings(True)
        sys.excepthook = lambda *error: logging.critical("Crashed", exc_info=error)


def logs_json() -> bool:
    return any(isinstance(handler.formatter, _JsonLines) for handler in logging.getLogger().handlers)


def stop_on_signals() -> threading.Event:
    """An event that SIGINT and SIGTERM set, so that the work can be saved."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Another thread sets the event: the signal may have interrupted this one while it held the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def prepare_process() -> None:
    # Events are many, small and free of cycles. By default the collector takes a quarter of a run's time.
    gc.set_threshold(100_000, 50, 100)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed memory. Otherwise a large network's activations are unmapped and faulted in again at each layer.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
