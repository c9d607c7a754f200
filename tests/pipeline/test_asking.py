"""`--ask` in a replay, and the way of an answer from the desk into a watched run."""

import json
import threading
from collections import Counter
from unittest import mock

import pytest

import lookback
from lookback.core.asking.desk import Desk, Given
from lookback.core.asking.listing import Listing
from lookback.learner.learner import Learner
from tests.pipeline.test_watching import drop, running, save, standing
from tests.support import TABLES, command, rows, run_embedded, settings_of, wait_for

ASKING = {
    "limit": 800,
    "batch": 16,
    "delay": "fixed:4",
    "ask__share": 0.1,
    "model__classifier": "lda",
    "model__side": 14,
}


def test_only_those_asked_for_get_labels_and_a_stop_changes_nothing(tmp_path):
    whole, stop, learn = run_embedded(tmp_path / "whole", **ASKING), threading.Event(), Learner.learn
    asks = {row["id"]: row["tick"] for row in reversed(rows(whole, "asks"))}
    assert {row["id"]: row["tick"] - 5 for row in rows(whole, "labels")} == asks
    assert len(asks) == 80
    assert 16 <= sum(row["chance"] is not None for row in rows(whole, "asks")) <= 20

    def stopping(learner, tick):
        if tick.index % 17 == 16:
            stop.set()
        return learn(learner, tick)

    with mock.patch.object(Learner, "learn", stopping):
        for _ in range(4):
            stop.clear()
            run_embedded(tmp_path / "parts", stop, **ASKING)
    for table in (*TABLES, "asks"):
        assert rows(tmp_path / "parts", table) == rows(whole, table), table


@pytest.mark.slow
def test_a_label_that_is_asked_for_too_late_expires_and_a_labeled_image_does_not(tmp_path):
    out = run_embedded(tmp_path / "run", **ASKING | {"wait": "10", "limit": 500})
    expired, labeled = Counter((row["kind"], row["id"]) for row in rows(out, "expired")), rows(out, "labels")
    assert labeled
    assert not any(("image", row["id"]) in expired for row in labeled)
    assert len(labeled) + sum(kind == "label" for kind, _ in expired) == 50


def test_a_chooser_of_ones_own(tmp_path):
    out = run_embedded(
        tmp_path / "run", **ASKING | {"limit": 320, "ask__audit": 0, "ask__choose": "examples/least_sure.py:LeastSure"}
    )
    confidences = {row["id"]: row["confidence"] for row in rows(out, "predictions") if row["confidence"]}
    asked = [confidences[row["id"]] for row in rows(out, "asks") if row["id"] in confidences]
    assert sum(asked) / len(asked) < sum(confidences.values()) / len(confidences)
    (file := tmp_path / "bad.py").write_text(
        "import lookback\nclass Bad(lookback.Chooser):\n    choose = lambda *_: [0, 0]"
    )
    with pytest.raises(lookback.LookbackError, match=r"Bad\.choose must return distinct rows"):
        run_embedded(tmp_path / "bad", **ASKING | {"ask__choose": f"{file}:Bad"})


def test_ask_is_refused_where_it_cannot_work():
    for values in ({"live": True}, {"broker": "local"}, {"ask__size": 0}):
        with pytest.raises(lookback.LookbackError, match="--ask"):
            settings_of(ask__share=0.1, **values)


def test_answers_outlive_a_kill_a_stop_the_wait_and_a_save_of_the_label_file(tmp_path):
    photos, file, out = tmp_path / "photos", tmp_path / "labels.csv", tmp_path / "run"
    flags = ["--watch", "--data", photos, "--labels", file, "--out", out, "--classifier=lda", "--set=wait=1s"]
    flags += ["--set=files.settle=200ms", "--set=output.checkpoint=200ms"]
    drop(photos, range(60))
    save(file, {0: "a", 1: "wrong"})
    with running(*flags):
        wait_for(lambda: len(rows(out, "expired")) == 58 and (found := Listing.read(out)) and found.chosen, "the queue")
        ids = [json.loads(line)["id"] for line in command("queue", out, "--n=10", "--json").stdout.splitlines()]
        expected = {id_: "ab"[int(id_[4:-4]) % 2] for id_ in [*ids, "été 1.png"]}
        given = [Given(id_, id_, label) for id_, label in expected.items()]
        Desk(out).answer(given[:5], "ann")
    Desk(out).answer(given[5:], "ann")
    with running(*flags) as process:
        wait_for(lambda: standing(out) == expected | {"été 0.png": "a"}, "every answer")
        save(file, {0: "c", 1: "wrong"})
        wait_for(lambda: standing(out) == expected | {"été 0.png": "c"}, "the file's one change")
        process.terminate()
        assert process.wait(60) == 0
    assert len(rows(out, "labels")) == 14
    assert not set(ids) & {offer.id for offer in Listing.read(out).chosen}
    assert lookback.open_run(out).summary()["archived"] == 12
