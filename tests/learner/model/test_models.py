"""Every kind of model, through whole runs: learning, resuming, starting from another, predicting and exporting."""

import io
import json
import threading
from collections import Counter

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from typer.testing import CliRunner

import lookback
from harness.audit import differences
from lookback.cli.app import app
from lookback.core.errors import LookbackError
from lookback.learner.learner import Learner
from lookback.learner.model.encoders.pretrained_backbones import Pretrained, trial_image
from lookback.learner.model.encoders.runtime import load_runtime
from lookback.learner.model.loading import open_model, saved_state
from lookback.learner.model.model import Model
from tests.learner import own
from tests.learner.test_learner import Bench, image, pair
from tests.support import encoded, pattern, picture, rows, run_embedded, settings_of, write_idx

OWN = "tests.learner.own"
KINDS = ["default", "cnn", "pixels", "iwms", "own", "frozen", "timm", "fine-tuned"]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    write_idx(data := tmp_path_factory.mktemp("data"), train=480, test=60)
    return {"data": data, "batch": 8, "delay": "uniform:low=0,high=4", "order": "tasks", "model.learning_rate": 0.01}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """The backbones are tiny and untrained, in folders as each library saves them."""
    vit, resnet = tmp_path_factory.mktemp("vit"), tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, image_size=32, patch_size=8,
        initializer_range=0.3,
    )  # fmt: skip
    transformers.ViTForImageClassification(config).save_pretrained(vit)
    (vit / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), resnet, safe_serialization=True)
    frozen = {"model.backbone": str(vit), "model.side": 16, "threads": 1}
    return {
        "default": {},
        "cnn": {"model.classifier": "cnn", "threads": 1},
        "pixels": {"preset": "pixels", "model.lda_half_life": 50},
        "iwms": {"strategy": "iwms"},
        "own": {"model.classifier": f"{OWN}:net", "threads": 1},
        "frozen": frozen | {"preset": "photos"},
        "timm": frozen | {"model.backbone": str(resnet), "model.side": 64, "model.classifier": "lda"},
        "fine-tuned": frozen | {"model.finetune": True, "model.classifier": "linear", "model.finetune_rate": 0.001},
    }


@pytest.fixture(scope="module")
def run_of(tmp_path_factory, stream, kinds):
    folders = {}

    def run(kind):
        folders[kind] = folders.get(kind) or run_embedded(tmp_path_factory.mktemp("run"), **stream | kinds[kind])
        return folders[kind]

    return run


def photos_among(pixels):
    """Leaves out the images with which a model tries its backbone at the start."""
    return [image for image in pixels.cpu() if image.any() and not image.equal(trial_image(image.shape[-1])[0])]


