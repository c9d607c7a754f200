"""Runs in which some images have no class, or got none."""

import re

import pytest

from lookback.analysis.report.run_page import report_run
from lookback.analysis.runs.curves import read_curve
from lookback.analysis.runs.database import open_database
from lookback.analysis.runs.inputs import input_ends
from lookback.analysis.terminal.run import describe
from lookback.core.formats.run_file import read_run_file, write_run_file
from tests.analysis.folders import make_run, rows, stream, worked


def partly_labeled():
    """128 images, all right. Then 128 more, of which only 32 have a class, and those are wrong."""
    tables = stream(["a"] * 256, ["a"] * 128 + ["b"] * 128, ["north", "south"] * 128)
    return tables | {table: tables[table][:160] for table in ("truth", "labels")}


def test_an_interrupted_run_with_unlabeled_images_is_sound(tmp_path):
    run = make_run(tmp_path, finished=False, **partly_labeled())
    assert [run.summary()[key] for key in ("images", "scored", "online_accuracy")] == [256, 160, 0.8]
    assert run.windows()["scored"].to_pylist() == [128, 32]
    assert re.search(r'Scored +160 .*"north" 80.0% of 80', describe(run), re.DOTALL)


def test_a_recorded_label_may_be_withdrawn_after_the_interruption(tmp_path):
    tables = partly_labeled()
    run = make_run(tmp_path, False, {"delay": "recorded"}, **tables | {"truth": tables["truth"][1:]})
    assert run.summary()["labeled"] == run.summary()["scored"] + 1


def test_the_cumulative_curve_ends_at_the_online_accuracy(tmp_path):
    with open_database(make_run(tmp_path, **partly_labeled()).path, finished=True) as database:
        assert read_curve(database).cumulative.tolist() == [1, 0.8]


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [
        ([False, False], "all came before any class was known; they count as wrong"),
        ([False, True], "1 came before any class was known and 1 was answered as unknown"),
        ([True, True], "all were answered as unknown"),
    ],
)
def test_an_image_answered_as_unknown_is_not_said_to_have_come_early(tmp_path, unknown, expected):
    tables = stream(["a"] * 3, [None, None, "a"])
    for row, flag in zip(tables["predictions"], unknown, strict=False):
        row["unknown"] = flag
    run = make_run(tmp_path, **tables)
    for text in (describe(run), " ".join(report_run(run, "").page.answer)):
        assert expected in text
        assert ("came before" in text) != all(unknown)


def test_the_summary_has_novelty_by_source_and_alerts_with_their_ends(tmp_path):
    tables = worked()
    for row, novelty in zip(tables["predictions"], [None, 0.1, 0.95, 0.3, 0.96, 1, 0.5, None], strict=True):
        row["novelty"] = novelty
    columns = "number time tick source kind detail"
    tables["alerts"] = rows(columns, (1, 0, 0, "north", "dark", "Black."), (2, 10**6, 2, None, "unfamiliar", "Odd."))
    tables["alert_ends"] = rows(columns, (1, 2 * 10**6, 3, "north", "dark", "Bright again."))
    run = make_run(tmp_path, **tables)
    summary = run.summary()
    south = [summary["by_source"]["south"][key] for key in ("mean_novelty", "unfamiliar", "unfamiliar_share")]
    assert south == pytest.approx([0.82, 2, 2 / 3])
    first, second = summary["alerts"]
    assert (first["ended"][:19], first["end_detail"], second["ended"]) == ("1970-01-01T00:00:02", "Bright again.", None)
    assert (
        'Most unfamiliar: "south" 66.7%, "north" 0.0%\n\n2 alerts, 1 still open.\n'
        "  unfamiliar, after 6 images, and still open: Odd.\n"
        '  dark, on "north", after 2 images, and ended after 8: Black.'
    ) in describe(run)


@pytest.mark.parametrize("finished", [True, False])
def test_the_ends_of_a_replay_add_up_to_what_its_files_held(tmp_path, finished):
    tables = stream([*"aaaa"], [*"aaaa"])
    tables["labels"].pop()
    tables["rejected"] = rows(
        "id kind stage", ("x", "image", "producer"), ("h", "image", "holdout"), ("y", "label", "producer")
    )
    run = make_run(tmp_path, finished, **tables)
    images = {"left_out": 10, "repeated": 20, "rejected": 1}
    labels = {
        "replaced": 10,
        "withdrawals": 20,
        "repeated": 40,
        "empty": 80,
        "rejected": 2,
        "holdout": 3,
        "left_out": 5,
    }
    streamed = 4 if finished else 9
    data = {"images": streamed, "labels": streamed, "holdout_images": 3, "unsent": {"images": images, "labels": labels}}
    write_run_file(tmp_path, read_run_file(tmp_path) | {"data": data})
    with open_database(tmp_path, finished) as database:
        ends = input_ends(database, run.summary(), window=10)
    assert sum(ends["Images"].values()) == streamed + 3 + sum(images.values())
    assert sum(ends["Labels"].values()) == streamed + sum(labels.values())
    assert ends["Labels"]["lost by the delay model" if finished else "not replayed yet"] == streamed - 3
    assert (ends["Images"]["rejected"], ends["Images"]["in the holdout set"], ends["Labels"]["rejected"]) == (2, 2, 2)
