"""The dashboard's figures agree with the summary, however the overview came to be."""

import shutil

import numpy as np
import orjson
import pytest

from lookback import open_run
from lookback.analysis.dashboard.overview import Overview
from lookback.analysis.dashboard.series import figures
from lookback.core.formats.view_files import OVERVIEW_FILE
from lookback.core.times import SECOND
from lookback.learner.storage.compaction import compact
from tests.analysis.folders import make_run
from tests.support import picture, rows, run_embedded


def history():
    """Labels that are late, corrected, withdrawn, missing or too late, and a broken image."""
    for n in range(400):
        image = {"id": str(n), "image": picture(n, n % 3) if n != 7 else b"junk", "time": 1_700_000_000 + n}
        changes = [[n % 3], [(n + 1) % 3, n % 3], [n % 3, None], [None], [n % 3, (n + 1) % 3]][n % 5]
        for place, label in enumerate(changes):
            yield image | {"label": label, "label_time": image["time"] + (500 if n % 50 == 0 else 3 + 9 * place)}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    values = {"order": "recorded", "delay": "recorded", "wait": "1m", "output__checkpoint": "200ms"}
    return run_embedded(tmp_path_factory.mktemp("run"), data=f"{__name__}:history", **values)


def shown(overview, width_s=None, now_s=None):
    return orjson.loads(orjson.dumps(figures(overview, 1, width_s, now_s)))


def test_the_figures_are_those_of_the_summary(finished):
    found, summary = shown(Overview.read(finished)), open_run(finished).summary()
    assert summary["expired"] and summary["rejected"] and any(row["replaces"] for row in rows(finished, "labels"))
    assert found["totals"] == pytest.approx({name: summary[name] for name in found["totals"]})
    standing = {row["id"]: row["label"] for row in rows(finished, "labels")}
    for one in found["classes"]:
        answers = [row["predicted"] for row in rows(finished, "predictions") if standing.get(row["id"]) == one["name"]]
        assert (one["labeled"], one["recall"]) == (len(answers), answers.count(one["name"]) / len(answers))
    assert len(found["classes"]) == 3
    counted = [(reason in ("expired", "too_late"), count) for _, reason, count in found["reasons"]]
    assert sum(count for is_expiry, count in counted if is_expiry) == summary["expired"]
    assert sum(count for is_expiry, count in counted if not is_expiry) == summary["rejected"]
    assert (found["width_s"], sum(found["stream"]["images"])) == (5, summary["images"])
    assert 3 <= found["delays"]["median_s"] < 3.6


def test_the_overview_and_the_summary_score_each_image_by_its_standing_label(finished):
    predicted = {row["id"]: row["predicted"] for row in rows(finished, "predictions")}
    labels = sorted(rows(finished, "labels"), key=lambda row: row["revision"])

    def observed(label_rows):
        last = {row["id"]: row["label"] for row in label_rows}
        return np.mean([predicted[id_] == label for id_, label in last.items() if label is not None])

    expected = observed(labels)
    without_corrections = observed(row for row in labels if not (row["replaces"] and row["label"]))
    without_withdrawals = observed(row for row in labels if row["label"])
    assert len({expected, without_corrections, without_withdrawals}) == 3  # So ignoring either kind would show.
    assert open_run(finished).summary()["observed_accuracy"] == pytest.approx(expected)
    assert shown(Overview.read(finished))["totals"]["observed_accuracy"] == pytest.approx(expected)


def test_estimates_are_stored_with_their_error(finished):
    predictions, windows = rows(finished, "predictions"), rows(finished, "metrics")
    assert all((row["estimate"] is None) == (row["predicted"] is None) for row in predictions)
    assert np.mean([row["estimated_accuracy"] for row in windows if row["estimated_accuracy"] is not None]) == (
        pytest.approx(np.mean([row["estimate"] for row in predictions if row["predicted"]]), abs=1e-5)
    )
    assert windows[0]["estimate_error"] is None
    assert 0 < windows[-1]["estimate_error"] < 1


@pytest.mark.parametrize("state", ["missing", "cut off", "behind", "behind, and merged since"])
def test_an_overview_is_mended_from_the_tables(finished, tmp_path, state):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / OVERVIEW_FILE).unlink()
    if state == "cut off":
        (folder / OVERVIEW_FILE).write_bytes((finished / OVERVIEW_FILE).read_bytes()[:100])
    elif state != "missing":
        early = shutil.copytree(folder, tmp_path / "early")
        for table in ("predictions", "labels"):
            max((early / table).iterdir()).unlink()
        Overview.up_to_date(early).write(folder)
        if "merged" in state:
            compact(folder)
    found, expected = shown(Overview.up_to_date(folder)), shown(Overview.read(finished))
    assert found["totals"] == expected["totals"]
    assert found["stream"]["measured"] == expected["stream"]["measured"]


def test_wrong_dates_and_many_classes_neither_hide_the_stream_nor_grow_the_overview(tmp_path):
    seconds = [0, *range(4_000_000_000, 4_000_000_200), *range(1_700_000_000, 1_700_003_000)]
    predictions = [{"id": str(n), "time": second * SECOND, "predicted": str(n)} for n, second in enumerate(seconds)]
    overview = Overview.up_to_date(make_run(tmp_path, predictions=predictions).path)
    found = shown(overview, now_s=1_700_003_000)
    assert (found["width_s"], sum(found["stream"]["images"]), found["totals"]["images"]) == (30, 3000, 3201)
    assert sum(shown(overview, 1, 1_700_003_000)["stream"]["images"]) == 120
    assert sum(sums.size for level in overview.by_image.levels.values() for sums in level.values()) < 400_000
