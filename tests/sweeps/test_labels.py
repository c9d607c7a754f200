"""Sweeps over how many labels come, and which."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lookback
from lookback.analysis.report.sweep_page import report_sweep
from lookback.analysis.sweeps.filter import select
from lookback.analysis.terminal.sweep import describe
from lookback.analysis.terminal.what_if import labels_answer
from lookback.core.formats.recording import FORMAT, GRID_FILE, RECORDING_FILE
from lookback.producers.datasets.recordings import SCHEMAS
from tests.analysis.folders import make_sweep
from tests.support import command, picture, write_idx

OLDEST = """
import lookback

class Oldest(lookback.Chooser):
    def choose(self, images, count, rng):
        return range(min(count, len(images.ids)))
"""


@pytest.mark.slow
def test_a_sweep_races_ways_of_choosing_and_measures_twice_the_labels(tmp_path):
    (tmp_path / "oldest.py").write_text(OLDEST)
    write_idx(tmp_path / "data", 160)
    own = f"{tmp_path}/oldest.py:Oldest"
    settings = {"data": str(tmp_path / "data"), "model.classifier": "lda", "delay": "none", "batch": 16, "ask.audit": 0}
    grid = {"settings": settings, "grid": {"ask.choose": ["random", own], "ask.share": [0.1, 0.2]}}
    sweep = lookback.sweep(grid, tmp_path / "sweep", jobs=1)

    assert [(cell.path.name.rpartition("-seed")[0], cell.summary["labeled"]) for cell in sweep.cells] == [
        ("edr-ask0.1-random", 16), ("edr-ask0.2-random", 32), ("edr-ask0.1-Oldest", 16), ("edr-ask0.2-Oldest", 32),
    ]  # fmt: skip
    oldest = sweep.cells[3].run
    assert oldest.table("asks")["id"].to_pylist() == oldest.table("predictions")["id"].to_pylist()[:32]
    gain = 100 * (sweep.cells[1].summary["online_accuracy"] - sweep.cells[0].summary["online_accuracy"])
    doubled = f"Twice the labels (ask.share 0.1 to 0.2, ask.choose = random): {gain:+.1f} points"
    assert "less that of ask.choose random" in (text := describe(sweep))
    assert doubled in text
    assert any(doubled in str(item) for item in report_sweep(select(sweep.path, []), None).items())


@pytest.mark.parametrize(
    ("right", "outlook"),
    [
        ({0: [9, 8], 0.5: [7, 6], 0.75: [3, 2]}, "twice the labels buy less than 20.0 points"),
        ({0: [9, 8], 0.5: [4, 3], 0.75: [3, 2]}, "not shrinking yet"),
        ({0: [9, 5], 0.5: [7, 6], 0.75: [3, 2]}, "may be chance"),
        ({0: [9], 0.5: [7], 0.75: [3]}, "One seed shows no trend"),
    ],
)
def test_what_if_says_only_what_the_trend_allows(tmp_path, right, outlook):
    cells = [({"delay_options.never": never}, *one) for never, found in right.items() for one in enumerate(found)]
    (tmp_path / RECORDING_FILE).write_text(json.dumps({"images": 100, "labeled": 10}))
    assert outlook in labels_answer(lookback.open_sweep(make_sweep(tmp_path / "sweep", cells)), tmp_path)


@pytest.mark.slow
def test_a_recording_is_replayed_with_fewer_labels_and_scored_on_the_same_images(tmp_path):
    images = [{"id": str(n), "time": n * 10_000, "image": picture(n, n % 3)} for n in range(200)]
    labels = [{"id": str(n), "time": n * 10_000 + 50_000, "label": str(n % 3)} for n in range(0, 200, 2)]
    for name, found in {"images": images, "labels": labels}.items():
        pq.write_table(pa.Table.from_pylist(found, SCHEMAS[name]), tmp_path / f"{name}.parquet")
    about = {"format": FORMAT, "images": 200, "labeled": 100, "median_delay_s": 0.05, "budget": 1.0}
    (tmp_path / RECORDING_FILE).write_text(json.dumps(about))
    (tmp_path / GRID_FILE).write_text('[settings]\nmodel.classifier = "lda"\n[grid]\nbudget = [1.0]')

    done = command("sweep", tmp_path, "--out", tmp_path / "out", "--jobs=1")

    assert "From half of them to all:" in done.stdout, done.stderr
    whole, half, quarter = (cell.summary for cell in lookback.open_sweep(tmp_path / "out/fewer-labels").cells)
    assert whole == lookback.open_sweep(tmp_path / "out").cells[0].summary
    assert [one["labeled"] for one in (whole, half, quarter)] == pytest.approx([100, 50, 25], abs=12)
    assert whole["scored"] == half["scored"] == quarter["scored"] == 100
