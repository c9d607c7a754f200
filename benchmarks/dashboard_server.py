"""Serves a run's dashboard for a benchmark."""

import contextlib
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from lookback._launch.children import end, spawn
from lookback._launch.local_broker import free_port


@contextlib.contextmanager
def dashboard(run: Path) -> Iterator[str]:
    """Yield the dashboard's address once it listens."""
    server = spawn([sys.executable, "-m", "lookback", "dashboard", run, "--wait", f"--port={(port := free_port())}"])
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}"
    finally:
        end([server])
