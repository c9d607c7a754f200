"""Time the dashboard on ten million predictions beside ten thousand, and a replay with the page open and closed.

Run it as `python -m benchmarks.dashboard`. Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from benchmarks.dashboard_server import dashboard
from benchmarks.report_size import synthesize
from harness.browser import chromium_tab
from lookback.analysis.dashboard.overview import Overview

MOST_LOAD_S, MOST_SLOWDOWN = 2, 0.05


def load_s(page: Page, folder: Path, predictions: int) -> float:
    """From asking for the page until its figures are drawn, on a server that has just started."""
    synthesize(folder, predictions)
    began = time.perf_counter()
    Overview.up_to_date(folder).write(folder)  # A learner does this as it goes.
    summed_s, starts, loads = time.perf_counter() - began, [], []
    for _ in range(3):
        began = time.perf_counter()
        with dashboard(folder) as address:
            starts.append((asked := time.perf_counter()) - began)
            page.goto(address)
            page.wait_for_function(f"() => document.getElementById('images').textContent === '{predictions:,}'")
            loads.append(time.perf_counter() - asked)
    print(f"{predictions:>10,} predictions: the server listens after {median(starts):.1f} s, ", end="")
    print(f"and the page is drawn in {median(loads):.2f} s. Summing the tables anew takes {summed_s:.1f} s.")
    return median(loads)


def replay_s(page: Page, folder: Path, data: str, is_open: bool) -> float:
    with dashboard(folder) as address:
        page.goto(address if is_open else "about:blank")
        began = time.perf_counter()
        flags = [f"--data={data}", f"--out={folder}", "--set=log_level=warning"]
        subprocess.run([sys.executable, "-m", "lookback", "run", *flags], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - began
        if is_open:
            page.wait_for_function("() => document.getElementById('about').textContent.includes('finished')")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--predictions", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium_tab() as page:
        small_s, large_s = (load_s(page, Path(scratch, str(size)), size) for size in (10_000, options.predictions))
        print(f"The large run loads in {large_s / small_s:.1f} times the small one's time.")
        ratios = []
        for pair in range(options.pairs):
            turns = (True, False) if pair % 2 else (False, True)
            took = {turn: replay_s(page, Path(scratch, f"{pair}-{turn}"), options.data, turn) for turn in turns}
            print(f"A replay takes {took[False]:.1f} s, and {took[True]:.1f} s with the page open.", flush=True)
            ratios.append(took[True] / took[False])
    print(f"The open page changes its time by {median(ratios) - 1:+.1%}, as the median of {options.pairs} pairs.")
    sys.exit(large_s > MOST_LOAD_S or median(ratios) > 1 + MOST_SLOWDOWN)


if __name__ == "__main__":
    main()
