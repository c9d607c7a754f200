"""`lookback run --preset photos` beside the first release, and beside its network behind a batching server."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lookback
from benchmarks import measure
from benchmarks.races.environments import FIRST_RELEASE, PEERS, first_release, python_with
from benchmarks.races.photos import write_photos
from benchmarks.races.race import Finding, Track, against, ratios, require
from lookback._launch.local_broker import free_port
from lookback.core.settings.loading import PRESETS, load_settings
from lookback.producers.datasets.load import load_dataset

_MODEL = PRESETS["photos"]["model"]
_IN_FLIGHT, _MOST_START_S = 64, 300


class _Result(NamedTuple):
    seconds: float
    cpu_s: float
    accuracy: float


def release(track: Track) -> Iterator[Finding]:
    data = _data(track)
    ours, theirs = (
        _Result(*zip(*results, strict=True))
        for results in track.in_turns(partial(_run, track, data), partial(_run, track, data, first_release()))
    )
    name, detail = f"`photos`: speed over {FIRST_RELEASE}'s", against(ours.seconds, theirs.seconds, "s")
    yield Finding(name, ratios(theirs.seconds, ours.seconds), detail, least=1.6, aim=(2.5, float("inf")))
    yield Finding("... in CPU time", ratios(theirs.cpu_s, ours.cpu_s), against(ours.cpu_s, theirs.cpu_s, "s"))
    gained = [one - other for one, other in zip(ours.accuracy, theirs.accuracy, strict=True)]
    detail = against(ours.accuracy, theirs.accuracy, "% right")
    yield Finding("... points of accuracy gained", gained, detail, least=-1)


def litserve(track: Track) -> Iterator[Finding]:
    """Lookback's time includes its start, learning and writing. The server has started, and only gives features."""
    data, python = _data(track), python_with("litserve")
    dataset = load_dataset(load_settings({"data": str(data)}, variables=False))
    files = [split.images[row] for split in (dataset.train, dataset.test) if split for row in range(len(split))]
    ours, theirs = track.in_turns(lambda: _run(track, data).seconds, partial(_served_s, track, python, files))
    yield Finding("`photos`: speed over LitServe's", ratios(theirs, ours), against(ours, theirs, "s"), least=1)


def _data(track: Track) -> Path:
    return Path(track.photos).absolute() if track.photos else write_photos(track.folder())


def _run(track: Track, data: Path, code: Path | None = None) -> _Result:
    flags = ["--preset=photos", "--delay=fixed:2", "--data", data, "--out", out := track.folder(), measure.QUIET]
    used = measure.run(sys.executable, "-m", "lookback", "run", *flags, cwd=code)
    summary = lookback.open_run(out).summary()
    require(summary["online_accuracy"] > 0.6, "`photos` did not learn")
    return _Result(used.seconds, used.cpu_s, 100 * (summary["final_accuracy"] or summary["online_accuracy"]))


def _served_s(track: Track, python: Path, files: list[bytes]) -> float:
    command = [
        python,
        PEERS / "litserve_backbone.py",
        _MODEL["backbone"],
        str(_MODEL["side"]),
        str(port := free_port()),
    ]
    post = partial(_features, port)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=track.folder(), start_new_session=True) as server:
        try:
            deadline, first = time.monotonic() + _MOST_START_S, None
            while not first:
                require(server.poll() is None and time.monotonic() < deadline, "LitServe did not start")
                time.sleep(0.5)
                with contextlib.suppress(OSError):
                    first = post(files[0])
            started = time.perf_counter()
            with ThreadPoolExecutor(_IN_FLIGHT) as clients:
                features = list(clients.map(post, files))
            seconds = time.perf_counter() - started
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    require({*map(len, features)} == {768 * 4} and len({*features}) > len(files) / 2, "LitServe gave no features")
    return seconds


def _features(port: int, file: bytes) -> bytes:
    body = json.dumps({"image": base64.b64encode(file).decode()}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/predict", body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=_MOST_START_S) as reply:
        return base64.b64decode(json.load(reply)["features"])
