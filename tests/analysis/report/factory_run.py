"""A real replay of a user's own files: 40 long class names, three cameras, missing labels and corrections."""

import csv
import json
import shutil
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from lookback._pipeline.replay_scorer import Scorer
from lookback.core.formats.tables import SCHEMAS
from tests.support import run_embedded

CLASSES = [f"surface defect / weld seam type {number:02d} on the outer housing (R&D <50%>)" for number in range(40)]
CAMERAS = [f"factory-hall-north/line-{number}/inspection-camera-overhead" for number in (1, 2, 3)]
PHOTOS = 600

_START = datetime(2025, 3, 1, tzinfo=UTC)
_STOP_TICK = 44


def write_files(folder: Path) -> dict[str, Path]:
    """Ten photos a minute. A third have no label, and some labels are corrected, withdrawn or given twice."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 256, (len(CLASSES), 8, 8))
    manifest, labels = [("path", "time", "camera")], [("file", "label", "labeled_at")]
    for number in range(PHOTOS):
        kind, name, time = rng.integers(len(CLASSES)), f"{number}.png", _START + timedelta(seconds=6 * number)
        Image.fromarray(np.clip(patterns[kind] + rng.normal(0, 70, (8, 8)), 0, 255).astype(np.uint8)).save(
            folder / name
        )
        manifest.append((name, time, CAMERAS[number % 3]))
        right = CLASSES[kind]
        changes = {0: [CLASSES[kind - 1], right], 1: [right, ""], 2: [right, right]}.get(number % 17, [right])
        for step, label in enumerate(changes if rng.random() > 1 / 3 else []):
            labels.append((name, label, time + timedelta(seconds=int(rng.integers(30, 200)) + 400 * step)))
    (folder / "broken.png").write_text("Not an image.")
    manifest.append(("broken.png", _START, CAMERAS[0]))
    labels += [("broken.png", CLASSES[0], _START), ("missing.png", CLASSES[0], _START)]
    files = {"data": folder / "manifest.csv", "labels": folder / "labels.csv"}
    for path, rows in zip(files.values(), (manifest, labels), strict=True):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return files


def make_runs(folder: Path) -> dict[str, Path]:
    """One run, as it stood when it was interrupted and after it had been resumed to its end."""
    settings = write_files(folder) | {"order": "recorded", "delay": "recorded", "holdout": 0.1, "tick": "1m"}
    settings |= {"model__classifier": "lda", "model__side": 8}
    runs, stop, score = (
        {name: folder / name for name in ("interrupted", "finished")},
        threading.Event(),
        Scorer.__call__,
    )

    def score_then_stop(self, tick, *rest):
        score(self, tick, *rest)
        if tick == _STOP_TICK:
            stop.set()

    with mock.patch.object(Scorer, "__call__", score_then_stop):
        run_embedded(runs["finished"], stop, **settings)
    shutil.copytree(runs["finished"], runs["interrupted"])
    run_embedded(runs["finished"], **settings)
    for run in runs.values():
        _add_trouble(run)
    return runs


def _add_trouble(run: Path) -> None:
    """Write unfamiliar images, doubts, alerts and commands into the tables, so that the page has every section."""

    def with_novelty(row):
        number = int(row["id"].removesuffix(".png"))
        novelty = None if row["tick"] < 8 else 0.99 if number % 6 == 0 and row["tick"] > 30 else number * 37 % 100 / 100
        unknown = novelty == 0.99
        return (
            row | {"novelty": novelty, "unknown": unknown} | ({"predicted": None, "estimate": None} if unknown else {})
        )

    def event(number, tick, kind, detail):
        time = _START + timedelta(minutes=tick)
        return {"number": number, "tick": tick, "time": time, "source": CAMERAS[number], "kind": kind, "detail": detail}

    _rewrite(run, "predictions", lambda rows: list(map(with_novelty, rows)))
    _rewrite(run, "metrics", lambda rows: [row | {"estimate_trusted": row["tick"] not in (10, 30, 50)} for row in rows])
    _rewrite(run, "alerts", lambda _: [event(1, 12, "dark", "It is <dark>."), event(2, 35, "unfamiliar", "It is odd.")])
    _rewrite(run, "alert_ends", lambda _: [event(1, 20, "dark", "It is bright again.")])
    _rewrite(run, "actions", lambda _: [{"tick": tick, "action": ("pause", "resume")[tick % 2]} for tick in range(14)])


def _rewrite(run: Path, table: str, change) -> None:
    rows = change(pq.read_table(run / table).to_pylist())
    for part in sorted((run / table).iterdir())[1:]:
        part.unlink()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMAS[table]), run / table / "part-00000001.parquet")
    about = json.loads((run / "run.json").read_text())
    if about["rows"]:
        about["rows"][table] = len(rows)
    (run / "run.json").write_text(json.dumps(about))
