"""Whole replays of a user's own photos and labels."""

import threading
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import lookback
from harness.audit import differences
from lookback.learner.learner import Learner
from tests.producers.own import claiming, plan_of, write_csv, write_photos
from tests.support import encoded, rows, run_embedded

START = datetime(2019, 5, 1, 8, 0, 0, 250_000, tzinfo=UTC)
NAMES = [f"caméra {n % 2}/photo {n}.png" for n in range(40)]
RECORDED = {"order": "recorded", "delay": "recorded", "batch": 4}


def taken(n):
    """One every six hours, but for ten at the same moment."""
    return START + timedelta(hours=6 * (10 if 10 <= n < 20 else n))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Labels come two days late. Photos 0 to 4 have stories of their own, and six more files are bad."""
    folder = write_photos(tmp_path_factory.mktemp("history"), NAMES)
    twelve_megapixels = np.tile(np.random.default_rng(0).integers(0, 255, (300, 400), np.uint8), (10, 10))
    (folder / NAMES[30]).write_bytes(encoded(twelve_megapixels, "JPEG"))  # Far above Kafka's default limit of 1 MB.
    noise = encoded(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8), "JPEG")
    bad = {"empty.jpg": b"", "cut.jpg": noise[: len(noise) // 2], "bomb.png": claiming(40_000, 25_000)}
    bad["cut.png"] = (folder / NAMES[0]).read_bytes()[:80]
    bad["holed.png"] = bad["cut.png"] + (folder / NAMES[0]).read_bytes()[-12:]  # Only the learner finds this one out.
    for name, content in bad.items():
        (folder / name).write_bytes(content)
    listed = [(name, taken(n), name[:8]) for n, name in enumerate([*NAMES, *bad, "gone.jpg"])]
    days = [(0, "typo", 1), (0, "even", 3), (1, "odd", 1), (1, "", 2), (2, "even", -1), (3, "odd", 20)]
    days += [(n, ["even", "odd"][n % 2], 2) for n in range(5, 40)]
    labels = [(f"photo {n}.png", label, taken(n) + timedelta(days=late)) for n, label, late in days]
    return {
        "data": write_csv(folder / "manifest.csv", [("path", "time", "camera"), *reversed(listed)]),
        "labels": write_csv(folder / "labels.csv", [("file", "label", "time"), *labels, ("nobody.png", "odd", START)]),
    }


@pytest.fixture(scope="module")
def replayed(history, tmp_path_factory):
    return run_embedded(tmp_path_factory.mktemp("replayed"), **history, **RECORDED)


def test_history_is_replayed_as_it_happened(replayed):
    predicted = {row["id"]: (row["time"], row["source"]) for row in rows(replayed, "predictions")}
    assert predicted == {name: (taken(n), name[:8]) for n, name in enumerate(NAMES)}
    came = {name: [] for name in NAMES}
    for row in rows(replayed, "labels"):
        came[row["id"]].append((row["label"], row["delay_s"] / 86_400))
    assert list(came.values())[:5] == [
        [("typo", 1), ("even", 3)],
        [("odd", 1), (None, 2)],
        [("even", 0)],
        [("odd", 20)],
        [],
    ]
    assert list(came.values())[5:] == [[(["even", "odd"][n % 2], 2)] for n in range(5, 40)]
    truth = {row["id"]: row["label"] for row in rows(replayed, "truth")}
    assert [truth.get(name) for name in NAMES[:5]] == ["even", None, "even", "odd", None]
    assert not rows(replayed, "expired")
    assert rows(replayed, "updates")


def test_bad_files_are_rejected_by_name_and_the_stream_goes_on(replayed):
    assert sorted((row["id"], row["reason"]) for row in rows(replayed, "rejected")) == [
        ("bomb.png", "too_large"), ("cut.jpg", "undecodable"), ("cut.png", "undecodable"),
        ("empty.jpg", "undecodable"), ("gone.jpg", "unreadable"), ("holed.png", "undecodable"),
        ("nobody.png", "unmatched"),
    ]  # fmt: skip


def test_bad_files_and_labels_too_early_or_late_are_pointed_out(history):
    bad, _, late, early = plan_of(**history, **RECORDED, wait="14d").warnings
    assert plan_of(**history, **RECORDED).warnings == [bad, _, early]
    assert "cut.jpg: The image is damaged" in bad and "cut.png: The image is damaged" in bad
    assert "before their image" in early and NAMES[2] in early
    assert "wait of 14d" in late and NAMES[3] in late


def test_a_rejection_is_logged_once(tmp_path, caplog):
    write_photos(tmp_path / "photos", ["1.png"])
    labels = write_csv(tmp_path / "labels.csv", [("file", "label"), ("1.png", "a"), ("gone.png", "a")])
    run_embedded(tmp_path / "run", data=tmp_path / "photos", labels=labels)
    assert caplog.text.count("No image is named") == 1


def test_a_stopped_replay_resumes_to_the_same_result(history, replayed, tmp_path, monkeypatch):
    stop, learn = threading.Event(), Learner.learn
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", lambda self, tick: (len(tick.images) == 10 and stop.set()) or learn(self, tick))
        assert len(rows(run_embedded(tmp_path, stop, **history, **RECORDED), "predictions")) == 20
    assert differences(replayed, run_embedded(tmp_path, **history, **RECORDED)) == []


def test_kafka_gives_the_same_result(history, replayed, stages_with):
    stages = stages_with(**history, **RECORDED, partitions=3)
    stages.finish("produce", "inject", "join", "learn")
    assert differences(replayed, stages.out) == []
    assert "nobody.png" in stages.log("learn")


@pytest.mark.parametrize("order", ["recorded", "tasks"])
def test_the_holdout_has_only_labeled_images_and_all_others_are_predicted(history, tmp_path, order):
    run_embedded(tmp_path, **history, **RECORDED | {"order": order}, holdout=0.25, tasks__size=1)
    predicted, scores = {row["id"] for row in rows(tmp_path, "predictions")}, rows(tmp_path, "holdout")
    assert (len(predicted), predicted >= {NAMES[1], NAMES[4]}) == (30, True)
    assert sum(row["total"] for row in scores if row["tick"] == scores[-1]["tick"]) == 10
    assert scores[-1]["task_end"]


def test_a_sweep_compares_recorded_delays_with_others(history, replayed, tmp_path):
    grid = {"settings": history | {"order": "recorded", "batch": 4}, "grid": {"delay": ["none", "recorded"]}}
    lookback.sweep(grid, tmp_path, jobs=1)
    runs = sorted(tmp_path.glob("runs/*"), key=lambda run: rows(run, "labels")[0]["delay_s"] + len(rows(run, "labels")))
    assert {row["delay_s"] for row in rows(runs[0], "labels")} == {0}
    assert differences(replayed, runs[1]) == []


def test_photos_do_not_wait_in_memory_for_their_labels(tmp_path, replayed):
    """`replayed` has had all modules imported."""
    photo = encoded(np.zeros((8, 8), np.uint8), "JPEG")
    for n in range(100):
        (path := tmp_path / "photos" / str(n % 2) / f"{n}.jpg").parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(photo + bytes([n]))
            file.seek(2 << 20)
            file.write(photo[-2:])
    tracemalloc.start()
    try:
        run_embedded(tmp_path / "run", data=tmp_path / "photos", batch=2, delay="burst:every=45")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(rows(tmp_path / "run", "labels")) == 100
    assert peak < 120 << 20  # Of 200 MB. The archive holds some until a checkpoint.