def invoke(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_within_the_budget(run_of, kind):
    assert lookback.open_run(run_of(kind)).summary()["final_accuracy"] > 0.35  # Of six classes.
    updates = rows(run_of(kind), "updates")
    assert max(update["chosen"] for update in updates) == 8
    assert len(updates) <= 60


@pytest.mark.parametrize("kind", KINDS)
def test_a_stop_changes_nothing_and_a_frozen_backbone_sees_each_image_once(
    run_of, stream, kinds, kind, tmp_path, monkeypatch
):
    undisturbed, stop, learn, seen = run_of(kind), threading.Event(), Learner.learn, Counter()
    monkeypatch.setattr(Learner, "learn", lambda self, tick: (tick.index == 27 and stop.set(), learn(self, tick))[1])
    forward = Pretrained.forward

    def counted(self, pixels):
        seen.update(image.numpy(force=True).tobytes() for image in photos_among(pixels))
        return forward(self, pixels)

    monkeypatch.setattr(Pretrained, "forward", counted)
    run_embedded(tmp_path, stop, **stream | kinds[kind])
    assert len(rows(tmp_path, "predictions")) == 28 * 8
    assert differences(undisturbed, run_embedded(tmp_path, **stream | kinds[kind])) == []
    if kind in ("frozen", "timm"):
        assert Counter(seen.values()) == {1: 480 + 60}
        assert not list(tmp_path.glob("features*"))


@pytest.mark.parametrize("kind", ["default", "pixels", "own", "frozen"])
def test_the_exported_file_alone_predicts_what_the_command_does(run_of, kind, tmp_path):
    files = [tmp_path / f"{label}.png" for label in range(6)]
    for label, file in enumerate(files):
        file.write_bytes(encoded(Image.fromarray(pattern(label, np.random.default_rng(label))).resize((30, 20))))
    lines = [json.loads(line) for line in invoke("predict", run_of(kind), *files, "--json").stdout.splitlines()]
    assert [line["id"] for line in lines] == list(map(str, files))

    assert invoke("export", run_of(kind), "--out", tmp_path / "m.onnx").exit_code == 0
    session = load_runtime().InferenceSession(tmp_path / "m.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    mode, *size = (about["preprocessing"][key] for key in ("mode", "width", "height"))
    how = Image.Resampling[about["preprocessing"]["resize"].upper()]
    images = [np.atleast_3d(Image.open(file).convert(mode).resize(size, how)) for file in files]
    (probabilities,) = session.run(None, {"images": np.stack(images)})
    assert [about["classes"][best] for best in probabilities.argmax(axis=1)] == [line["label"] for line in lines]
    assert probabilities.max(axis=1) == pytest.approx([line["confidence"] for line in lines], abs=0.005)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


def test_photos_that_are_decoded_side_by_side_keep_their_order_and_fail_alone(kinds):
    images = [image(n) for n in range(30)]
    images[4], images[20] = images[4]._replace(data=b"junk"), images[20]._replace(data=picture(20)[:60])
    images[11] = images[11]._replace(id="2")
    found = []
    for ticks in ([images], [[one] for one in images]):
        bench = Bench(**kinds["frozen"])
        bench.tick([image(40), image(41)], [pair(40, "cat"), pair(41, "dog")])
        found.append([(p.id, dict(p.top)["cat"]) for some in ticks for p in bench.tick(some)])
        rejected = bench.table("rejected", "id", "reason")
        assert rejected == [("4", "undecodable"), ("2", "conflict"), ("20", "undecodable")]
    together, alone = map(dict, found)
    assert list(together) == [str(n) for n in range(30) if n not in (4, 11, 20)]
    assert together == pytest.approx(alone, abs=1e-3)
    assert max(alone.values()) - min(alone.values()) > 0.1


def test_predict_takes_the_photos_under_a_folder(run_of, tmp_path):
    (tmp_path / "day 1").mkdir()
    (photo := tmp_path / "day 1/A.PNG").write_bytes(picture(1, label=5))
    (tmp_path / "Thumbs.db").touch()
    done = invoke("predict", run_of("pixels"), tmp_path)
    assert (done.exit_code, done.stdout.split("\t")[:2]) == (0, [str(photo), "5"])


def test_a_start_with_another_temperature_is_warned_of(run_of, stream, kinds, tmp_path, caplog):
    run_embedded(tmp_path, **stream | kinds["default"] | {"model.start": run_of("default"), "model.temperature": 2})
    assert "has a model.temperature of 1, so its probabilities differ" in caplog.text


def test_predict_names_each_bad_file_and_goes_on(run_of, tmp_path):
    (tmp_path / "good.png").write_bytes(picture(1, label=5))
    (tmp_path / "empty.png").touch()
    done = invoke("predict", run_of("pixels"), *(tmp_path / f"{name}.png" for name in ("empty", "good", "absent")))
    assert (done.exit_code, done.stdout.split("\t")[:2]) == (2, [str(tmp_path / "good.png"), "5"])
    assert "empty.png: The file is empty" in done.stderr
    assert "absent.png: No such file" in done.stderr


@pytest.mark.parametrize("kind", ["default", "pixels"])
def test_a_run_starts_from_the_model_of_another(run_of, stream, kinds, kind, tmp_path):
    run_embedded(tmp_path, **stream | kinds[kind] | {"model.start": run_of(kind), "budget": 0, "seed": 5})
    first, last = ([row["correct"] for row in rows(f, "holdout")] for f in (tmp_path, run_of(kind)))
    assert first[:6] == last[-6:]
    assert {row["model_version"] for row in rows(tmp_path, "predictions")} == {0}


def test_starting_from_another_kind_of_model_is_refused_with_the_flags_to_add(run_of, stream, tmp_path):
    with pytest.raises(LookbackError, match=r"--set model\.classifier=kernel --set model\.backbone=random"):
        run_embedded(tmp_path / "run", **stream, model__start=run_of("pixels"))
    assert not (tmp_path / "run").exists()


def test_a_trained_network_predicts_as_before_until_its_first_update_and_then_learns_new_classes(stream, tmp_path):
    torch.manual_seed(1)
    original, classes = own.net(3, 3), ["1", "cat", "0"]
    original(torch.randn(64, 3, 6, 6) * 3)  # Gives it batch statistics of its own.
    torch.save(original.eval().state_dict(), tmp_path / "net.pt")
    model = {"classifier": f"{OWN}:net:3,3", "weights": tmp_path / "net.pt", "classes": classes}
    model["preprocess"] = f"{OWN}:preprocess"
    run = run_embedded(tmp_path / "run", **stream | {"budget": 0.04, "threads": 1, "device": "cpu"}, model=model)

    pixels, _ = write_idx(tmp_path / "data", train=480)
    early = [row for row in rows(run, "predictions") if row["model_version"] == 0]
    assert len(early) > 160  # So labels of classes that it lacks have come meanwhile.
    images = [Image.open(io.BytesIO(encoded(pixels[int(row["id"][-6:])]))).convert("RGB") for row in early]
    confidences, best = original(torch.stack(list(map(own.preprocess, images)))).softmax(dim=1).max(dim=1)
    assert [row["predicted"] for row in early] == [classes[output] for output in best]
    assert [row["confidence"] for row in early] == pytest.approx(confidences.tolist(), abs=1e-6)

    state = saved_state(run)
    weights = state["classifier"]["weights"]
    assert (state["classes"][:3], len(state["classes"]), len(weights["6.bias"])) == (classes, 7, 7)
    assert torch.equal(weights["1.running_var"], original[1].running_var)
    assert 0 < (weights["0.weight"] - original[0].weight).abs().max() < 1e-4


@pytest.mark.slow
def test_a_sweep_computes_features_once_for_all_its_runs(stream, kinds, tmp_path, monkeypatch):
    seen, forward = [], Pretrained.forward

    def blinded(self, pixels):  # Not in the workers, which would therefore learn if they computed features themselves.
        seen.append(len(photos_among(pixels)))
        return forward(self, pixels) * 0

    monkeypatch.setattr(Pretrained, "forward", blinded)
    grid = {"seeds": 2, "settings": stream | kinds["frozen"], "grid": {"budget": [1]}}
    finals = [cell.summary["final_accuracy"] for cell in lookback.sweep(grid, tmp_path, jobs=1).cells]
    assert (sum(seen), finals) == (480 + 60, [pytest.approx(1 / 6)] * 2)


@pytest.mark.slow
def test_balancing_and_tracking_each_help_on_tasks(tmp_path):
    def online(name, **values):
        run = run_embedded(tmp_path / name, preset="paper", batch=8, delay="fixed:5", limit=2500, **values)
        return lookback.open_run(run).summary()["online_accuracy"]

    either = online("balanced", model__balanced=True), online("tracked", decision__track=True)
    assert online("both", model__balanced=True, decision__track=True) > max(either) + 0.01


@pytest.mark.slow
def test_iwms_brings_new_classes_to_lda(stream, tmp_path):
    run = run_embedded(tmp_path, **stream, preset="pixels", strategy="iwms", budget=3)
    assert sum(row["correct"] > 0 for row in rows(run, "holdout")[-6:]) >= 5


def test_lda_forgets_a_class_whose_only_label_is_corrected():
    bench = Bench(preset="pixels", budget=2)
    bench.tick([image(0), image(1)], [pair(0, "cat"), pair(1, "dgo")])
    assert bench.tick([image(1)._replace(id="a")], [pair(1, "dog", 2, first=False)])[0].top[0][0] == "dgo"
    assert bench.tick([image(1)._replace(id="b")])[0].top[0][0] == "dog"


def test_a_crowded_tick_is_predicted_alike_in_parts(monkeypatch):
    def predicted():
        bench = Bench(preset="pixels")
        bench.tick([image(0), image(1)], [pair(0, "cat"), pair(1, "dog")])
        return [(p.id, p.top[0][0]) for p in bench.tick(map(image, range(2, 12)))]

    whole = predicted()
    monkeypatch.setattr("lookback.learner.model.encoders.encoder._MOST_AT_ONCE", 3)
    assert predicted() == whole
    assert len(whole) == 10


def test_random_features_do_not_depend_on_the_batch():
    files = [encoded(np.random.default_rng(n).integers(256, size=(32, 32, 3), dtype=np.uint8)) for n in range(5)]
    alone, together = (Model(settings_of(preset="pixels")) for _ in range(2))
    decoded = [together.encoder.decode(file, n) for n, file in enumerate(files)]
    assert together.encoder.encode(decoded) == [alone.encoder.encode_file(file, n) for n, file in enumerate(files)]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"classifier": "resnet"}, "mlp, cnn, linear, lda"),
        ({"classifier": f"{OWN}:absent"}, "not a class or function"),
        ({"classifier": f"{OWN}:net:depth=3"}, "depth"),
        ({"classifier": f"{OWN}:headless"}, "no nn.Linear"),
        ({"classifier": f"{OWN}:softened"}, "Drop its softmax"),
        ({"classifier": f"{OWN}:net:3"}, "model.color"),
        ({"classifier": f"{OWN}:net", "classes": ["a", "b", "c"]}, "names 3 classes"),
        ({"classifier": f"{OWN}:net", "classes": ["a", "b"], "weights": __file__}, "state_dict"),
        ({"classifier": f"{OWN}:net", "classes": ["a", "b"], "weights": "absent.pt"}, "Cannot read absent.pt"),
        ({"backbone": "no_such_network"}, "Cannot use the backbone 'no_such_network'"),
        ({"finetune": True}, "needs a pretrained backbone"),
        ({"side": 512, "color": True}, "Lower pool.size"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_remedy(stream, tmp_path, model, message):
    with pytest.raises(LookbackError, match=message):
        run_embedded(tmp_path, **stream, model=model)


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU")
def test_an_absent_device_is_refused():
    with pytest.raises(LookbackError, match="no cuda device"):
        Model(settings_of(device="cuda"))


@pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="There is no GPU")
@pytest.mark.parametrize("kind", ["cnn", "frozen", "fine-tuned"])
def test_a_model_from_a_gpu_predicts_alike_on_the_cpu(run_of, kind, tmp_path):
    (file := tmp_path / "a.png").write_bytes(picture(1, label=5))
    gpu, cpu = (
        json.loads(invoke("predict", run_of(kind), file, "--json", "--device", d).stdout) for d in ("auto", "cpu")
    )
    assert (gpu["label"], gpu["confidence"]) == (cpu["label"], pytest.approx(cpu["confidence"], abs=0.02))


def test_a_runs_own_code_is_found_from_another_directory(tmp_path, monkeypatch):
    (tmp_path / "ours.py").write_text(
        "from torch import nn\nnet = lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 2))"
    )
    monkeypatch.chdir(tmp_path)
    run_embedded(tmp_path / "run", limit=64, delay="none", model__classifier="ours.py:net")
    monkeypatch.chdir(tmp_path / "run")
    model, _ = open_model(tmp_path / "run", "cpu")
    assert model.version == 2
