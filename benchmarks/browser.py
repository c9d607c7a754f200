"""Opens a run's dashboard in Chromium."""

import contextlib
import os
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from lookback._broker import free_port
from lookback._children import end, spawn


@contextlib.contextmanager
def tab() -> Iterator[Page]:
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or sys.exit("This needs chromium on the PATH.")
        yield playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0
        ).new_page()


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
