"""The whole pipeline in one process."""

import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from harness.audit import differences, weights
from lookback import open_run
from lookback.core.formats.run_file import FORMAT
from tests.support import picture, rows, run_embedded, write_idx


def test_the_demo_learns_and_accounts_for_every_image(tmp_path):
    summary = open_run(run_embedded(tmp_path)).summary()
    assert (summary["images"], summary["labeled"], summary["rejected"]) == (5500, 5500, 0)
    assert summary["final_accuracy"] > 0.7
    assert summary["online_accuracy"] > 0.5 > 0.15 > summary["blind_accuracy"]
    run = json.loads((tmp_path / "run.json").read_text())
    assert (run["format"], run["finished"], run["settings"]["strategy"]) == (FORMAT, True, "edr")
    assert run["versions"].keys() >= {"torch", "lookback-stream"}


def test_when_labels_outrun_the_budget_edr_beats_er(tmp_path):
    values = {"preset": "paper", "batch": 8, "delay": "paper:p=0.4,d=30", "budget": 0.25}
    edr, er = (open_run(run_embedded(tmp_path / s, strategy=s, **values)).summary() for s in ("edr", "er"))
    assert edr["updates"] == er["updates"] == 172
    assert edr["online_accuracy"] > er["online_accuracy"] + 0.15


def test_in_table_1s_regime_a_tick_with_labels_makes_one_update_and_drops_the_rest(tmp_path):
    out = run_embedded(tmp_path, preset="table1", limit=800, batch=8, delay="queue:p=0.4,d=5")
    last_tick = max(row["tick"] for row in rows(out, "predictions"))
    released = Counter(row["tick"] for row in rows(out, "labels") if row["tick"] <= last_tick)
    assert len(released) <= last_tick  # Some ticks release nothing,
    assert max(released.values()) == 16  # and some two batches.
    assert [(row["tick"], row["pool_size"], row["chosen"]) for row in rows(out, "updates")] == [
        (tick, count, min(count, 8)) for tick, count in sorted(released.items())
    ]
    assert open_run(out).summary()["evicted"] == sum(max(count - 8, 0) for count in released.values())


def test_pacing_changes_nothing_and_the_seed_does(tmp_path):
    fast, paced = (run_embedded(tmp_path / str(speed), limit=320, delay="fixed:2", speed=speed) for speed in (None, 5))
    assert differences(fast, paced) == []
    assert "weights" in differences(fast, run_embedded(tmp_path / "other", limit=320, delay="fixed:2", seed=1))


def test_neither_late_truth_nor_the_holdout_set_reaches_the_model(tmp_path):
    write_idx(tmp_path / "a", train=160, test=30)
    write_idx(tmp_path / "b", train=160)
    labels = tmp_path / "b/train-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-40] + bytes(40))  # Those of the last five ticks come too late to learn.
    a, b = (
        run_embedded(tmp_path / f"run-{n}", data=tmp_path / n, order="recorded", batch=8, delay="fixed:5") for n in "ab"
    )
    assert rows(a, "truth") != rows(b, "truth")
    assert (rows(a, "predictions"), weights(a)) == (rows(b, "predictions"), weights(b))


def test_labels_a_week_late_are_recorded_and_those_that_never_come_still_wait(tmp_path):
    summary = open_run(run_embedded(tmp_path, limit=400, delay="fixed:7d,never=0.5")).summary()
    assert (summary["updates"], summary["expired"], summary["labeled"] + summary["waiting"]) == (0, 0, 400)
    assert 150 < summary["waiting"] < 250
    assert {row["delay_s"] for row in rows(tmp_path, "labels")} == {7 * 86_400}


def test_the_holdout_set_is_scored_five_times_a_task(tmp_path):
    scored = rows(run_embedded(tmp_path, preset="paper", limit=1500, batch=16), "holdout")
    assert Counter((row["current_task"], row["task_end"]) for row in scored) == {
        (task, end): 10 if end else 40 for task in range(5) for end in (False, True)
    }
    assert all(row["correct"] <= row["task_aware_correct"] <= row["total"] == 100 for row in scored)
    assert all(row["correct"] == 0 for row in scored if row["task"] > row["current_task"])


def test_an_undecodable_image_is_rejected_and_the_stream_goes_on(tmp_path):
    images = [b"not an image", *map(picture, range(9))]
    pq.write_table(pa.table({"image": images, "label": ["a", "b"] * 5}), tmp_path / "train.parquet")
    out = run_embedded(tmp_path / "run", data=tmp_path, order="recorded", batch=2, delay="none")
    assert len(rows(out, "predictions")) == len(rows(out, "labels")) == 9
    assert [(row["id"], row["reason"]) for row in rows(out, "rejected")] == [
        ("train-000000", "undecodable"),
        ("train-000000", "image_rejected"),
    ]


def test_a_burst_that_goes_through_the_disk_gives_the_same_run(tmp_path, monkeypatch):
    values = {"limit": 640, "delay": "burst:every=1s"}
    in_memory = run_embedded(tmp_path / "memory", **values)
    monkeypatch.setattr("lookback.learner.stream.ticks._MOST_BYTES_A_TICK", 10_000)
    assert rows(in_memory, "updates")
    assert differences(in_memory, run_embedded(tmp_path / "disk", **values)) == []


def test_a_short_replay_says_how_many_labels_came_too_late_to_learn(tmp_path, caplog):
    run_embedded(tmp_path, limit=320, delay="fixed:4")
    assert "128 of 320 labels came after the last image" in caplog.text
