"""Means and paired differences, against cases worked out by hand."""

import json
import math
from pathlib import Path
from typing import Any

import pytest

from lookback import LookbackError, Sweep

T_2_DEGREES = 4.302653  # Student's 97.5th percentile.


def written(folder: Path, *runs: tuple[dict[str, Any], int, float | str | None]) -> Sweep:
    """Each run is its values, its seed, and its accuracy, its error, or None if it is pending."""
    (folder / "results").mkdir()
    cells = []
    for name, (values, seed, outcome) in enumerate(runs):
        cells.append({"name": str(name), "values": values, "seed": seed, "request": ""})
        summary = {"finished": True, "images": 10, "online_accuracy": outcome, "forgetting": None}
        result = {"summary": {}, "error": outcome} if isinstance(outcome, str) else {"summary": summary, "error": None}
        if outcome is not None:
            (folder / "results" / f"{name}.json").write_text(json.dumps(result))
    (folder / "sweep.json").write_text(json.dumps({"format": 1, "cells": cells}))
    return Sweep(folder)


@pytest.fixture
def sweep(tmp_path: Path) -> Sweep:
    outcomes: dict[str, list[float | str | None]] = {
        "er": [0.2, 0.4, 0.6, "It broke."],
        "edr": [0.3, 0.6, 0.9, 0.2],
        "rer": [None, 0.3, None, None],
    }
    runs = [({"data": "x", "strategy": name}, *run) for name, row in outcomes.items() for run in enumerate(row)]
    return written(tmp_path, *runs)


def test_the_table_has_a_row_for_every_run(sweep: Sweep) -> None:
    table = sweep.table()
    assert table.column_names == [
        "strategy",
        "seed",
        "status",
        "error",
        "path",
        "images",
        "online_accuracy",
        "forgetting",
    ]
    assert table.select(["seed", "status", "error", "images"]).to_pylist()[2:4] == [
        {"seed": 2, "status": "done", "error": None, "images": 10},
        {"seed": 3, "status": "failed", "error": "It broke.", "images": None},
    ]
    assert table["status"].to_pylist()[8:] == ["pending", "done", "pending", "pending"]


def test_means_count_only_finished_runs(sweep: Sweep) -> None:
    er, edr, rer = sweep.means("online_accuracy").to_pylist()
    reach = T_2_DEGREES * 0.2 / math.sqrt(3)
    assert er == pytest.approx(
        {"strategy": "er", "runs": 3, "mean": 0.4, "sd": 0.2, "low": 0.4 - reach, "high": 0.4 + reach}, abs=1e-6
    )
    assert (edr["runs"], edr["mean"]) == (4, 0.5)
    assert rer == {"strategy": "rer", "runs": 1, "mean": 0.3, "sd": None, "low": None, "high": None}
    assert sweep.means("forgetting")["mean"].to_pylist() == [None] * 3


def test_differences_are_paired_by_seed(sweep: Sweep) -> None:
    edr, rer = sweep.paired("online_accuracy").to_pylist()
    reach = T_2_DEGREES * 0.1 / math.sqrt(3)  # The differences are 0.1, 0.2 and 0.3; seed 3 has no partner.
    assert list(edr.values()) == pytest.approx(["edr", "er", 3, 0.2, 0.2 - reach, 0.2 + reach], abs=1e-6)
    assert list(rer.values()) == pytest.approx(["rer", "er", 1, -0.1, None, None])
    assert sweep.paired("online_accuracy", baseline="edr")["difference"].to_pylist() == pytest.approx([-0.2, -0.3])


def test_pairs_share_every_other_axis(tmp_path: Path) -> None:
    accuracy = {(1, 8): 0.1, (1, 16): 0.2, ("20/s", 8): 0.5, ("20/s", 16): 0.9}
    sweep = written(tmp_path, *(({"budget": b, "batch": n}, 0, share) for (b, n), share in accuracy.items()))
    by_batch = sweep.paired("online_accuracy", "batch").to_pydict()
    assert (by_batch["budget"], by_batch["batch"]) == (["1", "20/s"], [16, 16])
    assert by_batch["difference"] == pytest.approx([0.1, 0.4])
    assert sweep.paired("online_accuracy", "budget", 1.0)["difference"].to_pylist() == pytest.approx([0.4, 0.7])


def test_a_sweep_with_nothing_done_gives_nulls(tmp_path: Path) -> None:
    sweep = written(tmp_path, ({"strategy": "er"}, 0, None), ({"strategy": "edr"}, 0, None))
    assert sweep.means()["mean"].to_pylist() == [None, None]
    assert sweep.paired().select(["pairs", "difference"]).to_pylist() == [{"pairs": 0, "difference": None}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["accuracy"], "no measure 'accuracy'.*online_accuracy"),
        (["images", "data"], "'data' does not vary.*strategy"),
        (["images", "strategy", "edt"], "er, edr, rer"),
    ],
)
def test_a_wrong_name_lists_the_right_ones(sweep: Sweep, arguments: list[str], message: str) -> None:
    with pytest.raises(LookbackError, match=message):
        sweep.paired(*arguments)


def test_a_damaged_result_is_named(sweep: Sweep) -> None:
    (sweep.path / "results" / "0.json").write_text("{")
    assert "0.json is damaged" in str(Sweep(sweep.path).cells[0].error)


@pytest.mark.parametrize(("text", "message"), [(None, "not a sweep"), ("[", "damaged"), ('{"format": 2}', "Upgrade")])
def test_an_unreadable_folder_is_explained(tmp_path: Path, text: str | None, message: str) -> None:
    if text:
        (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(LookbackError, match=message):
        Sweep(tmp_path)
