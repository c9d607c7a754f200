"""Several runs, and a sweep's values, are ranked only on what they have in common."""

import json

import pytest

from lookback.analysis.report.comparison import compare_runs
from lookback.analysis.report.sweep_page import report_sweep
from lookback.analysis.sweeps.filter import select
from lookback.analysis.sweeps.sweep import Sweep
from lookback.analysis.terminal import sweep as terminal_sweep
from lookback.analysis.terminal import what_if
from lookback.core.formats.recording import RECORDING_FILE
from lookback.core.formats.run_file import read_run_file, write_run_file
from tests.analysis.folders import make_run, make_sweep, stream, worked

LIVE = {"live": True}


def answering(right, wrong, unanswered=0):
    total = right + wrong + unanswered
    return stream(["a"] * total, [None] * unanswered + ["a"] * right + ["b"] * wrong)


def said(runs):
    page = compare_runs(runs)
    return " ".join([*page.answer, *page.warnings])


def with_identity(run, **identity):
    write_run_file(run.path, read_run_file(run.path) | {"identity": identity})
    return run


def test_a_backlog_that_one_run_never_answered_is_not_held_against_it(tmp_path):
    main = make_run(tmp_path / "main", False, LIVE, **answering(160, 40) | {"truth": []})
    shadow = make_run(tmp_path / "shadow", False, LIVE, **answering(90, 10, unanswered=100) | {"truth": []})
    text = said([main, shadow])
    assert "100 scored images that both runs answered, accuracy on arrival is 90.0% for shadow and 60.0% for" in text
    # 30 wins and no loss: 30 / 102 ± 1.96 * √(31 - 900 / 102) / 102.
    assert "shadow is ahead of main by 30.0 points (95% interval 20.4 to 38.5)." in text
    assert "leaves out: 100 of main and 100 of shadow (100 unanswered)." in text
    assert "not finished" not in text


def test_an_unfinished_run_is_compared_on_its_own_stretch_and_never_wins(tmp_path):
    whole = make_run(tmp_path / "whole", **answering(10, 30))
    part = make_run(tmp_path / "part", False, **answering(12, 0))
    text = said([whole, part])
    assert "100.0% for part and 83.3% for whole" in text
    assert "part is not finished, so no run is named the best. So far, the first two differ by 16.7 points" in text
    assert "ahead" not in text


def test_a_changed_label_file_is_noticed_and_its_changes_are_not_compared(tmp_path):
    before = with_identity(make_run(tmp_path / "before", **stream([*"aaaab"], [*"aaaaa"])), data="1")
    after = with_identity(make_run(tmp_path / "after", **stream([*"aaaaa"], [*"aaaaa"])), data="2")
    text = said([before, after])
    assert "before and after tie." in text
    assert "The labels or images changed between before and after" in text
    assert "disagree on the class of 1 image" in text


def test_files_that_only_moved_are_the_same_stream(tmp_path):
    runs = [with_identity(make_run(tmp_path / name, True, {"data": name}), data="1") for name in "ab"]
    assert not compare_runs(runs).warnings


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (stream([*"xya"], [*"xya"]), "have different classes in them, so none is ranked"),
        (stream([*"aaaa"], [None, None, None, "a"]), "No image with a class was answered by every run"),
        ({}, "Only one has a scored answer"),
    ],
    ids=["other images", "no overlap", "empty"],
)
def test_runs_with_nothing_in_common_are_not_ranked(tmp_path, other, expected):
    page = compare_runs([make_run(tmp_path / "one", **answering(2, 1)), make_run(tmp_path / "two", **other)])
    (answer,) = page.answer
    assert expected in answer


@pytest.mark.parametrize(("seed", "expected"), [(0, "a and b tie for highest"), (1, "holdout sets may differ")])
def test_holdout_scores_are_ranked_only_on_one_holdout_set(tmp_path, seed, expected):
    settings = {"a": {"holdout": 0.2}, "b": {"holdout": 0.2, "seed": seed}}
    assert expected in said([make_run(tmp_path / name, True, own, **worked()) for name, own in settings.items()])


def partly_run(folder, axis, outcomes):
    cells = [({axis: value}, seed, right) for value, found in outcomes.items() for seed, right in enumerate(found)]
    return make_sweep(folder, cells)


def test_a_partly_run_sweep_is_ranked_on_the_seeds_that_all_values_have(tmp_path):
    folder = partly_run(tmp_path, "strategy", {"er": [5, 7, None], "edr": [4, 6, 10], "rer": [None] * 3})
    page = report_sweep(select(folder, []), None)
    assert page.answer == [
        "On the 2 seeds that they share, er leads with 60.0% online accuracy, 10.0 points above edr "
        "(95% interval 10.0 to 10.0). No run of rer has finished."
    ]
    assert all(
        "Not all means are over the same seeds" in text
        for text in (page.warnings[-1], terminal_sweep.describe(Sweep(folder)))
    )


def test_values_with_no_seed_in_common_are_not_ranked(tmp_path):
    page = report_sweep(select(partly_run(tmp_path, "strategy", {"er": [5, None], "edr": [None, 9]}), []), None)
    assert page.answer == ["No seed has finished for all of er and edr, so they are not ranked."]


def test_a_what_if_gain_is_taken_seed_by_seed(tmp_path):
    sweep = Sweep(partly_run(tmp_path, "budget", {1: [4, 10], 2: [5, None]}))
    for cell in sweep.cells[:3]:
        about = {"identity": {"budget": cell.values["budget"]}, "settings": {"delay": "recorded", "delay_options": {}}}
        write_run_file(cell.path, about)
    (tmp_path / RECORDING_FILE).write_text(json.dumps({"budget": 1, "median_delay_s": 1}))
    assert what_if.answer(sweep, tmp_path).endswith("+10.0")
