"""Opens a run's dashboard in Chromium."""

import contextlib
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

from lookback._launch.children import end, spawn
from lookback._launch.local_broker import free_port
from tests.support import chromium_tab


def tab() -> contextlib.AbstractContextManager[Page]:
    return chromium_tab(shutil.which("chromium") or sys.exit("This needs chromium on the PATH."))


@contextlib.contextmanager
def dashboard(run: Path) -> Iterator[str]:
    """Yields its address, once it listens."""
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
