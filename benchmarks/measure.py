"""Times a process, or a function in a fresh one. Needs Linux."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

LOOKBACK = (sys.executable, "-P", "-m", "lookback")
QUIET = "--set=log_level=error"
MLP = {"model.classifier": "mlp", "archive.size": 0}
"""The paper's network, with no archive. It is so cheap that a measure of the pipeline is not one of the model."""


class Used(NamedTuple):
    seconds: float
    cpu_s: float
    mb: float
    """Peak resident memory. A child's starts from its parent's, so make large data `apart`."""


def run(*command: str | Path, cwd: Path | None = None) -> Used:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=cwd) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed, with the error above: {' '.join(map(str, command))}")
    return Used(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def apart(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
