"""Novelty, unknown answers and similar images, and how they follow the labels."""

import json
import weakref

import numpy as np
import pytest

from lookback.core.events import Labeled
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.novelty.novelty import LEAST_LABELS
from tests.learner.cameras import Cameras, clothes
from tests.learner.control.live import LiveRun
from tests.support import rows, run_embedded

SHOES, TOPS = ("Sandal", "Sneaker", "Ankle boot"), ("T-shirt/top", "Pullover", "Dress")


def novelties(cameras, items, count):
    return np.array([one.novelty for one in cameras.tick([("north", next(items)[0], None) for _ in range(count)])])


def taught(rounds=40, **values):
    cameras, items = Cameras(**values), clothes(only=TOPS)
    for _ in range(rounds):
        cameras.tick([("north", *next(items)) for _ in range(8)])
    return cameras, items


@pytest.mark.parametrize("classifier", ["auto", "mlp", "lda", "kernel"])
def test_novelty_is_even_on_familiar_images_and_high_on_others(classifier):
    cameras, items = taught(model__classifier=classifier)
    familiar, other = novelties(cameras, items, 300), novelties(cameras, clothes(only=SHOES), 100)
    assert 0.35 < np.median(familiar) < 0.75
    assert 0.01 < np.mean(familiar > 0.95) < 0.12
    assert np.mean(other[:, None] > familiar) > (0.58 if classifier == "mlp" else 0.8)


def test_it_is_null_while_too_little_is_labeled():
    cameras, items = Cameras(decision__unknown_above=0.01), clothes()
    cameras.tick([("north", *next(items)) for _ in range(LEAST_LABELS - 1)])
    (before,) = cameras.tick([("north", *next(items))])
    (after,) = cameras.tick([("north", *next(items))])
    assert (before.novelty, before.unknown, before.similar) == (None, False, [])
    assert after.novelty is not None


def test_an_unknown_image_has_no_answer_and_its_label_is_learned():
    cameras, _ = taught(decision__unknown_above=0.9)
    cameras.show(shoes := clothes(only=["Sneaker"]), 10)
    last = cameras.bench.table("predictions", "novelty", "unknown", "predicted", "estimate")[-30:]
    assert all(
        unknown == (novelty > 0.9) == (answer is None) == (chance is None) for novelty, unknown, answer, chance in last
    )
    assert sum(row[1] for row in last) >= 25
    cameras.show(shoes, 80, labeled=True)
    cameras.show(shoes, 10)
    assert cameras.bench.table("predictions", "predicted")[-30:].count(("Sneaker",)) >= 24


def test_similar_images_follow_a_correction_and_a_withdrawal():
    cameras, _ = taught()
    file, label = next(clothes(only=TOPS))

    def nearest():
        return cameras.tick([("north", file, None)])[0].similar[0]

    assert nearest() == ("0", label, 1)
    cameras.send(pairs=[Labeled("0", 0, cameras.time + 1, "Coat", b"")])
    assert nearest()[:2] == ("0", "Coat")
    cameras.send(pairs=[Labeled("0", 0, cameras.time + 1, None, b"")])
    assert nearest().id != "0"


def test_labels_that_are_withdrawn_and_given_again_count_again():
    cameras, items = taught(rounds=5)
    labels = cameras.bench.table("labels", "id", "label")
    cameras.send(pairs=[Labeled(id_, 0, cameras.time + 1, None, b"") for id_, _ in labels])
    cameras.send(pairs=[Labeled(id_, 0, cameras.time + 2, label, b"") for id_, label in labels])
    assert len(cameras.learner.novelty.ids()) == 40
    assert novelties(cameras, items, 1)[0] is not None


def test_a_class_that_is_labeled_during_a_pause_stays_unfamiliar():
    cameras, _ = taught()
    cameras.learner.paused = True
    cameras.show(shoes := clothes(only=["Sneaker"]), 60, labeled=True)
    cameras.learner.novelty.renew()
    assert np.median(novelties(cameras, shoes, 30)) > 0.9


def test_an_erasure_keeps_what_is_known_of_a_networks_drift():
    cameras, items = taught(model__classifier="mlp")
    cameras.learner.novelty.forget(["0"])
    cameras.show(items, 5, labeled=True)
    assert cameras.learner.novelty.survey.staleness(cameras.learner.model.version) < 0.2


def test_identical_labeled_images_give_no_novelty():
    cameras, items = Cameras(), clothes()
    cameras.tick([("north", *next(items))] * 40)
    assert novelties(cameras, items, 1)[0] is None


def test_what_the_dashboard_keeps_holds_no_old_survey():
    cameras, items = taught(rounds=6)
    old = weakref.ref(cameras.learner.novelty.survey)
    cameras.show(items, 2, labeled=True)
    cameras.learner.novelty.renew()
    assert old() is None


@pytest.mark.parametrize("classifier", ["auto", "lda"])
def test_a_restart_changes_no_novelty_and_no_alert(classifier):
    def go(restarts):
        cameras, items, seen = Cameras(model__classifier=classifier), clothes(only=TOPS), []
        for step in range(8):
            seen += cameras.show(items if step < 6 else clothes(only=[SHOES[step - 6]]), 15, labeled=step < 6)
            if restarts:
                cameras.restart()
        return [(one.novelty, one.similar) for one in seen], cameras.learner.alerts.board.open

    assert (straight := go(False)) == go(True)
    assert straight[1]


def test_predict_names_similar_images_through_a_rename_a_promotion_and_an_erasure(tmp_path):
    items = [item for item, _ in zip(clothes(only=TOPS), range(80), strict=False)]
    run = LiveRun(tmp_path / "run", model__classifier="lda")
    run.feed({str(n): item[0] for n, item in enumerate(items)}, {str(n): item[1] for n, item in enumerate(items)})
    (known := tmp_path / "known.png").write_bytes(items[0][0])
    (shoe := tmp_path / "shoe.png").write_bytes(next(clothes(only=["Sneaker"]))[0])

    def answer(file, *flags):
        return json.loads(run("predict", file, "--json", *flags))

    assert answer(known)["similar"][0] == {"id": "0", "label": items[0][1], "similarity": 1}
    assert f"  like 0\t{items[0][1]}\t1.000" in run("predict", known, "--similar")
    assert [answer(file, "--unknown-above=0.8")["label"] for file in (known, shoe)] == [items[0][1], None]
    run("classes", f"--rename={items[0][1]}=renamed")
    assert answer(known)["similar"][0]["label"] == "renamed"
    run("rebuild", "--set=model.classifier=mlp", "--promote")
    assert answer(known)["similar"][0]["id"] == "0"
    second = run_embedded(tmp_path / "second", model__start=run.folder, model__classifier="mlp", limit=32)
    assert None not in [row["novelty"] for row in rows(second, "predictions")]
    run("rollback", "--to", list_snapshots(run.folder)[-1].version, "--keep-labels")
    assert answer(known)["similar"][0]["id"] == "0"
    run("forget", "0")
    assert "0" not in [one["id"] for one in answer(known)["similar"]]
