"""When a run is called weak, and what it is told to try."""

import pytest

from lookback.core.settings.loading import PRESETS
from lookback.core.verdict import weak_run

NETWORK = {"classifier": "mlp", "backbone": None}


@pytest.mark.parametrize(
    ("counts", "finding"),
    [
        ((1000, 100, 90, 100), "no better than always answering with the commonest class: 10.0% against 10.0%"),
        ((1000, 130, 90, 100), "hardly better than always answering with the commonest class: 13.0% against 10.0%"),
        ((1000, 600, 990, 100), "no better than the blind baseline"),
        ((1000, 850, 800, 900), "also read the recall"),
    ],
)
def test_a_weak_run_is_told_which_rule_it_does_not_beat(counts, finding):
    assert finding in weak_run(*counts, **NETWORK)


@pytest.mark.parametrize(
    "counts",
    [(1000, 200, 90, 100), (150, 10, 15, 15), (1000, 800, 1000, 1000), (1000, 985, 980, 990), (0, 0, 0, 0)],
    ids=["better", "too few images", "one class", "too few mistakes", "empty"],
)
def test_other_runs_get_no_warning(counts):
    assert weak_run(*counts, **NETWORK) is None


@pytest.mark.parametrize(("used", "other"), [("pixels", "photos"), ("photos", "pixels")])
def test_the_preset_in_use_is_not_advised(used, other):
    model = PRESETS[used]["model"]
    said = weak_run(1000, 100, 100, 100, classifier=model["classifier"], backbone=model["backbone"])
    assert f"--preset {other}" in said
    assert f"--preset {used}" not in said


def test_the_budget_and_a_rebuild_are_advised_only_where_they_can_help():
    plain = weak_run(1000, 100, 100, 100, **NETWORK)
    starved = weak_run(1000, 100, 100, 100, **NETWORK, unlearned_share=0.6, has_archive=False)
    assert ("--budget" in plain, "rebuild" in plain) == (False, True)
    assert ("--budget" in starved, "rebuild" in starved) == (True, False)
