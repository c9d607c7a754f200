"""Record a live run and replay it, then time how soon the dashboard shows a killed stage.

Run it as `python -m benchmarks.live_run`. Exits 1 if a target is missed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

import lookback
from benchmarks.dashboard_server import dashboard
from harness.browser import chromium_tab
from harness.stages import Stages, running
from lookback._launch.local_broker import Broker, free_port

MOST_POINTS, MOST_NOTICE_S = 2, 10
SETTINGS = {"live": True, "order": "recurring", "delay": "lognormal:median=3s,sigma=0.5", "budget": 0.5}


def replayed_accuracy(run: Path, scratch: Path) -> float:
    recording, replay = scratch / "recording", scratch / "replay"
    for words in (
        ["record", run, "--out", recording],
        ["run", "--data", recording, "--config", recording / "settings.toml", "--out", replay],
    ):
        subprocess.run([sys.executable, "-m", "lookback", *words], check=True, stdout=subprocess.DEVNULL)
    return lookback.open_run(replay).summary()["observed_accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the recording here")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(Broker(Path(scratch, "broker"), free_port())) as (broker,),
        Stages(broker.address, Path(scratch), data=options.data, limit=options.images, **SETTINGS) as stages,
    ):
        stages.settings["output.checkpoint"] = "5s"
        stages.start("learn", "join", "inject")
        stages.await_log("learn", "Predicting")
        stages.await_log("join", "Joining")
        stages.start("produce")
        stages.wait("produce", timeout_s=3600)
        stages.await_rows("labels", options.images)
        live = lookback.open_run(stages.out).summary()["observed_accuracy"]
        replayed = replayed_accuracy(stages.out, Path(scratch))
        print(f"Observed accuracy is {live:.2%} live, and {replayed:.2%} in the replay of its recording.")

        if options.keep:
            shutil.copytree(Path(scratch, "recording"), options.keep)

        notices_s = []
        with chromium_tab() as page, dashboard(stages.out) as address:
            page.goto(address)
            for stage, name in {"inject": "injector", "join": "join", "learn": "learner"}.items():
                expect(page.locator("#stages tr", has_text=name)).to_contain_text("running")
                stages.kill(stage)
                killed = time.perf_counter()
                page.wait_for_function(f"() => document.body.innerText.includes('The {name} has stopped')")
                notices_s.append(time.perf_counter() - killed)
                print(f"The killed {name} shows after {notices_s[-1]:.1f} s.")
    sys.exit(100 * abs(live - replayed) > MOST_POINTS or max(notices_s) > MOST_NOTICE_S)


if __name__ == "__main__":
    main()
