"""Each measure against `folders.worked`, whose docstring has the table that these numbers come from."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from pytest import approx

from lookback.analysis.report.chart_style import Pen
from lookback.analysis.report.charts import Tasks
from lookback.analysis.runs.curves import Curve, mean_lines, read_curve, shared_tasks
from lookback.analysis.runs.database import open_database
from lookback.analysis.runs.run import Run
from tests.analysis.folders import add_part, make_run, rows, stream, worked

COUNTS = {"images": 8, "labeled": 5, "waiting": 2, "updates": 2, "expired": 2, "rejected": 3}
COUNTS |= {"repeated": 4, "evicted": 1, "refused_updates": 1}
STREAM_SHARES = {
    "online_accuracy": 5 / 8,  # b d e g h
    "observed_accuracy": 3 / 5,  # b f g, of a b c f g
    "blind_accuracy": 3 / 8,  # b g h
    "balanced_accuracy": (2 / 4 + 2 / 3 + 1) / 3,
    "mean_delay_s": (0 + 4 + 2 + 6 + 8) / 5,
}
# A = [[.8, .1, 0], [.9, .7, .2], [.4, .5, .9]], after one evaluation of [.3, 0, 0] within the first task.
HOLDOUT_SHARES = {
    "final_accuracy": 0.6,
    "seen_average": (0.8 + 0.8 + 0.6) / 3,
    "all_average": (0.3 + 0.6 + 0.6) / 3,
    "anytime_average": (0.1 + 0.3 + 0.6 + 0.6) / 4,
    "forgetting": (0.5 + 0.2) / 2,
    "task_aware_accuracy": (0.9 + 0.6 + 0.9) / 3,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    return make_run(tmp_path_factory.mktemp("worked"), **worked())


@pytest.fixture(scope="module")
def summary(run: Run) -> dict[str, Any]:
    return run.summary()


@pytest.mark.parametrize("name", COUNTS)
def test_count(summary: dict[str, Any], name: str) -> None:
    assert summary[name] == COUNTS[name]
    assert type(summary[name]) is int


@pytest.mark.parametrize(("name", "expected"), (STREAM_SHARES | HOLDOUT_SHARES).items())
def test_measure(summary: dict[str, Any], name: str, expected: float) -> None:
    assert summary[name] == approx(expected)


def test_precision_and_recall(summary: dict[str, Any]) -> None:
    assert {name: (row["precision"], row["recall"]) for name, row in summary["per_class"].items()} == {
        "cat": (2 / 3, 2 / 4),
        "dog": (1, 2 / 3),
        "fox": (0, None),
        "owl": (1, 1),
    }


def test_measures_by_source(run: Run, summary: dict[str, Any]) -> None:
    assert list(summary["by_source"]) == ["", "north", "south"]
    assert summary["by_source"]["south"] == approx(
        {"images": 3, "labeled": 2, "waiting": 0, "online_accuracy": 2 / 3, "observed_accuracy": 1}
        | {"blind_accuracy": 1 / 3, "balanced_accuracy": (1 / 2 + 1) / 2, "mean_delay_s": 7}
        | {"scored": 3, "unknown": 0, "mean_novelty": None, "unfamiliar": 0, "unfamiliar_share": None}
    )
    assert summary["by_source"][""]["observed_accuracy"] is None
    north = [row for row in run.per_class(by_source=True).to_pylist() if row["source"] == "north"]
    assert [(row["label"], row["precision"], row["recall"]) for row in north] == [("cat", 0.5, 0.5), ("dog", 1, 0.5)]


def test_windows(run: Run) -> None:
    windows = run.windows(3).to_pydict()
    assert (windows["start"], windows["images"], windows["updates"]) == ([0, 3, 6], [3, 3, 2], [1, 1, 2])
    assert windows["accuracy"] == approx([1 / 3, 2 / 3, 1])
    assert windows["observed_accuracy"] == approx([1 / 3, 1, 1])
    assert windows["blind_accuracy"] == approx([1 / 3, 0, 1])
    south = [row for row in run.windows(3, by_source=True).to_pylist() if row["source"] == "south"]
    assert [(row["start"], row["accuracy"]) for row in south] == [(3, 0.5), (6, 1)]


def test_windows_hold_128_images_across_parts(tmp_path: Path) -> None:
    tables = stream(["a"] * 300, ["a"] * 160 + ["b"] * 140)
    run = make_run(tmp_path, truth=tables["truth"])
    for start in (0, 100, 200):
        add_part(tmp_path, "predictions", tables["predictions"][start : start + 100])
    assert run.windows()["accuracy"].to_pylist() == [1, 32 / 128, 0]


def test_task_boundaries_and_updates_on_past_tasks(run: Run) -> None:
    with open_database(run.path, finished=True) as database:
        curve = read_curve(database)
    assert curve.tasks == Tasks([0, 4, 6], 8)
    assert [(row["task"], row["share"]) for row in curve.past_tasks] == [(0, 0), (1, 0.5)]
    assert curve.past_task_share == approx(1 / 3)


def test_mean_curve_over_seeds() -> None:
    def curve(updates: list[int], accuracy: list[float], boundary: int) -> Curve:
        middles, shares = np.array([64.0, 192.0]), np.array(accuracy)
        return Curve(128, middles, np.array(updates), shares, shares / 2, shares, Tasks([0, boundary], 256), [])

    curves = [curve([2, 4], [0.49, 0.9], 100), curve([4, 8], [0.51, np.nan], 102)]
    over_time, over_updates = mean_lines("edr", curves, Pen("red"))
    assert over_time.y == approx([0.5, 0.9])
    assert (over_updates.x, over_updates.y) == (approx([3, 6]), approx([0.25, 0.45]))
    assert over_time.band and over_time.band[1][0] == approx(0.5 + 12.706 * 0.01, abs=1e-4)
    assert shared_tasks(curves) == Tasks([0, 101], 256)
    assert shared_tasks([*curves, curve([1, 2], [0, 0], 200)]) is None


def test_a_live_run_is_scored_against_the_labels_that_came(tmp_path: Path) -> None:
    summary = make_run(tmp_path, finished=False, **worked() | {"truth": [], "holdout": []}).summary()
    assert summary["online_accuracy"] is None
    assert summary["observed_accuracy"] == approx(3 / 5)
    assert summary["blind_accuracy"] == approx(2 / 5)  # b g
    assert summary["balanced_accuracy"] == approx((1 / 2 + 0 + 1 + 1) / 4)
    assert summary["per_class"]["fox"]["recall"] == 1


def test_an_unfinished_run_has_no_final_holdout_measures(tmp_path: Path) -> None:
    tables = worked()
    summary = make_run(tmp_path, finished=False, **tables | {"holdout": tables["holdout"][:8]}).summary()
    assert [summary[name] for name in HOLDOUT_SHARES] == [None] * len(HOLDOUT_SHARES)
    assert summary["latest_holdout_accuracy"] == approx(0.3)


def test_one_task_has_nothing_to_forget(tmp_path: Path) -> None:
    holdout = rows(
        "tick task current_task task_end correct task_aware_correct total",
        (0, 0, 0, False, 9, 9, 10),
        (1, 0, 0, True, 7, 7, 10),
    )
    summary = make_run(tmp_path, holdout=holdout).summary()
    assert (summary["final_accuracy"], summary["anytime_average"], summary["forgetting"]) == (0.7, approx(0.8), None)


def test_an_empty_run_has_zero_counts_and_null_shares(tmp_path: Path) -> None:
    summary = make_run(tmp_path).summary()
    assert {summary[name] for name in COUNTS} == {0}
    assert {summary[name] for name in STREAM_SHARES | HOLDOUT_SHARES} == {None}


def test_a_label_counts_only_once_its_prediction_is_published(tmp_path: Path) -> None:
    tables = stream(["a", "a"], ["a", "b"])
    run = make_run(tmp_path, finished=False, **tables | {"predictions": tables["predictions"][:1]})
    assert [run.summary()[name] for name in ("labeled", "waiting", "online_accuracy")] == [1, 0, 1]
    add_part(tmp_path, "predictions", tables["predictions"][1:])
    assert [run.summary()[name] for name in ("labeled", "waiting", "online_accuracy")] == [2, 0, 0.5]


@pytest.mark.parametrize("dropped", [{}, {"truth": [], "holdout": []}], ids=["replay", "live"])
def test_the_duckdb_example_agrees_with_the_summary(tmp_path: Path, dropped: dict[str, Any]) -> None:
    summary = make_run(tmp_path, **worked() | dropped).summary()
    example = Path(__file__).parents[3] / "examples" / "analyse_with_duckdb.py"
    printed = json.loads(subprocess.run([sys.executable, example, tmp_path], check=True, capture_output=True).stdout)
    assert len(printed) == 8
    assert printed == approx({name: summary[name] for name in printed})
