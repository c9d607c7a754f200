"""`classes`, `confirm`, `forget`, `rebuild` and `export --examples`."""

import io
import json
import re
import zipfile
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from harness.audit import weights
from lookback import LookbackError, open_run
from lookback.learner.control import mailbox
from lookback.learner.control.snapshots import list_snapshots
from lookback.learner.model.loading import open_model
from lookback.learner.storage.checkpoint import Store
from tests.learner.control.live import LiveRun, lookback
from tests.support import encoded, picture, rows, run_embedded, write_idx

NAMES = ("cat", "dog", "eel")
LDA = {"model__classifier": "lda"}
MLP = {"model__classifier": "mlp", "model__learning_rate": 0.02, "batch": 16}
TRIALS = [picture(1000 + n, n % 3) for n in range(30)]


def photos(numbers):
    return {str(n): picture(n, n % 3) for n in numbers}


def named(numbers, names=NAMES):
    return {str(n): names[n % 3] for n in numbers}


def taught(folder, names=NAMES, count=90, **values):
    return LiveRun(folder, **values).feed(photos(range(count)), named(range(count), names))


def accuracy(run, names=NAMES):
    return np.mean(run.answers(TRIALS) == np.array(names * 10))


def counts(run):
    return {row["name"]: row["labels"] for row in json.loads(run("classes", "--json"))}


@pytest.mark.parametrize("values", [LDA, MLP, MLP | {"archive__size": 0}], ids=str)
def test_a_renamed_class_is_answered_scored_and_learned_under_its_new_name(tmp_path, values):
    run = taught(tmp_path, ("cta", "dog", "eel"), 300, **values).feed(photos(range(300, 330)))
    assert "also takes the labels 'cta'" in run("classes", "--rename", "cta=cat")
    run.feed(photos(range(330, 360)), named(range(300, 360), ("cta", "dog", "eel")))
    assert (accuracy(run), counts(run)) == (1, dict.fromkeys(NAMES, 120))
    assert {(row["label"], row["predicted"]) for row in rows(tmp_path, "labels")[300:]} == {(n, n) for n in NAMES}
    assert open_run(tmp_path).summary()["answered_accuracy"] == 1


@pytest.mark.parametrize("values", [LDA, MLP], ids=str)
def test_a_merge_outlasts_a_rollback_to_before_it(tmp_path, values):
    run = LiveRun(tmp_path, **values).feed(
        photos(range(120)), named(range(60)) | named(range(60, 120), ("Cat", "dog", "eel"))
    )
    run.feed()
    run("classes", "--rename", "Cat=cat")
    assert (accuracy(run), counts(run)) == (1, dict.fromkeys(NAMES, 40))
    run("rollback", "--to", list_snapshots(tmp_path)[-1].version)
    assert (accuracy(run), counts(run)) == (1, dict.fromkeys(NAMES, 40))


def test_two_classes_swap_names_and_a_threshold_follows_its_class(tmp_path):
    run = taught(tmp_path, ("dog", "cat", "a=b"), decision__threshold={"a=b": 0.5}, **LDA)
    run("classes", *("--rename", "cat=x"), *("--rename", "dog=cat"), *("--rename", "x=dog"), "--rename", "a=b=eel")
    assert accuracy(run.feed(photos(range(90, 99)), named(range(90, 99)))) == 1
    assert open_model(tmp_path, "cpu")[1].decision.threshold == {"eel": 0.5}


def test_a_class_that_came_with_the_model_is_listed_and_renamed(tmp_path):
    taught(tmp_path / "first", ("cta", "dog", "eel"), **LDA)
    run = LiveRun(tmp_path / "next", model__start=tmp_path / "first", **LDA).feed()
    assert re.search(r"0  cat   \(came with the model", run("classes", "--rename", "cta=cat"))
    assert accuracy(run.feed()) == 1


def test_a_request_that_cannot_be_met_changes_nothing(tmp_path):
    run = taught(tmp_path, **LDA)
    before = weights(tmp_path)
    for words, cause in {
        ("classes", "--rename", "cat=owl", "--rename", "dgo=dog"): "no class 'dgo'. Did you mean 'dog'",
        ("classes", "--rename", "cat"): "as in --rename",
        ("forget", "1", "nobody"): "no image 'nobody', so nothing was erased",
        ("confirm", "--class", "owl"): "no class 'owl'",
        ("rebuild", "--set", "budget=2"): "cannot use budget",
        ("export", "--examples", tmp_path): "is not empty",
    }.items():
        with pytest.raises(LookbackError, match=cause):
            run(*words)
    assert (weights(tmp_path), counts(run)) == (before, dict.fromkeys(NAMES, 30))


