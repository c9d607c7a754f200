"""Child processes that cannot outlive this one."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def spawn(command: Sequence[str | Path], **options: Any) -> subprocess.Popen[bytes]:
    """Start a child that does not get the terminal's Ctrl-C and, on Linux, is killed when this process dies."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    die_with_parent = (lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))) if prctl else None
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=die_with_parent, **options
    )


def end(processes: Sequence[subprocess.Popen[bytes]], timeout_s: float = 30) -> None:
    """Ask the processes to stop, and kill those that have not in time."""
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
