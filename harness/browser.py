"""Launches Chromium, which the dashboard's tests and benchmarks drive."""

import contextlib
import os
import shutil

_NAMES = ("google-chrome", "chromium")
"""Chrome comes first because on Ubuntu, AppArmor denies the sandbox to any Chromium but the snap."""
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def find_chromium():
    """The path of Chrome or Chromium, or None if neither is on the PATH."""
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextlib.contextmanager
def chromium_tab():
    from playwright.sync_api import sync_playwright

    if not (path := find_chromium()):
        raise SystemExit(f"This needs {' or '.join(_NAMES)} on the PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_OFFLINE, chromium_sandbox=os.geteuid() != 0)
        yield browser.new_page()
        browser.close()