def test_undone_labels_stay_out_until_they_are_corrected_sent_again_or_confirmed(tmp_path):
    run = taught(tmp_path, **LDA).feed()
    good = list_snapshots(tmp_path)[-1].version
    run.feed(photos(range(90, 120)), named(range(90, 120)) | {"90": "dog"})
    run("rollback", "--to", good)

    def unlearned(labels=None):
        return open_run(run.feed(labels=labels).folder).summary()["unlearned"]

    assert [unlearned(), unlearned({"90": "cat"}), unlearned({"91": "dog"})] == [30, 29, 28]
    assert "10 labels are confirmed" in run("confirm", "--class", "eel")
    assert "1 labels are confirmed, and will be learned. 17 stay" in run("confirm", "93")
    assert unlearned() == 17
    run("rollback", "--to", list_snapshots(tmp_path)[-1].version, "--keep-labels")
    assert unlearned() == 17
    run("confirm")
    assert unlearned() == 0


def stored_bytes(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    unpacked = [zipfile.ZipFile(path).read("arrays.npz") for path in files if path.suffix == ".zip"]
    return b"".join([*(path.read_bytes() for path in files), *unpacked])


@pytest.mark.parametrize("values", [LDA, MLP | {"budget": 0}, MLP | {"archive__size": 0}], ids=str)
def test_a_forgotten_image_leaves_no_file_pixels_or_thumbnail_and_takes_no_label(tmp_path, values):
    run = taught(tmp_path, count=9, **values).feed()
    file = run.files["4"]
    pixels = Image.open(io.BytesIO(file)).tobytes()
    (card,) = (card for card in json.loads((tmp_path / ".gallery.json").read_text())["images"] if card["id"] == "4")
    assert file in stored_bytes(tmp_path) or pixels in stored_bytes(tmp_path)
    assert re.search("Kafka keeps the images.*the topic encoded", run("forget", "4"), re.DOTALL)
    assert not [trace for trace in (file, pixels, card["jpeg"].encode()) if trace in stored_bytes(tmp_path)]
    run.feed({"4": file}, {"4": "eel"})
    assert [row["reason"] for row in rows(tmp_path, "rejected")] == ["forgotten"]
    assert (counts(run)["dog"], file in stored_bytes(tmp_path)) == (2, False)


def test_a_forgotten_image_is_taken_out_of_the_sums_in_a_snapshot(tmp_path):
    run = taught(tmp_path, **LDA).feed({"only": picture(7, 5)}, {"only": "owl"}).feed()
    mean = np.float32(np.array(Image.open(io.BytesIO(run.files["only"]))) / np.float32(255)).tobytes()
    assert mean in zipfile.ZipFile(list_snapshots(tmp_path)[-1].path).read("arrays.npz")
    run("forget", "only")
    assert mean not in stored_bytes(tmp_path)
    run("rollback", "--to", list_snapshots(tmp_path)[-1].version)
    assert accuracy(run) == 1


@pytest.mark.parametrize(
    ("values", "method"), [({"model__classifier": "kernel"}, "retracted"), (MLP, "retrained")], ids=str
)
def test_a_rebuild_scores_both_models_on_images_that_neither_has_learned(tmp_path, values, method):
    labels = dict(zip(map(str, range(50)), np.random.default_rng(0).choice(NAMES, 50).tolist(), strict=True))
    run = LiveRun(tmp_path, archive__passes=200, **values).feed({id_: picture(int(id_)) for id_ in labels}, labels)
    before = weights(tmp_path)
    assert np.mean(run.answers(run.files.values()) == np.array([*labels.values()])) > 0.9  # It knows them by heart.
    found = json.loads(run("rebuild", "--classifier", "lda", "--json"))
    assert (found["method"], found["images"], found["examples"]) == (method, 10, 50)
    assert max(found["present_accuracy"], found["rebuilt_accuracy"]) <= 0.7
    assert found["low"] < found["rebuilt_accuracy"] - found["present_accuracy"] < found["high"]
    assert weights(tmp_path) == before


def test_a_promoted_model_resumes_learns_the_waiting_images_and_can_be_taken_back(tmp_path):
    run = taught(tmp_path, budget=0, snapshots__keep=0, **MLP).feed(photos(range(90, 300)), named(range(90, 270)))
    before = weights(tmp_path)
    said = run("rebuild", "--classifier", "lda", "--backbone", "random", "--promote")
    assert ("is better" in said, "when those images came" in said, accuracy(run)) == (True, True, 1)
    run.values["budget"] = 1
    run.feed(labels=named(range(270, 300)))
    assert (open_run(tmp_path).summary()["unlearned"], sum(row["chosen"] for row in rows(tmp_path, "updates"))) == (
        0,
        30,
    )
    LiveRun(tmp_path, batch=16, snapshots__keep=0, model__backbone="random", **LDA).feed()  # Under the new flags too.

    lookback(*re.findall("To go back: lookback (.*)", said)[0].split())
    assert weights(tmp_path) == before
    assert accuracy(run.feed()) == 1
    assert not list((tmp_path / mailbox.FOLDER).iterdir())


@pytest.mark.parametrize("commit", range(1, 7))
def test_a_crash_at_any_commit_of_a_promotion_loses_nothing(tmp_path, commit):
    run, calls, original = taught(tmp_path, count=30, **LDA), iter(range(1, 99)), Store.commit

    def crashing(*args):
        if next(calls) == commit:
            raise SystemExit
        original(*args)

    with mock.patch("lookback.cli.rebuild.carry_out", mailbox.leave):
        run("rebuild", "--classifier", "kernel", "--promote")  # The request is only left.
    with mock.patch.object(Store, "commit", crashing), pytest.raises(SystemExit):
        run.feed()
    run.feed(photos(range(30, 60)), named(range(30, 60)))
    assert [row["subject"] for row in rows(tmp_path, "actions") if row["action"] == "promote"] == ["kernel"]
    assert (accuracy(run), sum(row["chosen"] for row in rows(tmp_path, "updates"))) == (1, 60)


def test_an_export_holds_the_standing_labels_and_replays(tmp_path):
    run = taught(tmp_path / "run", **LDA).feed(labels={"0": "dog", "1": None})
    assert "89 images of 3 classes" in run("export", "--examples", tmp_path / "out")
    first = pq.read_table(tmp_path / "out").to_pylist()[0]
    assert (first["id"], first["image"]["bytes"], first["label"], first["source"]) == ("0", run.files["0"], 1, "camera")
    again = run_embedded(tmp_path / "again", data=tmp_path / "out", **LDA)
    assert {name: row["images"] for name, row in open_run(again).summary()["per_class"].items()} == counts(run)


def test_a_finished_replay_says_how_good_its_model_is_and_can_be_changed(tmp_path):
    write_idx(tmp_path / "data", train=60, classes=3)
    folder = run_embedded(tmp_path / "run", data=tmp_path / "data", delay="none", **LDA)
    summary = open_run(folder).summary()
    assert (summary["online_accuracy"] < 0.5, summary["model_accuracy"]) == (True, 1)
    lookback("classes", folder, "--rename", "0=zero")
    lookback("forget", folder, "train-000000")
    lookback("rebuild", folder, "--classifier", "kernel", "--promote")
    after = open_run(folder).summary()
    assert (after["archived"], after["model_accuracy"], after["online_accuracy"]) == (
        59,
        None,
        summary["online_accuracy"],
    )
    assert list(LiveRun(folder).answers([picture(0)])) == ["zero"]


def test_labels_that_a_diverging_network_failed_on_are_rebuilt_exported_and_learned(tmp_path):
    run = taught(tmp_path / "run", count=30, model__classifier="mlp", model__learning_rate=1e30)
    assert "30 images" in run("export", "--examples", tmp_path / "out")
    run("rebuild", "--classifier", "lda", "--promote")
    assert (accuracy(run), open_run(run.feed().folder).summary()["unlearned"]) == (1, 0)


def test_a_run_that_was_paused_before_its_first_label_can_be_rebuilt(tmp_path):
    run = LiveRun(tmp_path, **LDA).feed(photos(range(30)))
    run("pause")
    assert "To go back" not in run.feed(labels=named(range(30)))("rebuild", "--promote")
    assert accuracy(run) == 1


def test_a_waiting_image_that_the_promoted_preprocessing_fails_on_does_not_stop_the_run(tmp_path, caplog):
    (code := tmp_path / "picky.py").write_text(
        "import numpy, torch\n"
        "def net(): return torch.nn.Sequential(torch.nn.Linear(64, 3))\n"
        "def prepare(image): return numpy.ravel(image.convert('L').resize((8, 8))) * (1 / (image.width - 1))\n"
    )
    run = taught(tmp_path / "run", count=6, **LDA).feed({"thin": encoded(np.zeros((8, 1), np.uint8))})
    run("rebuild", "--classifier", f"{code}:net", "--set", f"model.preprocess={code}:prepare", "--promote")
    assert open_run(run.feed(labels={"thin": "cat"}).folder).summary()["unlearned"] == 1
    assert "no image of 'thin'" in caplog.text


def test_forget_names_copies_and_says_when_the_model_may_keep_the_image(tmp_path):
    kept, unkept = (
        taught(tmp_path / "kept", count=9, **LDA),
        taught(tmp_path / "unkept", count=9, archive__size=0, **LDA),
    )
    said = kept.feed({"copy": kept.files["4"]})("forget", "4")
    assert ("forgetting too: 'copy'" in said, "the model keeps" in said) == (True, False)
    assert "the model keeps" in unkept("forget", "4")


def test_a_replay_that_starts_from_a_trained_model_makes_no_claim_about_unseen_images(tmp_path):
    write_idx(tmp_path / "data", train=60, classes=3)
    values = {"data": tmp_path / "data", "delay": "none", **LDA}
    first = run_embedded(tmp_path / "first", **values)
    assert open_run(run_embedded(tmp_path / "next", model__start=first, **values)).summary()["model_accuracy"] is None
